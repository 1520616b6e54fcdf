"""Reading a table as a data set."""

import os
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import pandas as pd

from bayesnet_fl.checks import as_count, as_flag
from bayesnet_fl.data.arrays import read_arrays
from bayesnet_fl.data.classes import as_class_labels
from bayesnet_fl.data.dataset import Data
from bayesnet_fl.names import listed
from bayesnet_fl.tables.columns import Column, one_hot
from bayesnet_fl.tables.gaps import FILLING, as_missing, kept_rows, with_fill
from bayesnet_fl.tables.grid import Grid
from bayesnet_fl.tables.kinds import Kind, kind_of
from bayesnet_fl.tables.labels import categories_of, codes_of
from bayesnet_fl.tables.sources import holds_arrays, opened, read_grid
from bayesnet_fl.tables.values import ColumnReader, Values

Columns = str | int | Iterable[str | int]


def read_table(
    path: str | os.PathLike[str],
    target: str | int | None = None,
    *,
    drop: Columns = (),
    categorical: Columns = (),
    drop_missing: bool = False,
    classify: bool = False,
    sheet: str | int | None = None,
    missing: str | None = None,
) -> Data:
    """Read CSV or similar text, an Excel workbook, Parquet, or NumPy's .npz.

    The form is found from the content. Text columns are one-hot encoded, and those of identifiers
    or dates are left out. The result's `notes` say what was assumed or left out.

    Args:
        path: The file.
        target: The column of labels, by name or by number; by default the last that is not
            dropped. Numbers count from 1, without empty columns and an index column.
        drop: Columns to leave out.
        categorical: Columns to encode one-hot, whatever they hold.
        drop_missing: The same as `missing="drop"`.
        classify: Whether a target of numbers names classes. One of text always does.
        sheet: A workbook's sheet, by name or by number from 1; by default the first with data.
        missing: What becomes of gaps, which are refused by default. "drop" leaves out rows with a
            gap or an unreadable cell. "zero" makes a missing number 0, and "impute" its column's
            median, with a feature that marks it. Both keep a missing word as a category, and
            neither fills the target or an unreadable cell.

    Raises:
        ValueError: If the file is unreadable or ambiguous, or has no such column.
    """
    target, sheet = _name_or_number("target", target), _name_or_number("sheet", sheet)
    drop, categorical = _several("drop", drop), _several("categorical", categorical)
    missing, classify = as_missing(missing, drop_missing), as_flag("classify", classify)
    with opened(path) as content:
        if not holds_arrays(content):
            grid = read_grid(content, sheet)
            data = _as_data(grid, target, drop, categorical, missing)
        elif drop or categorical or missing or sheet:
            raise ValueError("`drop`, `categorical`, `missing` and `sheet` are for tables.")
        else:
            data = read_arrays(content, target)
        return data.classified() if classify else data


def _name_or_number(name: str, value: Any) -> str | int | None:
    return value if value is None or isinstance(value, str) else as_count(name, value)


def _several(name: str, values: Any) -> list[str | int]:
    values = values if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    return [own for value in values if (own := _name_or_number(name, value)) is not None]


def _find_all(grid: Grid, argument: str, wanted: list[str | int]) -> set[int]:
    """One string may list several columns, unless its commas are part of a name."""
    is_list = [isinstance(own, str) and not grid.matches(own) for own in wanted]
    parts = [
        str(own).split(",") if split else [own] for own, split in zip(wanted, is_list, strict=True)
    ]
    return {grid.find(argument, part) for own in parts for part in own}


def _as_data(
    grid: Grid,
    target: str | int | None,
    drop: list[str | int],
    categorical: list[str | int],
    missing: str | None,
) -> Data:
    if len(grid.names) < 2:
        raise ValueError(
            "found only one column, but inputs and a target need two. Separate the columns by "
            "commas, semicolons, tabs, pipes or spaces."
        )
    dropped, forced = _find_all(grid, "drop", drop), _find_all(grid, "categorical", categorical)
    kinds = {
        index: Kind.CATEGORIES if index in forced else kind_of(grid, index)
        for index in range(len(grid.names))
        if index not in dropped
    }
    label = max(kinds, default=0) if target is None else grid.find("target", target)
    if label in dropped:
        raise ValueError(f"{grid.names[label]!r} is the target, so it cannot be dropped.")
    if not kinds[label].is_usable:
        raise ValueError(
            f"the target, {grid.names[label]!r}, {kinds[label].value}. Choose another with "
            f"--target, among: {listed(grid.names)}."
        )
    used = [index for index, kind in kinds.items() if kind.is_usable and index != label]
    notes = [
        f"Column {grid.names[index]!r} was left out, as it {kind.value}."
        for index, kind in kinds.items()
        if not kind.is_usable
    ]
    if not used:
        raise ValueError(" ".join(["no column is left as an input.", *notes]))

    is_literal = [index in forced for index in [*used, label]]
    is_words = [kinds[index] is Kind.CATEGORIES for index in [*used, label]]
    values, (*columns, labels), read = _read(
        grid.columns([*used, label]), is_words, is_literal, missing
    )
    notes += read
    if encoded := [f"{c.name!r} ({len(c.categories)})" for c in columns if c.categories]:
        notes.append(f"One-hot encoded, with so many categories: {listed(encoded, 12)}.")
    y, classes = values.numbers[:, -1], labels.categories
    return Data(
        one_hot(values.numbers[:, :-1], columns),
        as_class_labels(y, len(classes)) if classes else y,
        feature_names=tuple(name for column in columns for name in column.feature_names),
        target_name=labels.name,
        notes=(*grid.notes, *notes),
        classes=classes or None,
        columns=tuple(columns),
        lines=values.grid.lines,
        line_word=grid.row_word,
    )


def _read(
    grid: Grid, is_words: list[bool], is_literal: list[bool], missing: str | None
) -> tuple[Values, list[Column], list[str]]:
    """The kept rows, what they teach of each column, and notes. The target is the last."""
    inputs = range(len(grid.names) - 1)
    columns = [
        Column(
            name,
            categories_of(grid.texts(own), literal=is_literal[own]) if is_words[own] else (),
            # The real one is known only when the rows are.
            fill=0.0 if missing in FILLING and own in inputs else None,
        )
        for own, name in enumerate(grid.names)
    ]
    reader = ColumnReader(columns, training=True)
    values = kept_rows(reader, reader.read(grid), missing)
    for own, unit in zip(reader.numeric, reader.notation.units, strict=True):
        columns[own] = replace(columns[own], unit=unit, decimal=reader.notation.decimal)
    for own, column in enumerate(columns):
        if column.categories and len(values.grid.lines) < len(grid.lines):
            # Dropped rows may have taken a category with them.
            cells = values.grid.texts(own)
            if categories := categories_of(cells, literal=is_literal[own]):
                codes, texts = pd.factorize(cells)
                values.numbers[:, own] = codes_of(texts, categories)[codes]
                column = replace(column, categories=categories)
        columns[own] = with_fill(column, values.numbers[:, own], missing if own in inputs else None)
    return values, columns, reader.notes()
