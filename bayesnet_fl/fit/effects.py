"""How a fit's output depends on one input, on average over the others (Friedman, 2001)."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from bayesnet_fl.fit.base import Fit
from bayesnet_fl.fit.inputs import Input, inputs_of, names_of
from bayesnet_fl.gaussian.mixture import Mixture
from bayesnet_fl.names import listed

GRID, MOST_ROWS, DRAWS, BAND = 25, 200, 192, 0.9


class Effect(NamedTuple):
    """The partial dependence, in the target's units, with a 90% band.

    The arrays are (values,), or (values, outputs). Counts give rates, and classes probabilities. A
    logarithmic target is averaged in its logarithm, which gives a geometric mean.

    Attributes:
        values: Numbers over the input's training range, or the names of its categories.
    """

    values: np.ndarray
    mean: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    name: str
    is_categorical: bool


def effect(fit: Fit, X: ArrayLike, name: str, *, seed: int = 0) -> Effect:
    """Set the input `name` to each value in turn, in a random sample of the rows `X`."""
    inputs, rng = inputs_of(fit), np.random.default_rng(seed)
    if name not in (names := names_of(inputs)):
        raise ValueError(f"The fit has no input {name!r}. It has {listed(names)}.")
    own, given = inputs[names.index(name)], fit._inputs(X)
    values, settings = _grid(fit, own)
    most = int(np.clip(fit.MOST_JOINT_ROWS // len(values), 1, MOST_ROWS))
    rows = given[rng.permutation(len(given))[:most]]
    points = np.tile(rows.reshape(len(rows), -1), (len(values), 1, 1))
    points[:, :, own.features] = settings[:, None]
    draws = fit._draw(points.reshape(-1, *given.shape[1:]), DRAWS, rng)
    if not (likelihood := fit.net.label_model).HAS_NOISE:
        outputs = Mixture(draws, np.zeros_like(draws), np.full(DRAWS, 1 / DRAWS))
        draws = likelihood.predictive(outputs).component_means()
    curves = draws.reshape(DRAWS, len(values), len(rows), -1).mean(axis=2)
    band = np.quantile(curves, [(1 - BAND) / 2, (1 + BAND) / 2], axis=0)
    mean, lower, upper = map(fit._as_labels, (curves.mean(axis=0), *band))
    return Effect(values, mean, lower, upper, name, bool(own.column.categories))


def _grid(fit: Fit, own: Input) -> tuple[np.ndarray, np.ndarray]:
    """The input's values, and its features at each in the units of the fit's problem."""
    (column, features), count = own, len(fit.problem.X)
    fitted = original = fit.problem.X
    if fit.scaling is not None:
        fitted = fit.scaling.tamed(fitted)
        original = fit.scaling.restore_inputs(fitted)
    fitted, original = (X.reshape(count, -1)[:, features] for X in (fitted, original))
    if column.categories:
        seen, examples = np.unique(original.argmax(axis=1), return_index=True)
        return np.array(column.categories)[seen], fitted[examples]
    # A value that was filled in was not measured, and may lie outside the range of the others.
    rows = np.flatnonzero(original[:, 1] < 0.5) if column.indicator else np.arange(count)
    rows = rows if rows.size else np.arange(count)
    distinct = rows[np.unique(original[rows, 0], return_index=True)[1]]
    if len(distinct) <= 2:
        return original[distinct, 0], fitted[distinct]
    low, high = distinct[[0, -1]]
    values = np.linspace(original[low, 0], original[high, 0], GRID)
    return values, np.linspace(fitted[low], fitted[high], GRID)
