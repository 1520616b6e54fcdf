"""Which points to measure next: a batch of high expected improvement, from joint draws.

The bar to beat is each draw's best value at the training inputs, so noise in the labels does not
move it (Letham et al., 2019). The batch grows greedily (Wilson et al., 2018).
"""

from typing import NamedTuple

import numpy as np

from bayesnet_fl.fit.base import Fit

DRAWS = 1024
# The training rows with the best labels stand for all of them.
INCUMBENTS = 128


class Batch(NamedTuple):
    """
    Attributes:
        places: Among the candidates, in the order of their choice.
        p_better: Each one's probability of beating every training row, noise aside.
    """

    places: np.ndarray
    p_better: np.ndarray


def best_batch(fit: Fit, X: np.ndarray, count: int, *, maximize: bool, seed: int = 0) -> Batch:
    """At most `count` of the rows `X`, no two alike. X is in the user's units.

    A logarithmic target improves by ratios, and a count by its log rate.
    """
    inputs, sign = fit._inputs(X), 1 if maximize else -1
    distinct = np.sort(np.unique(inputs, axis=0, return_index=True)[1])
    best = np.argsort(-sign * fit.problem.label_matrix[:, 0], kind="stable")[:INCUMBENTS]
    points = np.concatenate([fit.problem.X[best], inputs[distinct]])
    # A candidate that is a training row must tie with it, whatever the rounding.
    points, back = np.unique(points, axis=0, return_inverse=True)
    draws = sign * fit._draw(points, DRAWS, np.random.default_rng(seed))[:, back.ravel(), 0]
    bar, draws = draws[:, : len(best)].max(axis=1), draws[:, len(best) :]
    chosen = greedy_batch(draws, bar, min(count, len(distinct)))
    return Batch(distinct[chosen], np.mean(draws[:, chosen] > bar[:, None], axis=0))


def greedy_batch(draws: np.ndarray, bar: np.ndarray, count: int) -> np.ndarray:
    """Columns of (draws, candidates), each adding most to the mean of the best so far.

    Where none adds anything in any draw, the best on average comes next, and becomes the bar.
    """
    means, is_free = draws.mean(axis=0), np.ones(draws.shape[1], bool)
    chosen, hopeful = np.empty(count, int), np.flatnonzero(is_free)
    for turn in range(count):
        gains = np.maximum(draws[:, hopeful] - bar[:, None], 0).mean(axis=0)
        if gains.any():
            chosen[turn] = hopeful[gains.argmax()]
            # The bar only rises, so a gain of 0 stays 0.
            bar, hopeful = np.maximum(bar, draws[:, chosen[turn]]), hopeful[gains > 0]
        else:
            chosen[turn] = np.where(is_free, means, -np.inf).argmax()
            bar, hopeful = draws[:, chosen[turn]], np.flatnonzero(is_free)
        is_free[chosen[turn]] = False
    return chosen
