"""Wild cells: a slipped decimal point, or a logger's −9999 for "no reading"."""

import numpy as np

# Wild values lie this many times the range of the others beyond them.
GAP = 3.0
# The range of fewer distinct values than this says little, so the gap must be wider.
DISTINCT = 10
# There are two at most, or this share of the rows. More would be a regime of their own, unless
# they are a code that repeats.
ROWS, SHARE, SHARE_OF_CODES = 2, 0.005, 0.05


def tame_range(values: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """For each column of (rows, …), the lowest and highest value that is not wild: (2, …).

    An end that has no wild value beyond it is infinite. A row counts as much as its weight.
    """
    columns = values.reshape(len(values), -1)
    ends = np.tile([[-np.inf], [np.inf]], columns.shape[1])
    places = _possibly_wild(columns) if weights is None else range(columns.shape[1])
    shares = np.ones(len(values)) if weights is None else weights
    for place in places:
        ends[:, place] = _ends(columns[:, place], shares)
    return ends.reshape(2, *values.shape[1:])


def is_wild(values: np.ndarray, ends: np.ndarray) -> np.ndarray:
    return (values < ends[0]) | (values > ends[1])


def _possibly_wild(columns: np.ndarray) -> list[int]:
    """Most columns fail a quick test: their whole range is not much more than their middle's."""
    most = min(max(int(SHARE_OF_CODES * len(columns)), ROWS), (len(columns) - 1) // 2)
    low, inner_low, inner_high, high = np.sort(columns, axis=0)[[0, most, -most - 1, -1]]
    return np.flatnonzero((high - low) / GAP > inner_high - inner_low).tolist()


def _ends(values: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """Go outwards from the median, and stop at the first gap that leaves few rows beyond it."""
    median = np.quantile(values, 0.5, weights=weights, method="inverted_cdf")
    order = np.argsort(np.abs(values - median), kind="stable")
    ranked, inside = values[order], np.cumsum(weights[order])
    low, high = np.minimum.accumulate(ranked)[:-1], np.maximum.accumulate(ranked)[:-1]
    gaps, spans = np.maximum(low - ranked[1:], ranked[1:] - high), high - low
    beyond, rows_beyond = inside[-1] - inside[:-1], np.arange(len(values) - 1, 0, -1)
    are_few = (beyond <= SHARE_OF_CODES * inside[-1]) | (rows_beyond <= ROWS)
    # In a column that is mostly one value, the few others are all that it has to tell.
    varied = np.cumsum(weights[order] * (ranked != median))[:-1]
    for last in np.flatnonzero(are_few & (varied >= GAP * beyond) & (gaps / GAP > spans)):
        distinct, rest = len(np.unique(ranked[: last + 1])), ranked[last + 1 :]
        is_regime = beyond[last] > max(ROWS, SHARE * inside[-1]) and len(np.unique(rest)) > ROWS
        if not is_regime and gaps[last] / GAP > spans[last] * DISTINCT / distinct:
            return (
                low[last] if rest.min() < low[last] else -np.inf,
                high[last] if rest.max() > high[last] else np.inf,
            )
    return -np.inf, np.inf
