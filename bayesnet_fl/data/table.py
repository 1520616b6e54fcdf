"""Read a delimited text table of numbers as a data set."""

import difflib
import os
import re
from collections import Counter
from itertools import takewhile
from pathlib import Path

import numpy as np

from bayesnet_fl.checks import as_count
from bayesnet_fl.data.cells import Row, read_rows
from bayesnet_fl.data.dataset import Data
from bayesnet_fl.data.numerals import is_name, is_number, to_numbers


def read_table(path: str | os.PathLike[str], target: str | int | None = None) -> Data:
    """Read a CSV file or a similar text table of numbers, plain or gzipped.

    The separator, encoding, decimal mark and header are found from the content. The result's
    `notes` say what was assumed or left out.

    Args:
        path: The file.
        target: The column of labels, by name or by number; by default the last. Numbers count
            from 1, without empty columns and an index column. All other columns are inputs.

    Raises:
        ValueError: If the file is unreadable or ambiguous, or has no such column.
    """
    if target is not None and not isinstance(target, str):
        target = as_count("target", target)
    try:
        return _read(Path(path).expanduser(), target)
    except ValueError as error:
        raise ValueError(f"{os.fspath(path)}: {error}") from None


def _read(path: Path, target: str | int | None) -> Data:
    rows, separator = read_rows(path)
    if not any(re.search(r"\w", cell) for row in rows for cell in row.cells):
        raise ValueError("the file is empty. Give a table with one row per point.")
    header, body, notes = _find_header(rows)
    names, cells, columns = _grid(header, body)
    while header and names and _is_index(names[0], cells[:, 0]):
        notes.append(f"Column {columns[0] + 1} has no name, so it was left out as a row index.")
        names, cells, columns = names[1:], cells[:, 1:], columns[1:]
    if len(names) < 2:
        raise ValueError(
            "found only one column, but inputs and a target need two. Separate the columns by "
            "commas, semicolons, tabs, pipes or spaces."
        )
    if header and "" in names:
        column = columns[names.index("")] + 1
        raise ValueError(f"line {header.line}, column {column} has no name. Give it one.")

    def place(row: int, column: int) -> str:
        name = f" ({names[column]!r})" if header else ""
        return f"line {body[row].line}, column {columns[column] + 1}{name}"

    values, number_notes = to_numbers(cells, separator, place)
    names = names if header else [f"x{column + 1}" for column in range(len(names))]
    label = _find_target(names, target)
    return Data(
        np.delete(values, label, axis=1),
        values[:, label],
        feature_names=(*names[:label], *names[label + 1 :]),
        target_name=names[label],
        notes=(*notes, *number_notes),
    )


def _find_header(rows: list[Row]) -> tuple[Row | None, list[Row], list[str]]:
    """Return the header, the rows of data and notes. No row of bare numbers counts as a title."""
    width = Counter(len(row.filled) for row in reversed(rows[-50:])).most_common(1)[0][0]
    start = 0
    while start + 1 < len(rows) and _is_title(rows[start], rows[start + 1 : start + 50], width):
        start += 1
    top, *body = rows[start:]
    notes = []
    if start:
        span = f"Lines {rows[0].line} to {rows[start - 1].line} were"
        notes.append(f"{span if start > 1 else f'Line {rows[0].line} was'} skipped as a title.")
    if not body and any(map(is_name, top.cells)):
        raise ValueError(f"no rows of numbers follow line {top.line}. Add one row per point.")
    if not (body and _is_header(top, body[0])):
        notes.append("The file has no header, so its columns are named x1, x2, …")
        return None, [top, *body], notes
    if any(map(is_number, top.cells)):
        notes.append(f"Line {top.line} was read as the header, although it holds numbers.")
    # NumPy writes its header as a comment. A lone "#" may also be a column's name.
    first, *others = top.cells
    if first == "#" and len(top.filled) > width:
        return Row(top.line, others), body, notes
    return Row(top.line, [first.removeprefix("# ").strip(), *others]), body, notes


