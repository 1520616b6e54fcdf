"""Groups of rows that a split must keep together. A grouping numbers each row's group from 0."""

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

# Six digits in a text file, or float32, change a number by up to this share.
ROUNDING = 5e-6
# Rounding is also far less than the usual step between a column's values.
SHARE_OF_STEP = 0.01


def numbered(labels: np.ndarray) -> np.ndarray:
    """In the order in which the labels first appear."""
    return pd.factorize(labels, use_na_sentinel=False)[0]


def value_codes(X: np.ndarray) -> np.ndarray:
    """(rows, features): a number for each value, shared by those that differ only by rounding."""
    columns = X.reshape(len(X), -1)
    order = np.argsort(columns, axis=0)
    ranked = np.take_along_axis(columns, order, 0)
    steps, span = np.diff(ranked, axis=0), ranked[-1] - ranked[0]
    usual_step = span / np.maximum(np.count_nonzero(steps, axis=0), 1)
    # Near 0, a number's error is that of the larger ones which it was computed from.
    rounding = np.minimum(ROUNDING * np.abs(ranked[1:]) + 1e-12 * span, SHARE_OF_STEP * usual_step)
    codes = np.zeros(columns.shape, np.int32)
    np.put_along_axis(codes, order[1:], np.cumsum(steps > rounding, axis=0), 0)
    return codes


def equal_rows(codes: np.ndarray) -> np.ndarray:
    return numbered(np.array([row.tobytes() for row in codes], object))


def same_inputs(X: np.ndarray) -> np.ndarray:
    """The grouping of rows that are equal but for rounding."""
    return equal_rows(value_codes(X))


def merged(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Rows belong together if either grouping says so, directly or through other rows."""
    offset, size = first.max() + 1, first.max() + second.max() + 2
    links = coo_array((np.ones(len(first)), (first, offset + second)), (size, size))
    return numbered(connected_components(links, directed=False)[1][first])


def has_repeats(groups: np.ndarray) -> bool:
    return bool(groups.max() + 1 < len(groups))


def shuffled(groups: np.ndarray, seed: int) -> np.ndarray:
    """All rows, with the groups in a random order."""
    # RandomState's stream is frozen, so a seed names the same order on every NumPy.
    places = np.argsort(np.random.RandomState(seed).permutation(groups.max() + 1))
    return np.argsort(places[groups], kind="stable")


def cut(order: np.ndarray, groups: np.ndarray, count: int) -> list[np.ndarray]:
    """The rows in `order`, in at most `count` parts that are as even as whole groups allow."""
    borders = np.flatnonzero(np.diff(groups[order])) + 1
    if len(borders) >= count:
        wanted = np.cumsum([len(part) for part in np.array_split(order, count)])[:-1]
        borders = np.unique([borders[np.abs(borders - end).argmin()] for end in wanted])
    return np.split(order, borders.astype(int))
