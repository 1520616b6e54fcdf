"""Finding batches that no column names: rows that share the values of most inputs."""

import numpy as np

from bayesnet_fl.data.groups import equal_rows

# Rows whose closest match is sought, among at most so many cells.
PROBES, MOST_CELLS = 100, 10**6
# Rows must meet this many times as often as they would if the inputs were independent, as in a
# factorial design. An input that adds less than the second factor to that varies within a batch.
BEYOND_CHANCE, LEAST_FACTOR = 3.0, 1.4
# Batches matter if this share of the rows has a mate with other inputs.
LEAST_SHARE = 0.25


def shared_inputs(codes: np.ndarray) -> np.ndarray:
    """The columns of `codes`, (rows, inputs), that a batch holds constant: most, or none."""
    codes = codes[np.unique(equal_rows(codes), return_index=True)[1]]
    varying = np.flatnonzero(np.ptp(codes, axis=0))
    if len(varying) < 3:
        return varying[:0]
    codes = codes[:, varying]
    surprises = np.array([-np.log(_chance_to_meet(column)) for column in codes.T])

    def log_excess(columns: np.ndarray) -> float:
        return np.log(_chance_to_meet(equal_rows(codes[:, columns]))) + surprises[columns].sum()

    shared = _usually_shared(codes, surprises)
    if 2 * len(shared) <= len(varying) or log_excess(shared) < np.log(BEYOND_CHANCE):
        return varying[:0]
    # The search takes as many passes as there are inputs, so it tries only the least telling.
    for column in shared[np.argsort(surprises[shared])][:20]:
        fewer = shared[shared != column]
        is_most = 2 * len(fewer) > len(varying)
        if is_most and log_excess(shared) - log_excess(fewer) < np.log(LEAST_FACTOR):
            shared = fewer
    batches = equal_rows(codes[:, shared])
    is_common = np.mean(np.bincount(batches)[batches] > 1) >= LEAST_SHARE
    return varying[shared] if is_common else varying[:0]


def _chance_to_meet(groups: np.ndarray) -> float:
    """That two different rows are in one group. It is never quite 0."""
    sizes = np.bincount(groups)
    return max(np.sum(sizes * (sizes - 1)), 1) / (len(groups) * (len(groups) - 1))


def _usually_shared(codes: np.ndarray, surprises: np.ndarray) -> np.ndarray:
    """The columns in which a row nearly always agrees with its most surprising match."""
    order = np.random.RandomState(0).permutation(len(codes))
    others, matches = order[: max(MOST_CELLS // codes.shape[1], PROBES)], []
    pool = codes[others]
    for place, row in enumerate(pool[:PROBES]):
        agrees = pool == row
        scores = agrees @ surprises
        scores[place] = -np.inf
        matches.append(agrees[scores.argmax()])
    close = [match for match in matches if 2 * match.sum() > len(match)]
    return np.flatnonzero(np.mean(close, axis=0) >= 0.8) if close else np.zeros(0, int)
