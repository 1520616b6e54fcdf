"""From an open file of any kind to grids of cells."""

from collections.abc import Iterator
from dataclasses import replace
from typing import IO

from bayesnet_fl.tables.cells import Block
from bayesnet_fl.tables.delimited import read_rows
from bayesnet_fl.tables.grid import Grid
from bayesnet_fl.tables.layout import find_table
from bayesnet_fl.tables.parquet import parquet_grids
from bayesnet_fl.tables.unpacking import ZIP, start_of
from bayesnet_fl.tables.workbooks import read_sheet

OLD_EXCEL, PARQUET = b"\xd0\xcf\x11\xe0", b"PAR1"


def read_grids(file: IO[bytes], sheet: str | int | None, size: int | None = None) -> Iterator[Grid]:
    """The table in blocks of about `size` bytes, or else as one. A workbook is always one."""
    start = start_of(file, 4096)
    if start.startswith((ZIP, OLD_EXCEL)):
        rows, notes = read_sheet(file, sheet)
        for grid in find_table([Block(rows, None, is_last=True)]):
            yield replace(grid, notes=(*notes, *grid.notes))
    elif sheet is not None:
        raise ValueError("`sheet` is for workbooks, and this is not one.")
    elif start.startswith(PARQUET) and b"\0" in start:
        yield from parquet_grids(file, size)
    else:
        yield from find_table(read_rows(file, size))
