"""A table's columns as a network's inputs: numbers as they are, and categories one-hot."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesnet_fl.names import folded, listed, suggestion
from bayesnet_fl.tables.grid import Grid
from bayesnet_fl.tables.numerals import to_numbers
from bayesnet_fl.tables.spellings import is_gap_among_words, is_number


@dataclass(frozen=True)
class Column:
    """A column of numbers has no `categories`."""

    name: str
    categories: tuple[str, ...] = ()

    @property
    def feature_names(self) -> list[str]:
        return [f"{self.name}={category}" for category in self.categories] or [self.name]


class Values(NamedTuple):
    """Cells as numbers, with a category as its index. NaN marks those that cannot be used."""

    grid: Grid
    columns: Sequence[Column]
    numbers: np.ndarray
    notes: list[str]


def categories_of(cells: np.ndarray, *, literal: bool = False) -> tuple[str, ...]:
    """In order, each as it is first spelt. If `literal`, only an empty cell is missing."""
    spellings: dict[str, str] = {}
    for text in pd.unique(cells):
        if text and (literal or not is_gap_among_words(text)):
            spellings.setdefault(_key(text), text.replace("\u00a0", " "))
    return tuple(spellings[key] for key in sorted(spellings, key=_order))


def read_values(grid: Grid, columns: Sequence[Column], *, drop_missing: bool) -> Values:
    """`grid` has one column for each of `columns`. A bad cell is refused, or its row dropped."""
    numbers = np.empty(grid.places.shape)
    numeric = [index for index, column in enumerate(columns) if not column.categories]
    numbers[:, numeric], notes = to_numbers(grid.columns(numeric))
    for index, column in enumerate(columns):
        if column.categories:
            known = {_key(category): code for code, category in enumerate(column.categories)}
            codes, texts = pd.factorize(grid.texts(index))
            numbers[:, index] = np.array([known.get(_key(text), np.nan) for text in texts])[codes]
    is_bad = np.isnan(numbers)
    bad_rows = np.asarray(is_bad.any(axis=1))
    if bad_rows.all() or (bad_rows.any() and not drop_missing):
        raise ValueError(_complaint(grid, columns, is_bad))
    if bad_rows.any():
        names = [repr(name) for name in np.compress(is_bad.any(axis=0), grid.names).tolist()]
        notes.append(
            f"{bad_rows.sum():,} of {len(bad_rows):,} rows were dropped for a missing or "
            f"unreadable cell in {listed(names, 8)}: {grid.row_word} "
            f"{listed(grid.lines[bad_rows].tolist(), 10)}."
        )
        grid, numbers = grid.rows(~bad_rows), numbers[~bad_rows]
    return Values(grid, columns, numbers, notes)


def one_hot(numbers: np.ndarray, columns: Sequence[Column]) -> np.ndarray:
    """`numbers` as in `Values`, to (rows, features)."""
    blocks = [
        own[:, None] == np.arange(len(column.categories)) if column.categories else own[:, None]
        for own, column in zip(numbers.T, columns, strict=True)
    ]
    return np.hstack(blocks, dtype=float)


def encode_frame(frame: pd.DataFrame, columns: Sequence[Column]) -> np.ndarray:
    grid = Grid.of_frame(frame)
    values = read_values(grid.columns(match_columns(grid, columns)), columns, drop_missing=False)
    return one_hot(values.numbers, columns)


def match_columns(grid: Grid, columns: Sequence[Column]) -> list[int]:
    """Where each of `columns` is, by name. Columns that share a name keep their order."""
    found: list[int] = []
    missing = []
    for column in columns:
        free = [match for match in grid.matches(column.name) if match not in found]
        found += free[:1]
        missing += [] if free else [column.name]
    if missing:
        others = [name for index, name in enumerate(grid.names) if index not in found]
        raise ValueError(
            f"the fit needs the column{'s' * (len(missing) > 1)} "
            f"{listed(list(map(repr, missing)), 10)}.{suggestion(missing[0], others)} The table "
            f"has: {listed(grid.names)}."
        )
    return found


def _key(text: str) -> str:
    """A spreadsheet may write the category 3 as 3.0, and a person may end a word with a stop."""
    if text.endswith(".") and text[-2:-1].isalpha():
        return folded(text[:-1])
    return folded(text.removesuffix(".0") if is_number(text) else text)


def _order(key: str) -> tuple[float, str]:
    try:
        return (float(key) if is_number(key) else np.inf), key
    except ValueError:
        return np.inf, key


def _complaint(grid: Grid, columns: Sequence[Column], is_bad: np.ndarray) -> str:
    whole = np.flatnonzero(is_bad.all(axis=0))
    row, index = (0, whole[0]) if whole.size else np.argwhere(is_bad)[0]
    cell, text = grid.texts(index)[row], grid.quote(row, index)
    categories = columns[index].categories
    count = is_bad.any(axis=1).sum()
    remedy = (
        f"Correct it, or leave such rows out with --drop-missing (`drop_missing=True`); that is "
        f"{count:,} of {len(is_bad):,}."
    )
    if categories and not is_gap_among_words(cell):
        return (
            f"{text}, a category that the fit has not seen.{suggestion(cell, categories)} It "
            f"knows: {listed(categories)}. {remedy}"
        )
    if whole.size and len(is_bad) > 1:
        remedy = (
            "The column holds no plain numbers: write it as numbers, or leave it out with --drop."
        )
    reason = "which marks a missing value" if categories else "which is not a finite number"
    return f"{text}, {reason}. {remedy}" if cell else f"{text}. {remedy}"
