"""Finding the table among a file's rows: its titles, header, footers and row index."""

import re
from collections import Counter
from dataclasses import replace
from itertools import takewhile

import numpy as np

from bayesnet_fl.names import folded
from bayesnet_fl.tables.cells import Row, Rows
from bayesnet_fl.tables.grid import Grid
from bayesnet_fl.tables.spellings import DATE, is_name, is_number

# Rows that are looked at to tell what a column holds.
SAMPLE = 50
TOTAL = re.compile(r"(grand |sub)?(totals?|sum|summe|gesamt)\s*:?", re.I)
# These may also be categories.
STATISTIC = re.compile(r"(mean|average|avg|median|min|max|count|sd|std)\s*:?", re.I)


def find_table(rows: Rows, separator: str | None) -> Grid:
    if not any(re.search(r"\w", cell) for row in rows for cell in row.cells):
        raise ValueError("the file is empty. Give a table with one row per point.")
    word = "Line" if separator else "Row"
    width = Counter(len(row.filled) for row in reversed(rows[-SAMPLE:])).most_common(1)[0][0]
    start, stop = 0, len(rows)
    while start + 1 < stop and _is_title(rows[start], rows[start + 1 : start + SAMPLE], width):
        start += 1
    while stop > start + 2 and _is_footer(
        rows[stop - 1], rows[max(start, stop - 1 - SAMPLE) : stop - 1], width
    ):
        stop -= 1
    notes = _skipped(word, rows[:start], "a title") + _skipped(word, rows[stop:], "a footer")

    top, body = rows[start], rows.only(slice(start + 1, stop))
    if not body and all(map(is_name, top.filled)):
        raise ValueError(f"no rows of numbers follow {word.lower()} {top.line}. Add one per point.")
    if not (body and _is_header(top, body[:SAMPLE])):
        notes.append("The file has no header, so its columns are named x1, x2, …")
        return _grid(None, rows.only(slice(start, stop)), separator, notes)
    if any(map(is_number, top.cells)):
        notes.append(f"{word} {top.line} was read as the header, although it holds numbers.")
    if len(body) > 1 and _holds_units(body[0], body[1:SAMPLE]):
        notes += _skipped(word, body[:1], "units")
        body = body.only(slice(1, None))
    # NumPy writes its header as a comment. A lone "#" may also be a column's name.
    first, *others = top.cells
    is_comment = first == "#" and len(top.filled) > width and separator == " "
    header = Row(top.line, others if is_comment else [first.removeprefix("# ").strip(), *others])
    return _without_index(_grid(header, body, separator, notes), header)


def _skipped(word: str, rows: list[Row], what: str) -> list[str]:
    if len(rows) > 1:
        return [f"{word}s {rows[0].line} to {rows[-1].line} were skipped as {what}."]
    return [f"{word} {row.line} was skipped as {what}." for row in rows]


def _columns(rows: list[Row]) -> list[list[str]]:
    count = max(len(row.cells) for row in rows)
    return [[row.cells[c] for row in rows if c < len(row.cells)] for c in range(count)]


def _over_numbers(row: Row, below: list[Row]) -> list[str]:
    """The cells of `row` that stand over columns of numbers."""
    return [
        cell
        for cell, column in zip(row.cells, _columns(below), strict=False)
        if sum(map(is_number, column)) > sum(map(is_name, column))
    ]


def _is_title(row: Row, below: list[Row], width: int) -> bool:
    """No row of bare numbers counts as one."""
    size, remark = len(row.filled), row.cells[0].startswith("#")
    numbers = sum(map(is_number, row.filled))
    if not any(map(is_name, row.cells)) or (size == width and numbers > 1 and not remark):
        return False
    if not any(is_number(cell) for other in below for cell in other.cells):
        return size < width - 1 or (size == 1 < width)
    worded = takewhile(lambda other: any(map(is_name, other.cells)), below)
    apart = below[0].line > row.line + 1
    headers = [other for other in worded if len(other.filled) > 1 and _is_all_names(other)]
    if any(len(other.filled) >= min(size, width) or size > width for other in headers):
        # A header is still to come. A row that could be one itself must be set off from it.
        return size != width or remark or apart or ":" in row.cells[0]
    if remark:
        return size - (row.cells[0] == "#" and size > width) != width
    # One name right above "1,5" may head a single column with decimal commas.
    return size == 1 < width and (apart or width > 2)


def _is_all_names(row: Row) -> bool:
    return all(map(is_name, row.filled))


