"""Columns that tell which rows belong together, and in which order the rows came."""

import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesnet_fl.tables.grid import Grid
from bayesnet_fl.tables.kinds import ID_NAME, Kind
from bayesnet_fl.tables.labels import categories_of, codes_of
from bayesnet_fl.tables.spellings import DATE

# With fewer values, an identifier is a category that new rows will have too.
FEWEST_GROUPS = 5
# At least this share of the rows must repeat an identifier.
LEAST_REPEATS = 0.1
_GROUP_NAME = re.compile(
    r"(batch|lot|heat|melt|cast|run|sample|specimen|subject|patient|participant|group)"
    r"[\W_]*(no|nr|num(ber)?|code|name)?\W*",
    re.I,
)
_DAY_AND_MONTH = re.compile(r"(?<![\d/.-])(\d\d?)([-/.])(\d\d?)\2\d\d")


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
        times[grid.names[column]] = _times(grid, column)
        _check_whole(grid, column, times[grid.names[column]], "--time needs a date or a number")
    elif dates := [column for column, kind in kinds.items() if kind is Kind.DATES]:
        try:
            times[grid.names[dates[0]]] = _times(grid, dates[0])
        except ValueError as error:
            # Whatever their order, the rows of one date belong together.
            found[grid.names[dates[0]]] = _group_codes(grid, dates[0])
            notes.append(f"Later rows cannot be scored, because {error}")
    return Keys({name: _with_lone_gaps(codes) for name, codes in found.items()}, times), notes


def _names_groups(grid: Grid, column: int, kind: Kind) -> bool:
    name, numbers = grid.names[column], grid.source.plain[0][grid.places[:, column]]
    is_id = bool(ID_NAME.fullmatch(name))
    if kind is Kind.NUMBERS:
        # `heat` and `index` may also be measured, so their values must number the groups.
        values = np.unique(numbers[np.isfinite(numbers)])
        is_numbering = values.size and np.median(np.diff(values, append=values[-1] + 1)) == 1
        is_sure = is_id and name.lower().endswith("id")
        is_label = is_sure or (is_numbering and bool(_GROUP_NAME.fullmatch(name)))
        is_label = is_label and not np.any(values % 1)
    else:
        is_named = kind is Kind.CATEGORIES and (is_id or _GROUP_NAME.fullmatch(name))
        is_label = is_named or kind is Kind.MANY_CATEGORIES or (is_id and kind is Kind.IDENTIFIERS)
    if not is_label:
        return False
    sizes = np.bincount(_with_lone_gaps(_group_codes(grid, column)))
    return len(sizes) >= FEWEST_GROUPS and sizes[sizes > 1].sum() >= LEAST_REPEATS * sizes.sum()


def _group_codes(grid: Grid, column: int) -> np.ndarray:
    cells, texts = pd.factorize(grid.texts(column))
    return codes_of(texts, categories_of(np.asarray(texts)))[cells]


def _with_lone_gaps(codes: np.ndarray) -> np.ndarray:
    return pd.factorize(np.where(np.isnan(codes), -1 - np.arange(len(codes)), codes))[0]


def _check_whole(grid: Grid, column: int, values: np.ndarray, need: str) -> None:
    if (rows := np.flatnonzero(np.isnan(values))).size:
        raise ValueError(f"{grid.quote(rows[0], column)}, but {need} in every row. Fill it in.")


def _times(grid: Grid, column: int) -> np.ndarray:
    cells, texts = pd.factorize(grid.texts(column))
    dates = pd.Series(texts).where([bool(DATE.fullmatch(text)) for text in texts])
    if dates.isna().all():
        return pd.to_numeric(pd.Series(texts).str.replace(",", "."), "coerce").to_numpy(float)[
            cells
        ]
    readings = [_ranks(dates, day_first)[cells] for day_first in _day_orders(dates.dropna())]
    if len(readings) > 1 and not np.array_equal(readings[0], readings[1], equal_nan=True):
        # Only one reading may put the file's rows in order, forwards or backwards.
        steps = [np.diff(own[np.isfinite(own)]) for own in readings]
        are_sorted = [(own >= 0).all() or (own <= 0).all() for own in steps]
        if sum(are_sorted) != 1:
            raise ValueError(
                f"the dates in {grid.names[column]!r}, such as {dates.dropna().iloc[0]!r}, may "
                "start with the day or with the month. Write them as 2024-01-31."
            )
        return readings[are_sorted.index(True)]
    return readings[0]


def _day_orders(dates: pd.Series) -> list[bool]:
    """The values of `dayfirst` that suit them all."""
    parts = dates.str.extract(_DAY_AND_MONTH).dropna()
    first, second = (parts[place].astype(int).max() for place in (0, 2))
    if parts.empty or second > 12:
        return [False]
    return [True] if first > 12 or (parts[1] == ".").all() else [False, True]


def _ranks(dates: pd.Series, day_first: bool) -> np.ndarray:
    times = pd.to_datetime(dates, errors="coerce", dayfirst=day_first, utc=True, format="mixed")
    return times.rank(method="dense").to_numpy(float)
