"""Reading the chosen columns of a training table, and learning what a fit must know of them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from bayesnet_fl.names import few
from bayesnet_fl.tables.columns import Column
from bayesnet_fl.tables.doubts import check_labels, doubt
from bayesnet_fl.tables.footers import ends_with_statistic, unlabelled_statistics
from bayesnet_fl.tables.gaps import FILLING, kept_rows, with_fill
from bayesnet_fl.tables.grid import Grid, skipped
from bayesnet_fl.tables.labels import categories_of, codes_of
from bayesnet_fl.tables.limits import MOST_COLUMNS
from bayesnet_fl.tables.values import ColumnReader, Values


def read_training(
    grid: Grid, is_words: Sequence[bool], is_literal: Sequence[bool], missing: str | None
) -> tuple[Values, list[Column], list[str]]:
    """The kept rows, what they teach of each column, and notes. The target is the last column."""
    inputs = range(len(grid.names) - 1)
    columns = [
        Column(
            name,
            _categories(grid, own, is_literal[own]) if is_words[own] else (),
            # The real one is known only when the rows are.
            fill=0.0 if missing in FILLING and own in inputs else None,
        )
        for own, name in enumerate(grid.names)
    ]
    reader = ColumnReader(columns, training=True)
    whole, notes = reader.read(grid), []
    count = unlabelled_statistics(numbers := whole.numbers[:, reader.numeric])
    if grid.last_label and not count and not (count := int(ends_with_statistic(numbers))):
        notes.append(
            f"{grid.row_word.title()} {grid.lines[-1]} was read as data. If {grid.last_label!r} "
            "names a statistic, delete it."
        )
    if count:
        lines = grid.lines[-count:].tolist()
        notes += skipped(grid.row_word, lines, "statistics of the rows above")
        whole = whole.rows(slice(-count))
    doubts = check_labels(whole.grid.columns(reader.numeric))
    values = kept_rows(reader, whole, missing)
    for own, unit in zip(reader.numeric, reader.notation.units, strict=True):
        columns[own] = replace(columns[own], unit=unit, decimal=reader.notation.decimal)
    for own, column in enumerate(columns):
        if column.categories and len(values.grid.lines) < len(grid.lines):
            column = _remaining(column, values, own, is_literal[own])
        if own in inputs:
            doubts += filter(None, [doubt(column, whole.numbers[:, own], literal=is_literal[own])])
            column = with_fill(column, values.numbers[:, own], missing)
        columns[own] = column
    return values, columns, notes + reader.notes() + few(doubts)


def _categories(grid: Grid, index: int, literal: bool) -> tuple[str, ...]:
    texts = pd.unique(grid.texts(index))
    if literal and len(texts) > MOST_COLUMNS:
        raise ValueError(
            f"column {grid.names[index]!r} has {len(texts):,} different values, and --categorical "
            f"takes at most {MOST_COLUMNS:,}. Group them, or leave the column out with --drop."
        )
    return categories_of(texts, literal=literal)


def _remaining(column: Column, values: Values, index: int, literal: bool) -> Column:
    """Dropped rows may have taken a category with them. This renumbers those of `values`."""
    codes, texts = pd.factorize(values.grid.texts(index))
    if not (categories := categories_of(np.asarray(texts), literal=literal)):
        return column
    values.numbers[:, index] = codes_of(texts, categories)[codes]
    return replace(column, categories=categories)
