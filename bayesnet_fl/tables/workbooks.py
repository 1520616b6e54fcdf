"""From an Excel or OpenDocument workbook to rows of cells."""

import zipfile
import zlib
from collections.abc import Sequence
from typing import IO
from xml.etree.ElementTree import ParseError

import numpy as np
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from bayesnet_fl.names import folded, listed, suggestion
from bayesnet_fl.tables.cells import Cells, Percentage, Rows
from bayesnet_fl.tables.limits import check_sheet
from bayesnet_fl.tables.sheet_xml import Survey, survey
from bayesnet_fl.tables.spellings import is_number
from bayesnet_fl.tables.unpacking import LOCKED, ZIP, start_of

# A sheet with less than this share of the fullest one's numbers is a cover or a legend.
MINOR_SHARE = 0.1


def read_sheet(file: IO[bytes], wanted: str | int | None) -> tuple[Rows, list[str]]:
    """Return the rows that are not blank, and notes. By default, of the first sheet of data."""
    try:
        surveys = survey(zipfile.ZipFile(file)) if start_of(file) == ZIP else {}
        file.seek(0)
        with CalamineWorkbook.from_filelike(file) as book:
            tabs = [tab for tab in book.sheets_metadata if tab.typ == SheetTypeEnum.WorkSheet]
            if wanted is not None:
                return _rows(book, _find([tab.name for tab in tabs], wanted), surveys), []
            shown = [tab.name for tab in tabs if tab.visible == SheetVisibleEnum.Visible]
            sheets = {name: rows for name in shown if (rows := _rows(book, name, surveys))}
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError):
        raise ValueError(LOCKED) from None
    except (CalamineError, ParseError) as error:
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


def _rows(book: CalamineWorkbook, name: str, surveys: dict[str, Survey]) -> Rows:
    rows, columns, failed, percentages = surveys.get(name, Survey())
    check_sheet(name, rows, columns)
    sheet = book.get_sheet_by_name(name)
    check_sheet(name, *(last + 1 for last in sheet.end or (0, 0)))
    values: list[list[object]] = [list(row) for row in sheet.to_python(skip_empty_area=False)]
    if failed:
        values += [[] for _ in range(rows - len(values))]
        values = [row + [""] * (columns - len(row)) for row in values]
    for (row, column), text in failed.items():
        values[row - 1][column - 1] = text
    for row, column in percentages:
        # An empty cell may have a format too, far outside the table.
        own = values[row - 1][column - 1 : column] if row <= len(values) else []
        if own and isinstance(own[0], float | int):
            values[row - 1][column - 1] = Percentage(own[0])
    return _as_rows(values)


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
