"""From an Excel or OpenDocument workbook to rows of cells."""

import io
from collections.abc import Sequence

import numpy as np
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from bayesnet_fl.names import folded, listed, suggestion
from bayesnet_fl.tables.cells import Cells, Rows
from bayesnet_fl.tables.spellings import is_number

# A sheet with less than this share of the fullest one's numbers is a cover or a legend.
MINOR_SHARE = 0.1


def read_sheet(content: bytes, wanted: str | int | None) -> tuple[Rows, list[str]]:
    """Return the rows that are not blank, and notes. By default, of the first sheet of data."""
    try:
        with CalamineWorkbook.from_filelike(io.BytesIO(content)) as book:
            tabs = [tab for tab in book.sheets_metadata if tab.typ == SheetTypeEnum.WorkSheet]
            if wanted is not None:
                return _rows(book, _find([tab.name for tab in tabs], wanted)), []
            shown = [tab.name for tab in tabs if tab.visible == SheetVisibleEnum.Visible]
            sheets = {name: rows for name in shown if (rows := _rows(book, name))}
    except CalamineError as error:
        raise ValueError(
            f"cannot read it as a workbook ({error}). Save it again as xlsx or CSV, with no "
            "password, or unpack it if it is an archive."
        ) from None
    if len(sheets) < 2:
        return next(iter(sheets.values()), _as_rows([])), []
    sizes = {name: _size(rows) for name, rows in sheets.items()}
    chosen = next(name for name in sheets if sizes[name] >= MINOR_SHARE * max(sizes.values()))
    others = listed([repr(name) for name in sheets if name != chosen])
    return sheets[chosen], [f"Sheet {chosen!r} was read, and not {others}; `sheet` picks another."]


def _rows(book: CalamineWorkbook, name: str) -> Rows:
    return _as_rows(book.get_sheet_by_name(name).to_python(skip_empty_area=False))


def _as_rows(values: Sequence[Sequence[object]]) -> Rows:
    cells = Cells.of_values([value for row in values for value in row])
    return Rows.of(cells, np.array([len(row) for row in values], dtype=int))


def _size(rows: Rows) -> float:
    """About how many numbers the rows hold."""
    return len(rows) * sum(sum(map(is_number, row.filled)) for row in rows[-20:]) / len(rows[-20:])


def _find(names: list[str], wanted: str | int) -> str:
    text = folded(str(wanted))
    if isinstance(wanted, str) and (matches := [name for name in names if folded(name) == text]):
        return matches[0]
    if text.isdecimal() and 1 <= int(text) <= len(names):
        return names[int(text) - 1]
    raise ValueError(
        f"there is no `sheet` {wanted!r}.{suggestion(text, names)} It has: {listed(names)}."
    )
