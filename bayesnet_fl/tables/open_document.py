"""What calamine does not tell of an ods workbook: its size, failed formulas and per cents."""

from itertools import product
from xml.etree import ElementTree

from bayesnet_fl.tables.cells import Percentage
from bayesnet_fl.tables.limits import check_sheet
from bayesnet_fl.tables.spellings import ERROR, UNSAVED, as_error

_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_TEXT = "{urn:oasis:names:tc:opendocument:xmlns:text:1.0}p"
_VALUE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}value"

# By row and column, from 0.
Marks = dict[tuple[int, int], object]


def marked_cells(content: bytes) -> dict[str, Marks]:
    """By the sheet's name. This must come first, as calamine loads every sheet on opening."""
    tables = ElementTree.fromstring(content).iter(f"{_TABLE}table")
    return {(name := own.get(f"{_TABLE}name", "")): _marks(name, own) for own in tables}


def _marks(name: str, table: ElementTree.Element) -> Marks:
    marks: Marks = {}
    down, height, width = range(0), 0, 0
    for row in table.iter(f"{_TABLE}table-row"):
        down, across = _next(down, row, "rows"), range(0)
        for cell in row:
            across = _next(across, cell, "columns")
            types = {own for key, own in cell.attrib.items() if key.endswith("}value-type")}
            is_formula = f"{_TABLE}formula" in cell.attrib
            if not (types or is_formula):
                continue
            height, width = down.stop, max(width, across.stop)
            if len(down) * len(across) > 100:
                check_sheet(name, height, width)
            text = "".join(own for line in cell.findall(_TEXT) for own in line.itertext()).strip()
            # Some programs store an error as the number 0, and only its text tells.
            is_error = ERROR.fullmatch(text) or text.startswith(("Err:", "#N/A"))
            if "error" in types or (is_formula and is_error) or not (types or len(cell)):
                marks |= dict.fromkeys(product(down, across), as_error(text) if text else UNSAVED)
            elif "percentage" in types:
                marks |= dict.fromkeys(product(down, across), Percentage(cell.get(_VALUE, "nan")))
    check_sheet(name, height, width)
    return marks


def _next(before: range, element: ElementTree.Element, axis: str) -> range:
    return range(before.stop, before.stop + int(element.get(f"{_TABLE}number-{axis}-repeated", 1)))
