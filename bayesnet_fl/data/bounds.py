"""A target that piles up at a bound, as wear does at 0 and a yield at 100%."""

import numpy as np

from bayesnet_fl.data.wild import is_wild, tame_range

# A pile has so many rows at least, and this share of them.
FEWEST_ROWS, LEAST_SHARE = 3, 0.05
# Unless it is at 0, it also has this many times the rows of an average value.
EXCESS = 1.5


def piled_ends(y: np.ndarray) -> np.ndarray | None:
    """Each output's lowest and highest label where they pile up, else infinite: (2, outputs)."""
    columns = y.reshape(len(y), -1)
    ends = np.tile([[-np.inf], [np.inf]], columns.shape[1])
    for place, column in enumerate(columns.T):
        values, counts = np.unique(column[~is_wild(column, tame_range(column))], return_counts=True)
        is_pile = (counts >= max(FEWEST_ROWS, LEAST_SHARE * len(y))) & (len(values) > 1)
        is_pile &= (values == 0) | (counts > EXCESS * counts.mean())
        ends[:, place] = np.where(is_pile[[0, -1]], values[[0, -1]], ends[:, place])
    return ends if np.isfinite(ends).any() else None
