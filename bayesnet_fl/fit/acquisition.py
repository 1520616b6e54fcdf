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
        is_repeat: Whether a training row has its inputs. Such candidates come last.
    """

    places: np.ndarray
    p_better: np.ndarray
    is_repeat: np.ndarray


def best_batch(fit: Fit, X: np.ndarray, count: int, *, maximize: bool, seed: int = 0) -> Batch:
    """At most `count` of the rows `X`, no two alike. X is in the user's units.

    A logarithmic target improves by ratios, and a count by its log rate.
    """
    inputs, training, sign = fit._inputs(X), fit.problem.X, 1 if maximize else -1
    kinds = np.unique(np.concatenate([training, inputs]), axis=0, return_inverse=True)[1].ravel()
    distinct = np.sort(np.unique(kinds[len(training) :], return_index=True)[1])
    is_repeat = np.isin(kinds[len(training) :][distinct], kinds[: len(training)])

    best = np.argsort(-sign * fit.problem.label_matrix[:, 0], kind="stable")[:INCUMBENTS]
    points = np.concatenate([training[best], inputs[distinct]])
    draws = sign * fit._draw(points, DRAWS, np.random.default_rng(seed))[..., 0]
    bar, draws = draws[:, : len(best)].max(axis=1), draws[:, len(best) :]

    new, repeats = np.flatnonzero(~is_repeat), np.flatnonzero(is_repeat)
    new = new[greedy_batch(draws[:, new], bar, min(count, len(new)))]
    chosen = np.concatenate([new, repeats[np.argsort(-draws.mean(axis=0)[repeats])]])[:count]
    p_better = np.mean(draws[:, chosen] > bar[:, None], axis=0) * ~is_repeat[chosen]
    return Batch(distinct[chosen], p_better, is_repeat[chosen])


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
