"""Reading a table as a data set."""

import os
from collections.abc import Iterable
from typing import Any

from bayesnet_fl.checks import as_count, as_flag
from bayesnet_fl.data.arrays import read_arrays
from bayesnet_fl.data.classes import as_class_labels
from bayesnet_fl.data.dataset import Data
from bayesnet_fl.names import listed
from bayesnet_fl.tables.columns import Column, categories_of, one_hot, read_values
from bayesnet_fl.tables.grid import Grid
from bayesnet_fl.tables.kinds import Kind, kind_of
from bayesnet_fl.tables.sources import holds_arrays, opened, read_grid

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
        drop_missing: Whether to leave out rows with a missing or unreadable cell, or else refuse.
        classify: Whether a target of numbers names classes. One of text always does.
        sheet: A workbook's sheet, by name or by number from 1; by default the first with data.

    Raises:
        ValueError: If the file is unreadable or ambiguous, or has no such column.
    """
    target, sheet = _name_or_number("target", target), _name_or_number("sheet", sheet)
    drop, categorical = _several("drop", drop), _several("categorical", categorical)
    drop_missing, classify = as_flag("drop_missing", drop_missing), as_flag("classify", classify)
    with opened(path) as content:
        if not holds_arrays(content):
            grid = read_grid(content, sheet)
            data = _as_data(grid, target, drop, categorical, drop_missing)
        elif drop or categorical or drop_missing or sheet:
            raise ValueError("`drop`, `categorical`, `drop_missing` and `sheet` are for tables.")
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
    drop_missing: bool,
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

    def columns_of(grid: Grid) -> list[Column]:
        return [
            Column(name, categories_of(grid.texts(own), literal=index in forced))
            if kinds[index] is Kind.CATEGORIES
            else Column(name)
            for own, (index, name) in enumerate(zip([*used, label], grid.names, strict=True))
        ]

    chosen = grid.columns([*used, label])
    values = read_values(chosen, columns_of(chosen), drop_missing=drop_missing)
    notes += values.notes
    if (remaining := columns_of(values.grid)) != values.columns:
        # Dropped rows took a category with them.
        values = read_values(values.grid, remaining, drop_missing=False)
    *columns, labels = values.columns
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
    )
