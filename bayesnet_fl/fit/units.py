"""Between the labels that a fit computes with, and those of its user."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from bayesnet_fl.checks import as_labels
from bayesnet_fl.data.scaling import logarithms


@dataclass(frozen=True, eq=False)
class LabelUnits:
    """A user's label, or else its logarithm, is shift + scale·label. Both have a label's shape.

    The methods take arrays whose last axis runs over the labels' columns.
    """

    shift: np.ndarray
    scale: np.ndarray
    is_logarithmic: bool = False
    names: tuple[str, ...] = ()
    # (2, outputs), in the user's units.
    bounds: np.ndarray | None = None

    def bounded(self, values: np.ndarray) -> np.ndarray:
        """Values in the user's units, held within the bounds of the target."""
        return values if self.bounds is None else np.clip(values, *self.bounds)

    def bounded_as_fitted(self, labels: np.ndarray) -> np.ndarray:
        """The same for values in the fitted units."""
        if self.bounds is None:
            return labels
        least = np.finfo(float).tiny if self.is_logarithmic else -np.inf
        return np.clip(labels, *self.standardised(np.maximum(self.bounds, least)))

    def checked(self, name: str, y: ArrayLike, rows: int) -> np.ndarray:
        """A user's labels, still in their own units, with their columns in the training order."""
        return as_labels(name, y, rows, like=self.shift[None], names=self.names)

    def restored(self, labels: np.ndarray) -> np.ndarray:
        values = self.shift.ravel() + self.scale.ravel() * labels
        return exponential(values) if self.is_logarithmic else values

    def standardised(self, y: np.ndarray) -> np.ndarray:
        values = logarithms(y) if self.is_logarithmic else y
        return (values - self.shift.ravel()) / self.scale.ravel()

    def log_jacobian(self, labels: np.ndarray) -> np.ndarray:
        """What each row's log density loses on the way to the user's units."""
        terms = np.log(self.scale.ravel()) + np.zeros_like(labels, float)
        if self.is_logarithmic:
            terms += self.shift.ravel() + self.scale.ravel() * labels
        return terms.sum(axis=-1)


def exponential(values: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        result = np.exp(values, dtype=float)
    if not np.isfinite(result).all():
        raise ValueError(
            "The prediction of a logarithmic target overflows, as it can far outside the training "
            "rows, or after a very short run. Leave such rows out, or raise the time limit "
            "(--max-seconds)."
        )
    return result
