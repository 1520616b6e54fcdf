"""Checking that fits can be set side by side."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bayesnet_fl.fit import Fit


def check_comparable(fits: Any) -> None:
    if not isinstance(fits, Mapping):
        raise TypeError(
            f'`fits` must map names to fits, as in {{"nngp": fit}}, not be a {type(fits).__name__}.'
        )
    if not fits:
        raise ValueError("`fits` is empty. Give at least one fit.")
    first = next(iter(fits))
    for name, fit in fits.items():
        if not isinstance(fit, Fit):
            raise TypeError(f"`fits[{name!r}]` must be a fit, not {type(fit).__name__}.")
        pairs = zip(_training_data(fit), _training_data(fits[first]), strict=True)
        if not all(_is_same(ours, theirs, fit.scaling is None) for ours, theirs in pairs):
            raise ValueError(
                f"The fits {first!r} and {name!r} were made on different data. Fit them all to the "
                "same `X` and `y`."
            )


def check_same_measure(fits: Mapping[str, Fit]) -> None:
    by_kind = {fit.net.label_model.is_discrete: name for name, fit in fits.items()}
    if len(by_kind) > 1:
        raise ValueError(
            f"{by_kind[True]!r} gives the labels a probability, and {by_kind[False]!r} a density, "
            "which changes with their units. The two cannot be ranked: compare each kind on its "
            "own, or score both by their `class_probabilities()` or `crps(y)`."
        )


def check_same_outputs(fits: Mapping[str, Fit]) -> None:
    """Under any additive noise f is the labels' centre. Others give it a sense of their own."""
    models = {name: fit.net.label_model for name, fit in fits.items()}
    by_sense = {None if own.HAS_NOISE else type(own): name for name, own in models.items()}
    if len(by_sense) > 1:
        ours, theirs, *_ = by_sense.values()
        raise ValueError(
            f"{ours!r} has the {models[ours].title} likelihood and {theirs!r} the "
            f"{models[theirs].title} one, so their outputs mean different things. Give fits of "
            "one likelihood, or compare their `label_mean` yourself."
        )


def _is_same(ours: np.ndarray, theirs: np.ndarray, exactly: bool) -> bool:
    """Each likelihood standardises in its own way, so restored labels differ by rounding."""
    if exactly or ours.shape != theirs.shape:
        return np.array_equal(ours, theirs)
    return np.allclose(ours, theirs, rtol=0, atol=1e-12 * np.abs(ours).max(initial=0))


def _training_data(fit: Fit) -> list[np.ndarray]:
    """Everything that must coincide: the fitted inputs, their units, and the user's labels."""
    units = [np.zeros(0)] * 2 if fit.scaling is None else [fit.scaling.x_mean, fit.scaling.x_scale]
    return [fit.problem.X, fit._as_labels(fit.problem.label_matrix), *units]
