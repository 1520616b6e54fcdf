"""Reading new rows for a fit that knows its columns."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesnet_fl.data.arrays import read_input_array
from bayesnet_fl.tables.columns import Column, match_columns, one_hot
from bayesnet_fl.tables.sources import holds_arrays, opened, read_grid
from bayesnet_fl.tables.values import ColumnReader


class Inputs(NamedTuple):
    """
    Attributes:
        rows: Each row's number among those of data, from 1.
        others: The name and cells of each column that the fit does not use.
    """

    X: np.ndarray
    rows: np.ndarray
    others: list[tuple[str, np.ndarray]]
    notes: list[str]


def read_inputs(
    path: str | os.PathLike[str],
    columns: Sequence[Column],
    shape: tuple[int, ...],
    *,
    drop_missing: bool = False,
    sheet: str | None = None,
) -> Inputs:
    """`shape` is that of one point."""
    with opened(path) as content:
        if holds_arrays(content):
            X = read_input_array(content)
            return Inputs(reshaped(X, shape), np.arange(1, len(X) + 1), [], [])
        grid = read_grid(content, sheet)
        notes, names = list(grid.notes), [column.name for column in columns]
        if not grid.has_header and len(grid.names) == len(names) and grid.names != names:
            grid = replace(grid, names=names)
            notes.append("Its columns were taken to be the fit's inputs, in their order.")
        used = match_columns(grid, columns)
        reader = ColumnReader(columns)
        read = reader.read(grid.columns(used))
        values = reader.usable(read, drop=drop_missing)
        if not len(values.numbers):
            raise reader.refusal(read, reader.faults(read))
    kept = np.flatnonzero(np.isin(grid.lines, values.grid.lines))
    others = [(n, grid.texts(i)[kept]) for i, n in enumerate(grid.names) if i not in used]
    X = one_hot(values.numbers, columns).reshape(-1, *shape)
    return Inputs(X, kept + 1, others, notes + reader.notes())


def input_blocks(
    path: str | os.PathLike[str],
    columns: Sequence[Column],
    shape: tuple[int, ...],
    *,
    drop_missing: bool = False,
    sheet: str | None = None,
) -> Iterator[Inputs]:
    """The rows in blocks, none of them empty. Only the last block has notes, for the whole file.

    A fault is raised when its block is reached, so earlier blocks may have been yielded.
    """
    yield read_inputs(path, columns, shape, drop_missing=drop_missing, sheet=sheet)


def reshaped(X: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Only flattening, unflattening and axes of length 1 keep each number's meaning."""
    ours, theirs = ([size for size in own if size > 1] for own in (X.shape[1:], shape))
    if X[0].size != np.prod(shape) or (ours != theirs and min(len(ours), len(theirs)) > 1):
        raise ValueError(f"its points have the shape {X.shape[1:]}, but {shape} is needed.")
    return X.reshape(-1, *shape)
