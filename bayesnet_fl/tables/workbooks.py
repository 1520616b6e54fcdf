"""From an Excel or OpenDocument workbook to rows of cells."""

import io
import re
import zipfile
import zlib
from collections.abc import Sequence
from typing import IO, Protocol
from xml.etree.ElementTree import ParseError

import numpy as np
from python_calamine import (
    CalamineError,
    CalamineWorkbook,
    CellError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from bayesnet_fl.names import folded, listed, suggestion
from bayesnet_fl.tables.cells import Cells, Rows
from bayesnet_fl.tables.limits import MOST_UNPACKED, check_room, check_sheet, megabytes, too_large
from bayesnet_fl.tables.open_document import Marks, marked_cells
from bayesnet_fl.tables.spellings import UNSAVED, as_error, is_number
from bayesnet_fl.tables.unpacking import LOCKED, ZIP, members, start_of, unreadable

# A sheet with less than this share of the fullest one's numbers is a cover or a legend.
MINOR_SHARE = 0.1
# Bytes of memory for each byte of a workbook's unpacked sheets.
PER_BYTE = 20
STRICT_XLSX = re.compile(rb"purl\.oclc\.org/ooxml/(\w+)")


class Book(Protocol):
    """`tabs` says of each sheet whether it is visible."""

    tabs: dict[str, bool]

    def values(self, name: str) -> list[list[object]]: ...


class CalamineBook:
    def __init__(self, file: IO[bytes], marks: dict[str, Marks]) -> None:
        self._is_xls = start_of(file) != ZIP
        self._book, self._marks = CalamineWorkbook.from_filelike(file), marks
        self.tabs = {
            tab.name: tab.visible == SheetVisibleEnum.Visible
            for tab in self._book.sheets_metadata
            if tab.typ == SheetTypeEnum.WorkSheet
        }

    def values(self, name: str) -> list[list[object]]:
        sheet = self._book.get_sheet_by_name(name, load_merged_cells=False)
        marks = self._marks.get(name, {})
        height, width = (max(own) + 1 for own in zip(sheet.end or (0, 0), *marks, strict=True))
        check_sheet(name, height, width)
        found = sheet.to_python(skip_empty_area=False, preserve_errors=True, empty_as_none=True)
        rows = [*map(self._with_errors, found), *[[]] * (height - len(found))]
        values: list[list[object]] = [[*row, *[""] * (width - len(row))] for row in rows]
        for (row, column), value in marks.items():
            values[row][column] = value
        return values

    def _with_errors(self, row: Sequence[object]) -> list[object]:
        if self._is_xls and any(isinstance(own, int | float) for own in row):
            # xls stores a formula without a result as it stores an empty text.
            row = [UNSAVED if own == "" else own for own in row]
        return [as_error(own.value) if isinstance(own, CellError) else own for own in row]


def read_sheet(file: IO[bytes], wanted: str | int | None) -> tuple[Rows, list[str]]:
    """Return the rows that are not blank, and notes. By default, of the first sheet of data."""
    try:
        book = _book(file)
        if wanted is not None:
            return _as_rows(book.values(_find(list(book.tabs), wanted))), []
        shown = [name for name, is_visible in book.tabs.items() if is_visible]
        sheets = {name: rows for name in shown if (rows := _as_rows(book.values(name)))}
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError):
        raise ValueError(LOCKED) from None
    except (CalamineError, ParseError) as error:
        raise unreadable(error) from None
    if len(sheets) < 2:
        return next(iter(sheets.values()), _as_rows([])), []
    sizes = {name: _size(rows) for name, rows in sheets.items()}
    chosen = next(name for name in sheets if sizes[name] >= MINOR_SHARE * max(sizes.values()))
    others = listed([repr(name) for name in sheets if name != chosen])
    return sheets[chosen], [f"Sheet {chosen!r} was read, and not {others}; `sheet` picks another."]


def _book(file: IO[bytes]) -> Book:
    # Importing openpyxl takes as long as reading most tables.
    from bayesnet_fl.tables.xlsx import Xlsx

    parts = {own.filename: own.file_size for own in members(file)}
    size = sum(parts[name] for name in parts if name.endswith((".xml", ".bin", ".rels")))
    remedy = "Keep fewer rows and sheets, or save the table as CSV."
    if size > MOST_UNPACKED:
        raise too_large(size, remedy)
    check_room(PER_BYTE * size, f"{megabytes(size)} of sheets", remedy)
    if "content.xml" in parts:
        return CalamineBook(file, marked_cells(zipfile.ZipFile(file).read("content.xml")))
    if "xl/workbook.xml" in parts:
        return Xlsx(_as_usual_xlsx(file))
    return CalamineBook(file, {})


def _as_usual_xlsx(file: IO[bytes]) -> IO[bytes]:
    """Excel's "strict" form has other namespaces, which openpyxl does not know."""
    book, usual = zipfile.ZipFile(file), io.BytesIO()
    if not STRICT_XLSX.search(book.read("xl/workbook.xml")):
        return file
    with zipfile.ZipFile(usual, "w") as copy:
        for name in (own for own in book.namelist() if own.endswith((".xml", ".rels"))):
            part = STRICT_XLSX.sub(rb"schemas.openxmlformats.org/\1/2006", book.read(name))
            copy.writestr(name, part)
    return usual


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
