"""From text cells to numbers, with one decimal mark for the whole table."""

import re

import numpy as np
import pandas as pd

from bayesnet_fl.tables.grid import Grid
from bayesnet_fl.tables.spellings import COMMA, GAPS, POINT, SPELLINGS, Amount, amount


def to_numbers(grid: Grid) -> tuple[np.ndarray, list[str]]:
    """Return the cells' values, with NaN where there is none, and notes on their spelling."""
    values, spellings = (own[grid.places] for own in grid.source.plain)
    unread, codes = ~np.isfinite(values) | (spellings < 0), spellings.astype(np.intp)
    others = grid.source.at(grid.places[unread]).dictionary_encode()
    codes[unread] = len(SPELLINGS) + np.asarray(others.indices)
    # Each spelling is parsed once.
    texts = np.array([*SPELLINGS, *others.dictionary.to_pylist()], dtype=object)
    texts[np.bincount(codes.ravel(), minlength=len(texts)) == 0] = ""
    parsed, notes = _from_text(grid, codes, texts)
    values[unread] = parsed[codes[unread]]
    return values, notes


def _from_text(grid: Grid, codes: np.ndarray, texts: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """The value of each of `texts`, to which `codes` points for each cell."""
    amounts = [amount(text) for text in texts]

    def first(mask: np.ndarray) -> str:
        return grid.quote(*np.argwhere(mask[codes])[0])

    point = _parse(amounts, POINT, str.maketrans("−", "-", "," + GAPS))
    comma = _parse(amounts, COMMA, str.maketrans("−,", "-.", "." + GAPS))
    readable = np.isfinite(point) | np.isfinite(comma)
    needs_point, needs_comma = readable & np.isnan(comma), readable & np.isnan(point)
    has_commas = any("," in text for text in texts[readable])
    if needs_point.any() and needs_comma.any():
        raise ValueError(
            f"{first(needs_comma)}, but {first(needs_point)}. These need different decimal marks: "
            "use one throughout."
        )
    if not (needs_point | needs_comma).any() and (differs := readable & (point != comma)).any():
        # 1.234 is a plain decimal, unless the table looks like a European spreadsheet's.
        marked = differs[codes]
        among_integers = (marked.any(axis=0) & ~marked.all(axis=0)).any()
        if (
            grid.separator == ";"
            or has_commas
            or (grid.separator in ("\t", "|") and among_integers)
        ):
            raise ValueError(
                f"{first(differs)}, and no cell shows whether that mark is for decimals or "
                "thousands. Remove thousands marks, or add a 0 to the end of that decimal."
            )
    pattern, values = (COMMA, comma) if needs_comma.any() else (POINT, point)
    notes = ["Commas in numbers were read as decimal marks."] * (pattern is COMMA and has_commas)
    for code in np.flatnonzero(np.abs(values) >= 1000):
        if (match := pattern.fullmatch(amounts[code].digits)) and match["mark"]:
            read = f"{texts[code]} was read as {values[code]:.15g}"
            notes.append(f"Thousands marks were removed: {read}.")
            break
    units = np.array([own.unit for own in amounts], dtype=object)
    if (dressed := np.flatnonzero(readable & (units != ""))).size:
        _check_units(grid, np.where(readable & (values != 0), units, np.nan)[codes])
        read = f"{texts[dressed[0]]} was read as {values[dressed[0]]:.15g}"
        notes.append(f"Currency and per cent signs were taken off: {read}.")
    return values, notes


def _parse(
    amounts: list[Amount], pattern: re.Pattern[str], plain: dict[int, int | None]
) -> np.ndarray:
    values = np.array(
        [
            factor * float(digits.translate(plain)) if pattern.fullmatch(digits) else np.nan
            for digits, factor, _ in amounts
        ]
    )
    return np.where(np.isfinite(values), values, np.nan)


def _check_units(grid: Grid, units: np.ndarray) -> None:
    """A bare number may share a column with one currency, but 5 beside 7% could mean either."""
    for column, own in enumerate(units.T):
        kinds = [unit for unit in pd.unique(own) if isinstance(unit, str)]
        kinds = kinds if "%" in kinds else list(filter(None, kinds))
        if len(kinds) > 1:
            first, second = (grid.quote(own.tolist().index(unit), column) for unit in kinds[:2])
            raise ValueError(f"{first}, but {second}. Write the column in one unit.")
