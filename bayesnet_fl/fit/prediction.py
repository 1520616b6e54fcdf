"""Predictive distributions: mixtures of Gaussians, in the labels' own shape and units."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import logsumexp

from bayesnet_fl.checks import as_labels, as_number
from bayesnet_fl.fit import gaussian_mixtures
from bayesnet_fl.fit.class_scores import winning_shares

# Rows are handled in blocks of about this many numbers, to bound temporary memory.
BLOCK_NUMBERS = 2**21


@dataclass(frozen=True, eq=False)
class Mixture:
    """The noiseless output at each row, as a mixture of Gaussians. A closed form has one.

    Attributes:
        means: (components, rows, outputs).
        variances: (components, rows, 1) if all outputs share them, else one along each of `axes`.
        weights: (components,), summing to 1.
        mean_se: Monte Carlo error of the mixture's mean.
        var_se: Monte Carlo error of its variance.
        n_draws: The Monte Carlo draws behind it.
        noise: Each component's label noise, if that was inferred.
        axes: For correlated outputs, the orthogonal columns along which they are independent.
    """

    means: np.ndarray
    variances: np.ndarray
    weights: np.ndarray
    mean_se: np.ndarray | float = 0.0
    var_se: np.ndarray | float = 0.0
    n_draws: int = 0
    noise: np.ndarray | None = None
    axes: np.ndarray | None = None

    @classmethod
    def gaussian(cls, mean: np.ndarray, variance: np.ndarray) -> "Mixture":
        return cls(mean[None], variance[None, :, None], np.ones(1))

    def blocks(self) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """Yield rows, with their components' means and each output's variances, in float64."""
        components, rows, outputs = self.means.shape
        size = max(1, BLOCK_NUMBERS // (components * outputs))
        for start in range(0, rows, size):
            block = slice(start, start + size)
            variances = self.variances[:, block].astype(float)
            if self.axes is not None:
                variances = variances @ self.axes.T**2
            yield block, self.means[:, block].astype(float), variances


class Prediction:
    """What a fit predicts at some inputs. Arrays are read-only, and shaped like the labels.

    Attributes:
        mean: Mean of the noiseless output.
        var: Variance of the noiseless output.
        label_sd: Standard deviation of a noisy label.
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
        self._mixture, self._noise = mixture, np.reshape(noise, (-1, 1, 1)).astype(float)
        self._shape = (mixture.means.shape[1], *shift.shape)
        self._shift, self._scale = shift.ravel(), scale.ravel()
        mean, within, between = np.empty((3, *mixture.means.shape[1:]))
        for rows, means, variances in mixture.blocks():
            mean[rows] = np.tensordot(mixture.weights, means, 1)
            within[rows] = np.tensordot(mixture.weights, variances, 1)
            between[rows] = np.tensordot(mixture.weights, (means - mean[rows]) ** 2, 1)
        noise = np.full_like(mean, np.sum(mixture.weights * self._noise.ravel()))
        self._parts = [self._like_labels(self._scale**2 * v) for v in (noise, within, between)]
        self.mean = self._like_labels(self._shift + self._scale * mean)
        self.var = self._like_labels(self._scale**2 * (within + between))
        self.label_sd = self._like_labels(self._scale * np.sqrt(noise + within + between))
        self.mean_se = self._like_labels(self._scale * mixture.mean_se + np.zeros_like(mean))
        self.var_se = self._like_labels(self._scale**2 * mixture.var_se + np.zeros_like(mean))
        self.n_draws = mixture.n_draws
        self.converged = converged

    def interval(self, prob: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        """The (lower, upper) ends of the central interval that holds the noisy label."""
        _check_probability(prob)
        return self._quantile((1 - prob) / 2), self._quantile((1 + prob) / 2)

    def log_density(self, y: Any) -> np.ndarray:
        """ln p(y) of noisy labels, one value per row: several outputs count jointly."""
        labels, mixture = self._standardised(y), self._mixture
        densities = np.empty(len(labels))
        for rows, means, _ in mixture.blocks():
            errors, spread = labels[rows] - means, mixture.variances[:, rows] + self._noise
            if mixture.axes is not None:
                errors = errors @ mixture.axes
            if not spread.all():
                raise ValueError("With `noise` = 0, a label that is known exactly has no density.")
            terms = -(errors**2 / spread + np.log(2 * np.pi * spread)) / 2
            densities[rows] = logsumexp(terms.sum(axis=2), axis=0, b=mixture.weights[:, None])
        return densities - np.sum(np.log(self._scale))

    def pit(self, y: Any) -> np.ndarray:
        """The probability of a noisy label below each of `y`: uniform if the fit is calibrated."""
        levels = self._per_label(gaussian_mixtures.distribution, self._standardised(y))
        return np.clip(levels, 0, 1).reshape(self._shape)

    def coverage(self, y: Any, prob: float = 0.9) -> float:
        """The share of the labels `y` that lie in `interval(prob)`."""
        _check_probability(prob)
        return float(np.mean(np.abs(self.pit(y) - 0.5) <= prob / 2))

    def crps(self, y: Any) -> np.ndarray:
        """Each label's continuous ranked probability score, in its own units. Lower is better."""
        scores = self._per_label(gaussian_mixtures.crps, self._standardised(y))
        return (self._scale * scores).reshape(self._shape)

    def class_probabilities(self) -> np.ndarray:
        """For classification by regression: (rows, classes).

        With one output they are those of a noisy label below and above 0, the classes −1 and +1.
        With one-hot labels, each is that of the noisy output being the largest, from 4,096 draws.
        """
        mixture = self._mixture
        if mixture.means.shape[2] == 1:
            below = self.pit(np.zeros(self._shape)).ravel()
            return np.column_stack([below, 1 - below])
        deviations = np.sqrt(mixture.variances + self._noise)
        units = self._shift, self._scale
        return winning_shares(mixture.means, deviations, mixture.weights, mixture.axes, *units)

    def _quantile(self, level: float) -> np.ndarray:
        quantiles = self._per_label(gaussian_mixtures.quantile, level)
        return (self._shift + self._scale * quantiles).reshape(self._shape)

    def _per_label(self, function: Callable[..., np.ndarray], argument: Any) -> np.ndarray:
        """Apply a function of scalar mixtures, with one argument for all or one for each label."""
        results = np.empty(self._mixture.means.shape[1:])
        for rows, means, variances in self._mixture.blocks():
            deviations = np.broadcast_to(np.sqrt(variances + self._noise), means.shape)
            flat = (array.reshape(len(means), -1) for array in (means, deviations))
            own = argument[rows].ravel() if np.ndim(argument) else argument
            results[rows] = function(own, self._mixture.weights, *flat).reshape(means.shape[1:])
        return results

    def _standardised(self, y: Any) -> np.ndarray:
        labels = as_labels("y", y, self._shape[0], like=self.mean)
        return (labels.reshape(len(labels), -1) - self._shift) / self._scale

    def _like_labels(self, values: np.ndarray) -> np.ndarray:
        shaped = values.reshape(self._shape)
        shaped.flags.writeable = False  # The fit hands the same prediction to every caller.
        return shaped

    def __repr__(self) -> str:
        source = f"{self.n_draws:,} draws" if self.n_draws else "no Monte Carlo error"
        status = "" if self.converged else ", NOT CONVERGED"
        return f"Prediction(shape {self._shape}, {source}{status})"


def _check_probability(prob: Any) -> None:
    if not 0 < as_number("prob", prob) < 1:
        raise ValueError(f"`prob` must lie between 0 and 1, such as 0.9; got {prob}.")
