"""The order in time of a column's cells."""

import re

import numpy as np
import pandas as pd

from bayesnet_fl.tables.columns import Column
from bayesnet_fl.tables.grid import Grid
from bayesnet_fl.tables.kinds import COMPACT_DATE
from bayesnet_fl.tables.spellings import DATE
from bayesnet_fl.tables.values import ColumnReader

_THREE_NUMBERS = re.compile(r"(?<![\d/.-])(\d\d?)([-/.])(\d\d?)\2(\d{2,4})")
_YEAR = re.compile(r"\d{4}|\d\d?\W\w+\W\d\d|^[a-z]{3,}\W\d\d$", re.I)
_CLOCK = re.compile(r"\d\d?:\d\d.*")
# Taking the day for the year spreads a few months over decades.
TOO_LONG = 3


def has_years(grid: Grid, column: int) -> bool:
    """Clock times have none, and neither has 01-Oct."""
    return any(_YEAR.search(_CLOCK.sub("", text).strip()) for text in grid.texts(column)[:100])


def time_order(grid: Grid, column: int) -> np.ndarray:
    """Numbers that rise with the time, and NaN for a cell that tells none."""
    cells, texts = pd.factorize(grid.texts(column))
    dates = pd.Series(texts).where(
        [bool(DATE.fullmatch(t) or COMPACT_DATE.fullmatch(t)) for t in texts]
    )
    if 2 * dates.count() < len(dates) - 1 or dates.isna().all():
        reader = ColumnReader([Column(grid.names[column])], training=True)
        return reader.read(grid.columns([column])).numbers[:, 0]
    readings = _readings(dates)
    orders = np.unique(
        [own.rank(method="dense").fillna(0).to_numpy()[cells] for own in readings], axis=0
    )
    if len(orders) > 1 or not has_years(grid, column):
        # Only the rows' own order, forwards or backwards, can then show that a reading is right.
        steps = [np.diff(own[own > 0]) for own in orders]
        orders = orders[[(own >= 0).all() or (own <= 0).all() for own in steps]]
    if len(orders) != 1:
        raise ValueError(
            f"the order of {grid.names[column]!r} is unclear: a cell such as "
            f"{dates.dropna().iloc[0]!r} can be read in several ways. Write it as 2024-01-31 14:00."
        )
    return np.where(orders[0] > 0, orders[0], np.nan)


def _readings(dates: pd.Series) -> list[pd.Series]:
    """One for each order of day, month and year that suits all the dates."""

    def parsed(dates: pd.Series, **order: bool) -> pd.Series:
        return pd.to_datetime(dates, errors="coerce", utc=True, format="mixed", **order)

    if (parts := dates.str.extract(_THREE_NUMBERS).dropna()).empty:
        return [parsed(dates)]
    first, second, third = (max(map(int, parts[place])) for place in (0, 2, 3))
    is_dotted = set(parts[1]) == {"."}
    orders = [{"dayfirst": True}] * (first <= 31 and second <= 12)
    orders += [{}] * (first <= 12 and not (is_dotted and second <= 12))
    orders += [{"yearfirst": True}] * (third <= 31 and second <= 12 and not is_dotted)
    others = parsed(dates.drop(parts.index))
    found = [
        pd.concat([parsed(dates[parts.index], **own), others]).sort_index()
        for own in orders or [{}]
    ]
    spans = [own.max() - own.min() for own in found]
    return [
        own
        for own, span in zip(found, spans, strict=True)
        if third > 31 or span <= TOO_LONG * min(spans)
    ]