def _is_footer(row: Row, above: list[Row], width: int) -> bool:
    first = row.filled[0]
    is_misfit = len(row.filled) < width or first in _over_numbers(row, above)
    is_summary = TOTAL.fullmatch(first) or (STATISTIC.fullmatch(first) and is_misfit)
    if is_summary and not any(first in other.cells for other in above):
        return True
    is_lone = len(row.filled) == 1 < width and is_name(first) and not DATE.fullmatch(first)
    is_apart = row.line > above[-1].line + 1 and above[-1].line == above[0].line + len(above) - 1
    # One word may be the start of a row that was cut off.
    is_prose = " " in first or first.startswith("#")
    return (is_lone and is_prose) or (is_apart and _is_all_names(row) and len(row.filled) < width)


def _is_header(row: Row, below: list[Row]) -> bool:
    if not any(map(is_name, row.cells)):
        # pandas numbers unnamed columns from 0.
        counting = row.filled == [str(column) for column in range(len(row.filled))]
        indexed = not row.cells[0] and bool(below[0].cells[0])
        decimals = len(row.filled) > 2 and not all(cell.isdecimal() for cell in below[0].filled)
        return counting and (indexed or decimals)
    tops = list(filter(None, _over_numbers(row, below)))
    if not tops:
        # In a table of words, a row of data shares them with the rows below.
        pairs = zip(row.cells, _columns(below), strict=False)
        return (
            sum(folded(cell) in map(folded, column) for cell, column in pairs) <= len(row.cells) / 2
        )
    numbers = list(filter(is_number, tops))
    if any(map(is_name, tops)) and len(numbers) < len(row.filled) / 2:
        return True
    # Positions, years or wavelengths may name columns; other numbers suggest a row of data.
    values: list[float] = [float(cell) if cell.isdecimal() else np.nan for cell in numbers]
    is_run = len(set(np.diff(values))) == 1 and values[1] > values[0] and not 0 < values[0] < 100
    return is_run and (any(map(is_name, tops)) or len(values) > 2 or 1800 < values[0] < 2200)


def _holds_units(row: Row, below: list[Row]) -> bool:
    tops = _over_numbers(row, below)
    units = sum(map(is_name, tops))
    # A pure number's unit is often a dash, and words have none.
    has_no_words = len(tops) > 1 and 0 < units == sum(map(is_name, row.cells))
    return not any(map(is_number, row.cells)) and (has_no_words or units >= max(2, len(tops) / 2))


def _grid(header: Row | None, body: Rows, separator: str | None, notes: list[str]) -> Grid:
    """Columns with neither a name nor a value are left out."""
    usual = Counter(body.widths.tolist()).most_common(1)[0][0]
    if header and len(header.cells) + 1 == usual and (body.extents == usual).all():
        # R gives its column of row names no cell in the header. Decimal commas look the same.
        labels = body.source.at(body.starts).to_pylist()
        counting = labels == [str(number) for number in range(1, len(body) + 1)] and usual > 2
        if counting or (all(map(is_name, labels)) and len(set(labels)) == len(labels)):
            header = Row(header.line, ["", *header.cells])
    model = header or body[int(np.argmax(body.widths == usual))]
    needed, width = model.extent, len(model.cells)
    if misfits := body.only((body.widths < needed) | (body.extents > width)):
        raise ValueError(
            f"line {misfits[0].line} ends at column {misfits[0].extent}, but line {model.line} at "
            f"column {needed}. Give every row one cell per column, quote cells that contain the "
            "separator, and delete lines that are not part of the table."
        )
    places, tops = body.places(width), header.cells if header else [""] * width
    columns = np.flatnonzero(body.source.is_filled[places].any(axis=0) | list(map(bool, tops)))
    return Grid(
        names=[
            " ".join(tops[column].splitlines()) if header else f"x{number}"
            for number, column in enumerate(columns, start=1)
        ],
        source=body.source,
        places=places[:, columns],
        lines=body.lines,
        positions=(columns + 1).tolist(),
        separator=separator,
        has_header=header is not None,
        notes=tuple(notes),
    )


def _without_index(grid: Grid, header: Row) -> Grid:
    while grid.names and _has_index(grid):
        note = f"Column {grid.positions[0]} has no name, so it was left out as a row index."
        grid = replace(grid.columns(range(1, len(grid.names))), notes=(*grid.notes, note))
    for column in reversed([column for column, name in enumerate(grid.names) if not name]):
        position, filled = grid.positions[column], grid.texts(column) != ""
        if filled.mean() > 0.5:
            raise ValueError(
                f"{grid.row_word} {header.line}, column {position} has no name. Give it one."
            )
        note = f"Column {position} has no name and few values, so it was left out as remarks."
        others = [other for other in range(len(grid.names)) if other != column]
        grid = replace(grid.columns(others), notes=(*grid.notes, note))
    return grid


def _has_index(grid: Grid) -> bool:
    # Each round trip through pandas adds an "Unnamed: 0".
    if not re.fullmatch(r"(Unnamed: 0(\.\d+)?)?", grid.names[0]):
        return False
    cells = grid.texts(0)
    return all(cell.isdecimal() for cell in cells) or all(map(is_name, cells))
