"""The distribution of new labels, in the units that a fit was made in."""

from collections.abc import Callable

import numpy as np
from scipy.special import logsumexp

from bayesnet_fl.gaussian.mixture import Mixture
from bayesnet_fl.likelihoods import scalar_mixtures
from bayesnet_fl.likelihoods.class_scores import winning_shares


class NormalPredictive:
    """`outputs`, plus one variance of noise or one per component. Labels are (rows, outputs)."""

    def __init__(self, outputs: Mixture, noise: float | np.ndarray) -> None:
        self.outputs, self._noise = outputs, np.reshape(noise, (-1, 1, 1)).astype(float)
        self.mean_noise = float(np.sum(outputs.weights * self._noise.ravel()))

    def log_density(self, labels: np.ndarray) -> np.ndarray:
        mixture, densities = self.outputs, np.empty(len(labels))
        for rows, means, _ in mixture.blocks():
            errors, spread = labels[rows] - means, mixture.variances[:, rows] + self._noise
            if mixture.axes is not None:
                errors = errors @ mixture.axes
            if not spread.all():
                raise ValueError("With `noise` = 0, a label that is known exactly has no density.")
            terms = -(errors**2 / spread + np.log(2 * np.pi * spread)) / 2
            densities[rows] = logsumexp(terms.sum(axis=2), axis=0, b=mixture.weights[:, None])
        return densities

    def cdf(self, labels: np.ndarray) -> np.ndarray:
        return np.clip(self._per_label(scalar_mixtures.distribution, labels), 0, 1)

    def quantile(self, level: float) -> np.ndarray:
        return self._per_label(scalar_mixtures.quantile, np.asarray(level))

    def crps(self, labels: np.ndarray) -> np.ndarray:
        return self._per_label(scalar_mixtures.crps, labels)

    def winning_shares(self, shift: np.ndarray, scale: np.ndarray) -> np.ndarray:
        """The probability that each output of shift + scale·label is the largest."""
        mixture, deviations = self.outputs, np.sqrt(self.outputs.variances + self._noise)
        return winning_shares(
            mixture.means, deviations, mixture.weights, mixture.axes, shift, scale
        )

    def _per_label(self, function: Callable[..., np.ndarray], argument: np.ndarray) -> np.ndarray:
        """Apply a function of scalar mixtures, with one argument for all or one for each label."""
        results = np.empty(self.outputs.means.shape[1:])
        for rows, means, variances in self.outputs.blocks():
            deviations = np.broadcast_to(np.sqrt(variances + self._noise), means.shape)
            flat = (array.reshape(len(means), -1) for array in (means, deviations))
            own = argument[rows].ravel() if argument.ndim else argument
            results[rows] = function(own, self.outputs.weights, *flat).reshape(means.shape[1:])
        return results
