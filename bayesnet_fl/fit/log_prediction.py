"""What a fit of a target's logarithm predicts, in the target's own units."""

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri

from bayesnet_fl.fit.prediction import Prediction
from bayesnet_fl.fit.units import exponential

# The central interval that gives a label's logarithm its deviation.
MATCHED_INTERVAL = 0.9
# The score holds labels within this quantile of either end.
CRPS_TAIL, CRPS_NODES = 1e-3, 24


class LogPrediction(Prediction):
    """Intervals, densities and PIT carry over exactly. Means and variances are a log-normal's.

    The exponential of Student's t has no moments, and those of a sampled mixture can hang on its
    one highest draw. So the noiseless output is summarised as the log-normal whose logarithm has
    the right mean and variance, and a label as the one with the right centre and as wide a 90%
    interval. Both are exact for a Gaussian process.
    """

    def crps(self, y: ArrayLike) -> np.ndarray:
        """∫(F(x) − [x ≥ y])² dx, of a label held between its 0.1% and 99.9% quantiles.

        Over all of Student's tail the integral would be infinite.
        """
        labels, restored = self._standardised(y), self._units.restored
        low, high = map(self._standard_quantile, (CRPS_TAIL, 1 - CRPS_TAIL))
        middle = np.clip(labels, low, high)
        score = np.abs(restored(labels) - restored(middle))
        for node, weight in zip(*np.polynomial.legendre.leggauss(CRPS_NODES), strict=True):
            for start, end, step in (low, middle, 0), (middle, high, 1):
                at, length = start + (end - start) * (node + 1) / 2, self._scale * (end - start)
                score += weight * length / 2 * restored(at) * (self._labels.cdf(at) - step) ** 2
        return score.reshape(self._shape)

    def class_probabilities(self) -> np.ndarray:
        raise ValueError("A logarithmic target has no classes. Fit it without the logarithm.")

    def _restored_moments(
        self, mean: np.ndarray, variance: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        centre, spread = super()._restored_moments(mean, variance)
        mean_square = exponential(2 * (centre + spread))
        return exponential(centre + spread / 2), -np.expm1(-spread) * mean_square

    @cached_property
    def _monte_carlo_errors(self) -> tuple[np.ndarray, np.ndarray]:
        """To first order, taking the errors of the logarithm's moments as independent."""
        of_centre, of_spread = super()._monte_carlo_errors
        mean, var = (values.reshape(of_centre.shape) for values in (self.mean, self.var))
        return (
            mean * np.hypot(of_centre, of_spread / 2),
            np.hypot(2 * var * of_centre, (2 * var + mean**2) * of_spread),
        )

    @cached_property
    def _moments(self) -> tuple[np.ndarray, np.ndarray]:
        levels = (1 - MATCHED_INTERVAL) / 2, (1 + MATCHED_INTERVAL) / 2
        low, high = map(self._standard_quantile, levels)
        _, within, between = self._mixture.moments
        variance = np.maximum(((high - low) / (2 * ndtri(levels[1]))) ** 2, within + between)
        return self._labels.moments()[0], variance