def _is_title(row: Row, below: list[Row], width: int) -> bool:
    size, remark = len(row.filled), row.cells[0].startswith("#")
    numbers = sum(map(is_number, row.filled))
    if not any(map(is_name, row.cells)) or (size == width and numbers > 1 and not remark):
        return False
    worded = takewhile(lambda other: any(map(is_name, other.cells)), below)
    apart = below[0].line > row.line + 1
    if any(len(other.filled) > 1 and all(map(is_name, other.filled)) for other in worded):
        # A header is still to come. A row that could be one itself must be set off from it.
        return size != width or remark or apart or ":" in row.cells[0]
    if remark:
        return size - (row.cells[0] == "#" and size > width) != width
    # One name right above "1,5" may head a single column with decimal commas.
    return size == 1 < width and (apart or width > 2)


def _is_header(row: Row, below: Row) -> bool:
    numbers = [cell for cell in row.filled if is_number(cell)]
    if not any(map(is_name, row.cells)):
        # pandas numbers unnamed columns from 0.
        counting = row.filled == [str(column) for column in range(len(numbers))]
        indexed = not row.cells[0] and bool(below.cells[0])
        decimals = len(numbers) > 2 and not all(cell.isdecimal() for cell in below.filled)
        return counting and (indexed or decimals)
    if len(numbers) < len(row.filled) / 2:
        return True
    # Positions, years or wavelengths may name columns; other numbers suggest a bad row of data.
    values: list[float] = [float(cell) if cell.isdecimal() else np.nan for cell in numbers]
    steps = set(np.diff(values))
    return len(steps) == 1 and values[1] > values[0] and not 0 < values[0] < 100


def _grid(header: Row | None, body: list[Row]) -> tuple[list[str], np.ndarray, list[int]]:
    """Return the names, cells and file positions of the columns that are not empty."""
    rows = [header, *body] if header else body
    usual = Counter(len(row.cells) for row in body).most_common(1)[0][0]
    model = header or next(row for row in body if len(row.cells) == usual)
    needed, width = model.extent, len(model.cells)
    for row in body:
        if len(row.cells) < needed or row.extent > width:
            raise ValueError(
                f"line {row.line} ends at column {row.extent}, but line {model.line} at column "
                f"{needed}. Give every row one cell per column, quote cells that contain the "
                "separator, and delete lines that are not part of the table."
            )
    grid = np.array([(row.cells + [""] * width)[:width] for row in rows], dtype=object)
    columns = np.flatnonzero((grid != "").any(axis=0)).tolist()
    grid = grid[:, columns]
    if header:
        return [" ".join(name.splitlines()) for name in grid[0]], grid[1:], columns
    return [""] * len(columns), grid, columns


def _is_index(name: str, cells: np.ndarray) -> bool:
    # Each round trip through pandas adds an "Unnamed: 0".
    unnamed = bool(re.fullmatch(r"(Unnamed: 0(\.\d+)?)?", name))
    return unnamed and (all(cell.isdecimal() for cell in cells) or all(map(is_name, cells)))


def _find_target(names: list[str], target: str | int | None) -> int:
    if target is None:
        return len(names) - 1
    wanted, folded = str(target).strip().casefold(), [name.casefold() for name in names]
    if isinstance(target, str):
        matches = [column for column, name in enumerate(names) if name == target]
        matches = matches or [column for column, name in enumerate(folded) if name == wanted]
        if len(matches) > 1:
            raise ValueError(
                f"`target` {target!r} matches columns {', '.join(str(m + 1) for m in matches)}. "
                "Give one of those numbers."
            )
        if matches:
            return matches[0]
    if wanted.isdecimal() and 1 <= int(wanted) <= len(names):
        return int(wanted) - 1
    nearest = difflib.get_close_matches(wanted, folded, n=1)
    hint = f" Did you mean {names[folded.index(nearest[0])]!r}?" if nearest else ""
    listed = names if len(names) <= 30 else [*names[:20], "…", *names[-5:]]
    raise ValueError(
        f"`target` {target!r} is not a column.{hint} Give a number from 1 to {len(names)}, or "
        f"one of: {', '.join(listed)}."
    )
