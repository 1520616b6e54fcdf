"""From a Parquet file to grids of cells."""

from collections.abc import Iterator
from dataclasses import replace
from typing import IO

import pandas as pd
import pyarrow as pa

from bayesnet_fl.tables.grid import Grid
from bayesnet_fl.tables.limits import PER_CELL, PER_OBJECT, check_cells, check_columns


def parquet_grids(file: IO[bytes], size: int | None) -> Iterator[Grid]:
    start = 0
    try:
        for table in _tables(file, size):
            grid = Grid.of_frame(_frame(table, start))
            yield replace(grid, lines=grid.lines + start)
            start += len(table)
    except MemoryError:
        raise
    except (pa.ArrowException, OSError):
        raise ValueError("the Parquet file is damaged. Write or download it again.") from None


def _tables(file: IO[bytes], size: int | None) -> Iterator[pa.Table]:
    from pyarrow.parquet import ParquetFile

    source = ParquetFile(file, buffer_size=size or 0, pre_buffer=False)
    rows, types = source.metadata.num_rows, source.schema_arrow.types
    if not (rows and types):
        raise ValueError("the file is empty. Give a table with one row per point.")
    check_columns(len(types))
    if size is None:
        is_number = [pa.types.is_floating(own) or pa.types.is_integer(own) for own in types]
        costs = [PER_CELL if own else PER_OBJECT for own in is_number]
        check_cells(rows, len(types), sum(costs) / len(costs))
        yield source.read(use_threads=False)
        return
    for batch in source.iter_batches(max(size // (8 * len(types)), 1), use_threads=False):
        yield pa.Table.from_batches([batch])


def _frame(table: pa.Table, start: int) -> pd.DataFrame:
    frame = table.to_pandas(use_threads=False)
    for index in (table.schema.pandas_metadata or {}).get("index_columns", []):
        if isinstance(index, dict):  # A range, which Arrow restores only for the whole table.
            first, step = index["start"] + start * index["step"], index["step"]
            frame.index = pd.RangeIndex(first, first + step * len(frame), step, name=index["name"])
    # As in a CSV file, an index with a name is a column like any other.
    return frame.reset_index(drop=None in frame.index.names, allow_duplicates=True)
