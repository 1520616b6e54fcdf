"""How much each input matters to a fit, by shuffling it among the rows."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayesnet_fl.fit.inputs import inputs_of, names_of

if TYPE_CHECKING:
    from bayesnet_fl.fit.base import Fit

# Shuffled rows to predict: for each input, and for all inputs if that leaves each the fewest.
MOST_PAIRS, FEWEST_PAIRS, ALL_PAIRS = 2048, 128, 32_768


def importance(
    fit: "Fit", X: np.ndarray, y: np.ndarray | None, rng: np.random.Generator
) -> pd.DataFrame:
    """Jansen's (1999) estimate of the total Sobol index, or the rise of the squared error.

    X and y, which is (rows, columns), are in the units of the fit's problem.
    """
    if len(X) < 3:
        raise ValueError("`importance` shuffles the rows of `X`, so it needs 3 at least.")
    fit, inputs = fit._thinned, inputs_of(fit)
    pairs = int(np.clip(ALL_PAIRS // len(inputs), FEWEST_PAIRS, MOST_PAIRS))
    rows = rng.permutation(len(X))[:pairs]
    points, count = X[rows].reshape(len(rows), -1), len(rows)
    # Each shuffle turns the rows on by one more place, so that no row keeps its own value.
    turns = np.arange(1, min(pairs // count, count - 1) + 1)[:, None]
    donors, receivers = ((np.arange(count) + way * turns) % count for way in (1, -1))

    means = _label_means(fit, points)
    targets = means if y is None else _as_outputs(fit, y[rows])
    spreads = 2 * np.sum((targets - targets.mean(axis=0)) ** 2, axis=1) * count / (count - 1)
    if not np.ptp(targets, axis=0).any():
        raise ValueError(
            f"The {'predictions' if y is None else 'labels'} are the same in every row, so there "
            "is no variation to share among the inputs. Give rows that differ."
        )
    results = []
    for _, features in inputs:
        shuffled = np.tile(points, (len(turns), 1))
        shuffled[:, features] = points[donors.ravel(), features]
        changed = _label_means(fit, shuffled).reshape(len(turns), *means.shape)
        rises = np.sum((targets - changed) ** 2 - (targets - means) ** 2, axis=2)
        share = rises.mean() / spreads.mean()
        # A row acts on the share by taking a value, by giving its own, and through the variance.
        influence = np.mean(rises + np.take_along_axis(rises, receivers, 1), 0) - share * spreads
        results.append((share, influence.std(ddof=1) / np.sqrt(count) / spreads.mean()))
    table = pd.DataFrame(results, pd.Index(names_of(inputs), name="input"), ["importance", "se"])
    return table.sort_values("importance", ascending=False, kind="stable")


def _label_means(fit: "Fit", points: np.ndarray) -> np.ndarray:
    blocks = fit._predictions(points.reshape(-1, *fit.problem.X.shape[1:]))
    if fit.net.label_model.HAS_NOISE:
        return np.concatenate([own._mixture.moments[0] for own in blocks])
    return np.concatenate([own._moments[0] for own in blocks])


def _as_outputs(fit: "Fit", y: np.ndarray) -> np.ndarray:
    """Labels that a heavy-tailed likelihood takes for wild would swamp the squared error."""
    likelihood = fit.net.label_model
    return np.asarray(
        likelihood.as_regression(y) if likelihood.HAS_NOISE else likelihood.like_outputs(y)
    )
