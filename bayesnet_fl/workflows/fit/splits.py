"""The ways to hold rows out: at random, and as the table's groups or its order in time suggest."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesnet_fl.data import Data
from bayesnet_fl.data.batches import shared_inputs
from bayesnet_fl.data.classes import class_indices
from bayesnet_fl.data.groups import cut, equal_rows, merged, numbered, shuffled, value_codes
from bayesnet_fl.names import listed
from bayesnet_fl.tables.keys import FEWEST_GROUPS, KeyRequest, Keys

# A fold is a fifth of the rows at most. There are as many as it takes to score enough rows.
FOLDS, LARGEST_FOLD, ENOUGH_ROWS = 5, 2000, 400
# Groups that were found, and not named, are of no use if one holds this share of the rows.
LARGEST_GROUP = 0.4
# So that both ways share one compiled sampler, they may give up this share of their training rows.
SPARE_ROWS = 0.05

# Rows to train on, and rows to score.
Folds = list[tuple[np.ndarray, np.ndarray]]


class Split(NamedTuple):
    """
    Attributes:
        kind: "random", "groups", "time" or "test".
        rows: What it scores, in words that follow their number.
        clusters: The grouping of the table's rows whose errors may go together.
        is_certain: Whether the model will be used in this way, whatever the scores show.
    """

    kind: str
    rows: str
    folds: Folds
    clusters: np.ndarray
    is_certain: bool = False


def splits(data: Data, keys: Keys, wanted: KeyRequest, seed: int) -> tuple[Split, Split | None]:
    """The random one, and any other. Rows with the same inputs are on one side of both."""
    codes = value_codes(data.X)
    repeats = equal_rows(codes)
    if not repeats.any():
        raise ValueError("Every row has the same inputs, so there is nothing to predict from.")
    classes = class_indices(data.y) if data.classes else None
    random = Split("random", "rows that it had not seen", folds(repeats, seed, classes), repeats)
    by_groups = _by_named_groups(keys, wanted, repeats, seed)
    by_time = _by_time(keys, wanted, by_groups or random, seed)
    if wanted.time is not None or (by_time and wanted.group is None):
        return random, by_time
    if not (other := by_groups or _by_shared_inputs(data, codes, seed)):
        return random, None
    sizes = [len(own.folds[0][0]) for own in (random, other)]
    if min(sizes) < (1 - SPARE_ROWS) * max(sizes):
        return random, other
    first, second = (
        own._replace(folds=[(seen[: min(sizes)], unseen) for seen, unseen in own.folds])
        for own in (random, other)
    )
    return first, second


def folds(groups: np.ndarray, seed: int, classes: np.ndarray | None = None) -> Folds:
    """All training sets have one size, so they compile once. They share any `classes` evenly."""
    order = shuffled(groups, seed)
    if classes is not None:
        # A fold with too many of a rare class would be scored by a fit that has seen too few.
        by_class = pd.Series(order).groupby(classes[order])
        places = (by_class.cumcount() + 0.5) / by_class.transform("size")
        first = places.groupby(groups[order]).transform("first")
        order = order[np.lexsort([numbered(groups[order]), first])]
    parts = cut(order, groups, max(FOLDS, math.ceil(len(order) / LARGEST_FOLD)))
    parts = parts[: np.searchsorted(np.cumsum([len(own) for own in parts]), ENOUGH_ROWS) + 1]
    size = len(order) - max(map(len, parts))
    if size < 2:
        raise ValueError(
            "Nearly all rows have the same inputs or are in one group, which leaves too few to "
            "train on while those are scored. Add other rows."
        )
    return [(order[~np.isin(order, own)][:size], own) for own in parts]


def _are_usable(groups: np.ndarray) -> bool:
    sizes = np.bincount(groups)
    return len(sizes) >= FEWEST_GROUPS and sizes.max() <= LARGEST_GROUP * len(groups)


def _by_named_groups(
    keys: Keys, wanted: KeyRequest, repeats: np.ndarray, seed: int
) -> Split | None:
    """Of several identifiers, the finest come first, for as long as enough groups remain."""
    groups = repeats
    names: list[str] = []
    for name in sorted(keys.groups, key=lambda name: -keys.groups[name].max()):
        joined = merged(groups, keys.groups[name])
        if wanted.group is not None and not joined.any():
            raise ValueError(
                f"--group {name!r} leaves one group: it has one value, or its groups repeat each "
                "other's inputs. Choose another column, or leave --group out."
            )
        if wanted.group is not None or _are_usable(joined):
            groups, names = joined, [*names, name]
    if not names:
        return None
    rows = f"rows with a new {' and '.join(map(repr, names))}"
    return Split("groups", rows, folds(groups, seed), groups, is_certain=True)


def _by_shared_inputs(data: Data, codes: np.ndarray, seed: int) -> Split | None:
    if not data.columns or data.X.ndim > 2:
        return None
    ends = np.cumsum([len(column.feature_names) for column in data.columns])[:-1]
    by_input = np.column_stack(
        [equal_rows(own) if own.shape[1] > 1 else own for own in np.split(codes, ends, axis=1)]
    )
    shared = shared_inputs(by_input)
    if not (shared.size and _are_usable(groups := equal_rows(by_input[:, shared]))):
        return None
    names = listed([repr(data.columns[place].name) for place in shared], 5)
    return Split(
        "groups", f"rows of new batches (a batch shares {names})", folds(groups, seed), groups
    )


def _by_time(keys: Keys, wanted: KeyRequest, within: Split, seed: int) -> Split | None:
    """The first half of the rows predicts the second. `within` has the groups to keep whole.

    Errors grow with the time since the last training row. A saved fit may serve for long, so the
    split looks as far ahead as it looks back.
    """
    if not keys.times:
        return None
    ((name, times),), groups = keys.times.items(), within.clusters
    order, moments = np.argsort(times, kind="stable")[: np.isfinite(times).sum()], numbered(times)
    earlier, later, *_ = *cut(order, moments, 2), order[:0]
    seen = earlier[~np.isin(groups[earlier], groups[later])]
    is_usable = len(seen) >= 2 and len(later) > 0
    if wanted.time is None:
        has_order = len(set(moments[order])) >= FEWEST_GROUPS
        if not (is_usable and has_order and 2 * len(seen) >= len(earlier)):
            return None
    elif not is_usable:
        raise ValueError(
            f"--time {name!r} leaves too few earlier rows to train on: it has hardly any values, "
            "or later rows repeat their inputs or groups. Leave out --time or --group."
        )
    unseen = np.random.RandomState(seed).permutation(later)[:LARGEST_FOLD]
    # Neighbours in time err alike, so stretches of them count as one.
    stretches = np.arange(len(times))
    for number, stretch in enumerate(cut(order, moments, math.isqrt(4 * len(order)))):
        stretches[stretch] = -1 - number
    rows = f"later rows (by {name!r})" + " of new groups" * (within.kind == "groups")
    is_certain = wanted.time is not None or within.is_certain
    return Split("time", rows, [(seen, unseen)], numbered(stretches), is_certain)
