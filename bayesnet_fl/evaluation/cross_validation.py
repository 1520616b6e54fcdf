"""Predicting each training label without it."""

import warnings
from collections.abc import Callable, Mapping

import numpy as np

from bayesnet_fl.fit import ConvergenceWarning, Fit
from bayesnet_fl.fit.held_out import HeldOut
from bayesnet_fl.mcmc.diagnostics import without_reported_warnings


def cross_validate(
    fits: Mapping[str, Fit], method: str, folds: int, seed: int
) -> tuple[str, dict[str, HeldOut]]:
    """The method that was used for all fits, and their results in the units of their `problem`."""
    if method == "loo" or (method == "auto" and all(fit._has_loo for fit in fits.values())):
        results = _for_each(fits, lambda fit: fit._leave_one_out())
        problems = {name: result.problem for name, result in results.items() if result.problem}
        if method == "loo" or not problems:
            for name, problem in problems.items():
                warnings.warn(f"{name!r}: {problem}", ConvergenceWarning, stacklevel=3)
            return "loo", results

    points = len(next(iter(fits.values())).problem.X)
    if points < 2:
        raise ValueError("Cross-validation needs two training points at least. Give a test set.")
    # RandomState's stream is frozen, so a seed names the same folds on every NumPy.
    parts = np.array_split(np.random.RandomState(seed).permutation(points), min(folds, points))
    results = _for_each(fits, lambda fit: _k_fold(fit, parts))
    for name in (name for name, result in results.items() if not result.converged):
        message = f"{name!r} did not converge on every fold, so its scores may be wrong."
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    return "kfold", results


def _for_each(fits: Mapping[str, Fit], score: Callable[[Fit], HeldOut]) -> dict[str, HeldOut]:
    results = {}
    for name, fit in fits.items():
        try:
            results[name] = score(fit)
        except ValueError as error:
            raise ValueError(f"{name!r} cannot be cross-validated. {error}") from error
    return results


def _k_fold(fit: Fit, parts: list[np.ndarray]) -> HeldOut:
    X, y, weights = fit.problem.X, fit.problem.y, fit.problem.sample_weight
    log_density, errors, converged = np.empty(len(y)), np.empty((len(y), fit.problem.outputs)), True
    for rows in parts:
        others = np.delete(np.arange(len(y)), rows)
        theirs, own = (None, None) if weights is None else (weights[others], weights[rows])
        with without_reported_warnings():
            rest = fit._refit(X[others], y[others], theirs, only_at=X[rows])
        prediction = rest.predict(X[rows], sample_weight=own)
        log_density[rows], errors[rows] = (
            prediction.log_density(y[rows]),
            prediction._errors(y[rows]),
        )
        converged &= prediction.converged
    return HeldOut(log_density, errors, converged)
