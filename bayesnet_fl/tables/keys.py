"""Columns that tell which rows belong together, and in which order the rows came."""

import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesnet_fl.tables.grid import Grid
from bayesnet_fl.tables.kinds import ID_NAME, Kind
from bayesnet_fl.tables.labels import categories_of, codes_of
from bayesnet_fl.tables.times import has_years, time_order

# With fewer values, an identifier is a category that new rows will have too.
FEWEST_GROUPS = 5
# At least this share of the rows must repeat an identifier.
LEAST_REPEATS = 0.1
# In a column that is not named as one, no value and no gap may fill more than this share.
LARGEST_SHARE = 0.2
_NUMBER_WORD = r"[\W_]*(no|nr|num(ber)?|code|name)\W*"
_GROUP_WORD = "batch|lot|heat|melt|cast|coil|wafer|run|sample|specimen|subject|patient|group"
_GROUP_NAME = re.compile(rf"({_GROUP_WORD})({_NUMBER_WORD})?", re.I)
# Of text only, since a Reynolds no. is measured.
_NUMBERED_NAME = re.compile(r".*[\W_](no|nr)\.?", re.I)
# `heat` and `run` may be measured, but these are not.
_SURE_NAME = re.compile(rf"batch|lot|({_GROUP_WORD}){_NUMBER_WORD}", re.I)


class KeyRequest(NamedTuple):
    """The columns that a user has named. Those that are None are looked for."""

    group: str | None = None
    time: str | None = None


class Keys(NamedTuple):
    """By column name: each row's group, numbered from 0; and each row's time, NaN if unknown."""

    groups: Mapping[str, np.ndarray] = {}
    times: Mapping[str, np.ndarray] = {}


def group_columns(grid: Grid, kinds: Mapping[int, Kind], request: KeyRequest) -> list[int]:
    """The one that is asked for, or else the identifiers among `kinds` that repeat."""
    if request.group is not None:
        return [grid.find("--group", request.group)]
    return [column for column, kind in kinds.items() if _names_groups(grid, column, kind)]


def read_keys(
    grid: Grid, kinds: Mapping[int, Kind], groups: list[int], request: KeyRequest
) -> tuple[Keys, list[str]]:
    """Of the rows that were kept, with notes. A column that was asked for must be whole."""
    found, notes = {grid.names[own]: _group_codes(grid, own) for own in groups}, []
    times: dict[str, np.ndarray] = {}
    if request.group is not None:
        _check_whole(grid, groups[0], found[grid.names[groups[0]]], "--group needs a group")
    if request.time is not None:
        column = grid.find("--time", request.time)
        times[grid.names[column]] = time_order(grid, column)
        _check_whole(grid, column, times[grid.names[column]], "--time needs a date or a number")
    elif dates := [column for column, kind in kinds.items() if kind is Kind.DATES]:
        column = max(dates, key=lambda own: (has_years(grid, own), len(set(grid.texts(own)))))
        try:
            times[grid.names[column]] = time_order(grid, column)
        except ValueError as error:
            notes.append(f"Later rows cannot be scored, because {error}")
            # Whatever their order, the rows of one day belong together.
            if has_years(grid, column) and _repeats(codes := _group_codes(grid, column)):
                found[grid.names[column]] = codes
    return Keys({name: _with_lone_gaps(codes) for name, codes in found.items()}, times), notes


def _names_groups(grid: Grid, column: int, kind: Kind) -> bool:
    name, numbers = grid.names[column], grid.source.plain[0][grid.places[:, column]]
    is_id, is_named = ID_NAME.fullmatch(name), _GROUP_NAME.fullmatch(name)
    if kind is Kind.NUMBERS:
        is_sure = (is_id and name.lower().endswith("id")) or _SURE_NAME.fullmatch(name)
        if not (is_sure or is_named):
            return False
        values = np.unique(numbers[np.isfinite(numbers)])
        is_numbering = values.size > 1 and np.median(np.diff(values)) == 1
        is_label = (is_sure or is_numbering) and not np.any(values % 1)
    elif kind in (Kind.IDENTIFIERS, Kind.MANY_CATEGORIES):
        largest = np.bincount(pd.factorize(grid.texts(column))[0]).max()
        is_label = is_id or is_named or largest <= LARGEST_SHARE * len(numbers)
    else:
        is_label = kind is Kind.CATEGORIES and (is_id or is_named or _NUMBERED_NAME.fullmatch(name))
    return bool(is_label) and _repeats(_group_codes(grid, column))


def _repeats(codes: np.ndarray) -> bool:
    sizes = np.bincount(_with_lone_gaps(codes))
    return len(sizes) >= FEWEST_GROUPS and sizes[sizes > 1].sum() >= LEAST_REPEATS * len(codes)


def _group_codes(grid: Grid, column: int) -> np.ndarray:
    cells, texts = pd.factorize(grid.texts(column))
    return codes_of(texts, categories_of(np.asarray(texts)))[cells]


def _with_lone_gaps(codes: np.ndarray) -> np.ndarray:
    return pd.factorize(np.where(np.isnan(codes), -1 - np.arange(len(codes)), codes))[0]


def _check_whole(grid: Grid, column: int, values: np.ndarray, need: str) -> None:
    if (rows := np.flatnonzero(np.isnan(values))).size:
        raise ValueError(f"{grid.quote(rows[0], column)}, but {need} in every row. Fill it in.")
