"""Predicting each training label without it."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayesnet_fl.checks import check_unmasked
from bayesnet_fl.data.bounds import piled_ends
from bayesnet_fl.data.groups import cut, has_repeats, merged, numbered, same_inputs, shuffled
from bayesnet_fl.fit import ConvergenceWarning, Fit
from bayesnet_fl.fit.held_out import HeldOut
from bayesnet_fl.fit.problem import Problem
from bayesnet_fl.fit.standardising import row_weights, scaling_for
from bayesnet_fl.mcmc.diagnostics import without_reported_warnings
from bayesnet_fl.theory.policies import retuned


def cross_validate(
    fits: Mapping[str, Fit], method: str, folds: int, seed: int, labels: ArrayLike | None
) -> tuple[str, dict[str, HeldOut]]:
    """The method that was used for all fits, and their results in the user's units."""
    groups = _groups(next(iter(fits.values())), labels)
    if method == "loo" and has_repeats(groups):
        raise ValueError(
            "Some rows have the same inputs or are in the same group, so a row that is left out "
            'would not be new. Use `method="kfold"`, which keeps them together.'
        )
    has_loo = all(fit._has_loo and not _has_seen_every_row(fit) for fit in fits.values())
    if method == "loo" or (method == "auto" and has_loo and not has_repeats(groups)):
        results = _for_each(fits, _leave_one_out)
        problems = {name: result.problem for name, result in results.items() if result.problem}
        if method == "loo" or not problems:
            for name, problem in problems.items():
                warnings.warn(f"{name!r}: {problem}", ConvergenceWarning, stacklevel=3)
            return "loo", results

    if not groups.any():
        raise ValueError(
            "Cross-validation needs two training points at least, of different inputs and groups. "
            "Give a test set."
        )
    parts = cut(shuffled(groups, seed), groups, folds)
    results = _for_each(fits, lambda fit: _k_fold(fit, parts))
    for name in (name for name, result in results.items() if not result.converged):
        message = f"{name!r} did not converge on every fold, so its scores may be wrong."
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    return "kfold", results


def _groups(fit: Fit, labels: ArrayLike | None) -> np.ndarray:
    groups = same_inputs(fit.view.original_inputs(fit.problem))
    if labels is None:
        return groups
    check_unmasked("groups", labels)
    given = np.asarray(labels, object)
    if given.shape != groups.shape or pd.isna(given).any():
        raise ValueError(
            f"`groups` needs a name or a number for each of the {len(groups):,} training rows, "
            f"with no gaps, but has the shape {given.shape} and {pd.isna(given).sum():,} gaps."
        )
    return merged(groups, numbered(given))


def _for_each(fits: Mapping[str, Fit], score: Callable[[Fit], HeldOut]) -> dict[str, HeldOut]:
    results = {}
    for name, fit in fits.items():
        try:
            results[name] = score(fit)
        except ValueError as error:
            raise ValueError(f"{name!r} cannot be cross-validated. {error}") from error
    return results


def _has_seen_every_row(fit: Fit) -> bool:
    """Whether its variances or its units depend on the very rows that would be left out."""
    return fit.net.origin.tuning is not None or fit.scaling is not None


def _leave_one_out(fit: Fit) -> HeldOut:
    if fit.net.origin.tuning is not None:
        raise ValueError(
            "Its variances were tuned on the rows that would be left out, which flatters it. Use "
            '`method="kfold"`, which tunes them again on each fold.'
        )
    return fit._leave_one_out().restored(fit._units, fit.problem.label_matrix)


def _k_fold(fit: Fit, parts: list[np.ndarray]) -> HeldOut:
    X, y = fit.view.original_inputs(fit.problem), fit._as_labels(fit.problem.label_matrix)
    weights = fit.view.given_weights(fit.problem)
    log_density, errors, converged = np.empty(len(y)), np.empty((len(y), fit.problem.outputs)), True
    for rows in parts:
        others = np.delete(np.arange(len(y)), rows)
        theirs, own = (None, None) if weights is None else (weights[others], weights[rows])
        with without_reported_warnings():
            rest = _made_again(fit, X[others], y[others], theirs, X[rows])
        prediction = rest._prediction(rest._inputs(X[rows]), own)
        log_density[rows] = prediction.log_density(y[rows])
        errors[rows] = prediction._errors(y[rows])
        converged &= prediction.converged
    return HeldOut(log_density, errors, converged)


def _made_again(
    fit: Fit, X: np.ndarray, y: np.ndarray, weights: np.ndarray | None, X_test: np.ndarray
) -> Fit:
    """Standardised, tuned and fitted on these rows alone. It need predict only at `X_test`."""
    likelihood, scaling = fit.net.label_model, fit.scaling
    bounds = None if fit.view.bounds is None else piled_ends(y)
    if scaling is not None:
        scaling = scaling_for(
            likelihood,
            X,
            y,
            weights,
            shared_scale=scaling.x_scale.size > 1 and not np.ptp(scaling.x_scale),
            shared_label_scale=bool(fit.classes),
            log_labels=scaling.log_labels,
        )
        X, y, X_test = (
            scaling.scale_inputs(X),
            scaling.scale_labels(y),
            scaling.scale_inputs(X_test),
        )
        weights, _ = row_weights(likelihood, scaling, X, y, weights)
    net = retuned(Problem(fit.net, X, y, sample_weight=weights))
    # All rows together did without biases, so no part of them is refused for that.
    rest = fit._refit(net.given({"g_bias": net.g_bias}), X, y, weights, only_at=X_test)
    return replace(rest, view=replace(fit.view, scaling=scaling, bounds=bounds))
