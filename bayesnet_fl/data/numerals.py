"""From text cells to numbers, with one decimal mark for the whole table."""

import re
from collections.abc import Callable

import numpy as np
import pandas as pd

GAPS = " '’\u00a0\u2009\u202f"
MISSING = re.compile(r"|[-?.]|na|n/a|[-+]?(nan|inf|infinity)|null|none|<na>|#n/a|#\S+[!?]", re.I)


def _pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?P<mark>[{thousands}{GAPS}])\d{{3}}(?:(?P=mark)\d{{3}})*)"
    return re.compile(rf"[-+−]?(?:{whole}(?:[{decimal}]\d+|\.)?|[{decimal}]\d+)(?:[eE][-+−]?\d+)?")


POINT, COMMA = _pattern(".", ","), _pattern(",", ".")


def is_number(cell: str) -> bool:
    return bool(POINT.fullmatch(cell) or COMMA.fullmatch(cell))


def is_name(cell: str) -> bool:
    return not (is_number(cell) or MISSING.fullmatch(cell))


def to_numbers(
    cells: np.ndarray, separator: str, place: Callable[[int, int], str]
) -> tuple[np.ndarray, list[str]]:
    """Return a grid's values and notes on their spelling. `place` names a row and column."""
    # Each spelling is parsed once; `texts` keeps the order of the file.
    codes, texts = pd.factorize(cells.ravel())
    codes = codes.reshape(cells.shape)

    def first(mask: np.ndarray) -> str:
        row, column = np.argwhere(mask[codes])[0]
        return f"{place(row, column)} has {cells[row, column][:40]!r}"

    point = _parse(texts, POINT, str.maketrans("−", "-", "," + GAPS))
    comma = _parse(texts, COMMA, str.maketrans("−,", "-.", "." + GAPS))
    by_point, by_comma = np.isfinite(point), np.isfinite(comma)
    if (unreadable := ~by_point & ~by_comma).any():
        row, column = np.argwhere(unreadable[codes])[0]
        remedy = "Put a plain number there, or delete the row."
        if unreadable[codes[:, column]].all():
            remedy = "The column holds no plain numbers: delete it, or write it as numbers."
        if not cells[row, column]:
            raise ValueError(f"{place(row, column)} is empty. {remedy}")
        raise ValueError(f"{first(unreadable)}, which is not a finite number. {remedy}")
    if not by_point.all() and not by_comma.all():
        raise ValueError(
            f"{first(~by_point)}, but {first(~by_comma)}. These need different decimal marks: "
            "use one throughout."
        )
    if by_point.all() and by_comma.all() and (differs := point != comma).any():
        # 1.234 is a plain decimal, unless the table looks like a European spreadsheet's.
        marked = differs[codes]
        among_integers = separator not in ", " and (marked.any(axis=0) & ~marked.all(axis=0)).any()
        if separator == ";" or among_integers or any("," in text for text in texts):
            raise ValueError(
                f"{first(differs)}, and no cell shows whether that mark is for decimals or "
                "thousands. Remove thousands marks, or add a 0 to the end of that decimal."
            )
    notes = []
    if not by_point.all() and any("," in text for text in texts):
        notes.append("Commas in numbers were read as decimal marks.")
    pattern, values = (POINT, point) if by_point.all() else (COMMA, comma)
    for text, value in zip(texts, values, strict=True):
        if abs(value) >= 1000 and (match := pattern.fullmatch(text)) and match["mark"]:
            notes.append(f"Thousands marks were removed: {text} was read as {value:.15g}.")
            break
    return values[codes], notes


def _parse(texts: np.ndarray, pattern: re.Pattern[str], plain: dict[int, int | None]) -> np.ndarray:
    return np.array([float(t.translate(plain)) if pattern.fullmatch(t) else np.nan for t in texts])
