"""Predictive distributions: mixtures of Gaussians, in the labels' own shape and units."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize.elementwise import find_root
from scipy.special import logsumexp, ndtr, ndtri

from bayesnet_fl.checks import as_labels, as_number

# Rows are handled in blocks of about this many numbers, to bound temporary memory.
BLOCK_NUMBERS = 2**21


@dataclass(frozen=True, eq=False)
class Mixture:
    """The noiseless output at each row, as a mixture of Gaussians. A closed form has one.

    Attributes:
        means: (components, rows, outputs).
        variances: (components, rows, 1), since all outputs share them.
        weights: (components,), summing to 1.
        mean_se: Monte Carlo error of the mixture's mean.
        var_se: Monte Carlo error of its variance.
        n_draws: The Monte Carlo draws behind it.
        noise: Each component's label noise, if that was inferred.
    """

    means: np.ndarray
    variances: np.ndarray
    weights: np.ndarray
    mean_se: np.ndarray | float = 0.0
    var_se: np.ndarray | float = 0.0
    n_draws: int = 0
    noise: np.ndarray | None = None

    @classmethod
    def gaussian(cls, mean: np.ndarray, variance: np.ndarray) -> "Mixture":
        return cls(mean[None], variance[None, :, None], np.ones(1))

    def blocks(self) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """Yield rows, with their components' means and variances in float64."""
        components, rows, outputs = self.means.shape
        size = max(1, BLOCK_NUMBERS // (components * outputs))
        for start in range(0, rows, size):
            block = slice(start, start + size)
            yield block, self.means[:, block].astype(float), self.variances[:, block].astype(float)


class Prediction:
    """What a fit predicts at some inputs. Arrays are read-only, and shaped like the labels.

    Attributes:
        mean: Mean of the noiseless output.
        var: Variance of the noiseless output.
        mean_se: Monte Carlo standard error of `mean`; zero for a closed form.
        var_se: The same for `var`.
        n_draws: The Monte Carlo draws behind it; zero for a closed form.
        converged: Whether the fit converged.
    """

    def __init__(
        self,
        mixture: Mixture,
        noise: float | np.ndarray,
        shift: np.ndarray,
        scale: np.ndarray,
        converged: bool,
    ) -> None:
        """The labels are shift + scale·(mixture + noise).

        `shift` has the shape of one label, and `noise` is one variance or one per component.
        """
        self._mixture, self._noise = mixture, np.reshape(noise, (-1, 1, 1))
        self._shape = (mixture.means.shape[1], *shift.shape)
        self._shift, self._scale = shift.ravel(), scale.ravel()
        mean, var = np.empty((2, *mixture.means.shape[1:]))
        for rows, means, variances in mixture.blocks():
            mean[rows] = np.tensordot(mixture.weights, means, 1)
            var[rows] = np.tensordot(mixture.weights, variances + (means - mean[rows]) ** 2, 1)
        self.mean = self._like_labels(self._shift + self._scale * mean)
        self.var = self._like_labels(self._scale**2 * var)
        self.mean_se = self._like_labels(self._scale * mixture.mean_se + np.zeros_like(mean))
        self.var_se = self._like_labels(self._scale**2 * mixture.var_se + np.zeros_like(mean))
        self.n_draws = mixture.n_draws
        self.converged = converged

    def interval(self, prob: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        """The (lower, upper) ends of the central interval that holds the noisy label."""
        if not 0 < as_number("prob", prob) < 1:
            raise ValueError(f"`prob` must lie between 0 and 1, such as 0.9; got {prob}.")
        return self._quantile((1 - prob) / 2), self._quantile((1 + prob) / 2)

    def log_density(self, y: Any) -> np.ndarray:
        """ln p(y) of noisy labels, one value per row: several outputs count jointly."""
        labels = as_labels("y", y, self._shape[0], like=self.mean)
        labels = (labels.reshape(len(labels), -1) - self._shift) / self._scale
        densities = np.empty(len(labels))
        for rows, means, variances in self._mixture.blocks():
            spread = variances + self._noise
            if not spread.all():
                raise ValueError("With `noise` = 0, a label that is known exactly has no density.")
            terms = -((labels[rows] - means) ** 2 / spread + np.log(2 * np.pi * spread)) / 2
            densities[rows] = logsumexp(terms.sum(axis=2), axis=0, b=self._mixture.weights[:, None])
        return densities - np.sum(np.log(self._scale))

    def _quantile(self, level: float) -> np.ndarray:
        quantiles = np.empty(self._mixture.means.shape[1:])
        for rows, means, variances in self._mixture.blocks():
            deviations = np.broadcast_to(np.sqrt(variances + self._noise), means.shape)
            flat = (array.reshape(len(means), -1) for array in (means, deviations))
            found = _mixture_quantile(level, self._mixture.weights, *flat)
            quantiles[rows] = found.reshape(means.shape[1:])
        return (self._shift + self._scale * quantiles).reshape(self._shape)

    def _like_labels(self, values: np.ndarray) -> np.ndarray:
        shaped = values.reshape(self._shape)
        shaped.flags.writeable = False  # The fit hands the same prediction to every caller.
        return shaped

    def __repr__(self) -> str:
        source = f"{self.n_draws:,} draws" if self.n_draws else "no Monte Carlo error"
        status = "" if self.converged else ", NOT CONVERGED"
        return f"Prediction(shape {self._shape}, {source}{status})"


def _mixture_quantile(
    level: float, weights: np.ndarray, means: np.ndarray, deviations: np.ndarray
) -> np.ndarray:
    """Solve for each column. The answer lies between the components' own quantiles."""
    own = means + ndtri(level) * deviations
    if len(weights) == 1:
        return own[0]
    margin = 1e-9 * (np.abs(own).max(axis=0) + deviations.max(axis=0)) + 1e-150
    deviations = np.maximum(deviations, 1e-3 * margin)  # A point mass has no slope to follow.

    def excess(x: np.ndarray, column: np.ndarray) -> np.ndarray:
        return weights @ ndtr((x - means[:, column]) / deviations[:, column]) - level

    bracket = own.min(axis=0) - margin, own.max(axis=0) + margin
    columns = np.arange(means.shape[1])
    return find_root(excess, bracket, args=(columns,), tolerances={"fatol": 1e-13}).x
