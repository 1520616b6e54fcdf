"""What calamine does not tell of an ods workbook: its size, failed formulas and per cents."""

from itertools import product
from xml.etree import ElementTree

from bayesnet_fl.tables.cells import Percentage
from bayesnet_fl.tables.limits import check_sheet
from bayesnet_fl.tables.spellings import UNSAVED

_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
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
            if not types and f"{_TABLE}formula" not in cell.attrib:
                continue
            height, width = down.stop, max(width, across.stop)
            if len(down) * len(across) > 100:
                check_sheet(name, height, width)
            if "percentage" in types:
                marks |= dict.fromkeys(product(down, across), Percentage(cell.get(_VALUE, "nan")))
            elif "error" in types or not (types or len(cell)):
                text = "".join(cell.itertext()).strip()
                text = text if text.startswith("#") else f"#{text}!" if text else UNSAVED
                marks |= dict.fromkeys(product(down, across), text)
    check_sheet(name, height, width)
    return marks


def _next(before: range, element: ElementTree.Element, axis: str) -> range:
    return range(before.stop, before.stop + int(element.get(f"{_TABLE}number-{axis}-repeated", 1)))
