"""What only the XML of a workbook tells: a sheet's size before it is loaded, and more of its cells.

calamine gives an empty cell for a formula's error, and for a result that was never saved. It
does not say which numbers are shown as per cents.
"""

import re
import zipfile
from collections.abc import Mapping, Sequence
from itertools import product
from types import MappingProxyType
from typing import NamedTuple
from xml.etree import ElementTree

from bayesnet_fl.tables.limits import (
    MOST_UNPACKED,
    PER_SHEET_CELL,
    check_room,
    check_sheet,
    too_large,
)
from bayesnet_fl.tables.spellings import UNSAVED

_FILLED = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]+)(\d+)"[^>]*+(?<!/)>')
# A cell with an error or a formula: its attributes, and what it holds.
_COMPUTED = re.compile(
    rb'<(?:\w+:)?c (?=[^>]*\bt="e"|[^>]*+>\s*<(?:\w+:)?f\b)([^>]*+)(?<!/)>(.*?)</(?:\w+:)?c>', re.S
)
_PLACE = re.compile(rb'\br="([A-Z]+)(\d+)"')
_RESULT = re.compile(rb"<(?:\w+:)?v>([^<]+)")
_RELATION = "{http://schemas.openxmlformats.org/officeDocument/2006/relationships}id"
_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"

# A row and a column, from 1.
Place = tuple[int, int]


class Survey(NamedTuple):
    """The last row and column with a value, failed formulas' texts, and cells in per cent."""

    rows: int = 0
    columns: int = 0
    failed: Mapping[Place, str] = MappingProxyType({})
    percentages: Sequence[Place] = ()


def survey(archive: zipfile.ZipFile) -> dict[str, Survey]:
    """By the sheet's name. The binary formats give none."""
    parts = [own for own in archive.infolist() if own.filename.endswith((".xml", ".bin", ".rels"))]
    if (size := sum(part.file_size for part in parts)) > MOST_UNPACKED:
        raise too_large(size, "Keep fewer rows and sheets, or save the table as CSV.")
    names = set(archive.namelist())
    if "content.xml" in names:
        check_room(20 * size, "its sheets")
        tables = ElementTree.fromstring(archive.read("content.xml")).iter(f"{_TABLE}table")
        return {table.get(f"{_TABLE}name", ""): _open_document(table) for table in tables}
    if not {"xl/workbook.xml", "xl/_rels/workbook.xml.rels"} <= names:
        return {}
    book = ElementTree.fromstring(archive.read("xl/workbook.xml"))
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    paths = {link.get("Id"): link.get("Target", "").lstrip("/") for link in links}
    is_stale = book.find("{*}calcPr[@fullCalcOnLoad='1']") is not None
    styles = _percent_styles(archive.read("xl/styles.xml")) if "xl/styles.xml" in names else []
    return {
        sheet.get("name", ""): _excel(archive.read(path), is_stale, styles)
        for sheet in book.iterfind("{*}sheets/{*}sheet")
        if (path := "xl/" + paths.get(sheet.get(_RELATION), "").removeprefix("xl/")) in names
    }


def _percent_styles(xml: bytes) -> list[bytes]:
    root = ElementTree.fromstring(xml)
    # A per cent sign in quotes is only text.
    formats = {"9", "10"} | {
        own.get("numFmtId", "")
        for own in root.iterfind("{*}numFmts/{*}numFmt")
        if "%" in re.sub(r'"[^"]*"|[\\_*].', "", own.get("formatCode", ""))
    }
    styles = enumerate(root.iterfind("{*}cellXfs/{*}xf"))
    return [b"%d" % index for index, style in styles if style.get("numFmtId") in formats]


def _excel(xml: bytes, is_stale: bool, percent_styles: list[bytes]) -> Survey:
    count = xml.count(b"</c>") + xml.count(b":c>")
    check_room(count * PER_SHEET_CELL, f"a sheet of {count:,} cells")
    places = _FILLED.findall(xml)
    rows = max(map(int, {row for _, row in places}), default=0)
    columns = max(map(_column, {letters for letters, _ in places}), default=0)
    results = {}
    for attributes, content in _COMPUTED.findall(xml):
        if place := _PLACE.search(attributes):
            result = _RESULT.search(content)
            # A formula may give "" on purpose.
            blank = "" if b't="str"' in attributes else UNSAVED
            results[int(place[2]), _column(place[1])] = result[1].decode() if result else blank
    if is_stale and set(results.values()) == {"0"}:
        # XlsxWriter stores 0 for every result, and asks the next program to compute them.
        results = dict.fromkeys(results, UNSAVED)
    failed = {place: text for place, text in results.items() if text.startswith("#")}
    styled = rb'<(?:\w+:)?c (?=[^>]*\bs="(?:%s)")[^>]*?' % b"|".join(percent_styles)
    shown = re.findall(styled + _PLACE.pattern, xml) if percent_styles else []
    return Survey(rows, columns, failed, [(int(row), _column(letters)) for letters, row in shown])


def _column(letters: bytes) -> int:
    return sum((letter - 64) * 26**power for power, letter in enumerate(reversed(letters)))


def _open_document(table: ElementTree.Element) -> Survey:
    rows, columns, row = 0, 0, 0
    failed: dict[Place, str] = {}
    percentages: list[Place] = []
    for cells in table.iter(f"{_TABLE}table-row"):
        down = range(row + 1, row + 1 + int(cells.get(f"{_TABLE}number-rows-repeated", 1)))
        row, column = down.stop - 1, 0
        for cell in cells:
            repeats = int(cell.get(f"{_TABLE}number-columns-repeated", 1))
            across, column = range(column + 1, column + 1 + repeats), column + repeats
            types = {own for name, own in cell.attrib.items() if name.endswith("}value-type")}
            if not types and f"{_TABLE}formula" not in cell.attrib:
                continue
            rows, columns = row, max(columns, column)
            if len(down) * repeats > 100:
                check_sheet(table.get(f"{_TABLE}name", ""), rows, columns)
            if "percentage" in types:
                percentages += product(down, across)
            elif "error" in types or not (types or len(cell)):
                text = "".join(cell.itertext()).strip()
                text = text if text.startswith("#") else f"#{text}!" if text else UNSAVED
                failed |= dict.fromkeys(product(down, across), text)
    # calamine loads all the sheets of such a file on opening it.
    check_sheet(table.get(f"{_TABLE}name", ""), rows, columns)
    return Survey(rows, columns, failed, percentages)
