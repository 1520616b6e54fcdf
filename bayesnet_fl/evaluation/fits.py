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
        if not all(np.array_equal(ours, theirs) for ours, theirs in pairs):
            raise ValueError(
                f"The fits {first!r} and {name!r} were made on different data. Fit them all to the "
                "same `X` and `y`."
            )


def _training_data(fit: Fit) -> list[np.ndarray]:
    """Everything that must coincide: the fitted arrays, and the way back to their units."""
    units = [np.zeros(0)] * 4 if fit.scaling is None else vars(fit.scaling).values()
    return [fit.problem.X, fit.problem.y, *units]
