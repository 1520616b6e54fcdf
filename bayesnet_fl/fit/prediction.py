"""What a fit predicts, in the labels' own shape and units."""

import numpy as np
from numpy.typing import ArrayLike

from bayesnet_fl.checks import as_labels, as_number
from bayesnet_fl.likelihoods.predictive import NormalPredictive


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
        self, labels: NormalPredictive, shift: np.ndarray, scale: np.ndarray, converged: bool
    ) -> None:
        """The user's labels are shift + scale·labels. `shift` has the shape of one."""
        self._labels, self._mixture = labels, (mixture := labels.outputs)
        self._shape = (mixture.means.shape[1], *shift.shape)
        self._shift, self._scale = shift.ravel(), scale.ravel()
        mean, within, between = np.empty((3, *mixture.means.shape[1:]))
        for rows, means, variances in mixture.blocks():
            mean[rows] = np.tensordot(mixture.weights, means, 1)
            within[rows] = np.tensordot(mixture.weights, variances, 1)
            between[rows] = np.tensordot(mixture.weights, (means - mean[rows]) ** 2, 1)
        noise = np.full_like(mean, labels.mean_noise)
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

    def log_density(self, y: ArrayLike) -> np.ndarray:
        """ln p(y) of noisy labels, one value per row: several outputs count jointly."""
        return self._labels.log_density(self._standardised(y)) - np.sum(np.log(self._scale))

    def pit(self, y: ArrayLike) -> np.ndarray:
        """The probability of a noisy label below each of `y`: uniform if the fit is calibrated."""
        return self._labels.cdf(self._standardised(y)).reshape(self._shape)

    def coverage(self, y: ArrayLike, prob: float = 0.9) -> float:
        """The share of the labels `y` that lie in `interval(prob)`."""
        _check_probability(prob)
        return float(np.mean(np.abs(self.pit(y) - 0.5) <= prob / 2))

    def crps(self, y: ArrayLike) -> np.ndarray:
        """Each label's continuous ranked probability score, in its own units. Lower is better."""
        return (self._scale * self._labels.crps(self._standardised(y))).reshape(self._shape)

    def class_probabilities(self) -> np.ndarray:
        """For classification by regression: (rows, classes).

        With one output they are those of a noisy label below and above 0, the classes −1 and +1.
        With one-hot labels, each is that of the noisy output being the largest, from 4,096 draws.
        """
        if self._shift.size == 1:
            below = self.pit(np.zeros(self._shape)).ravel()
            return np.column_stack([below, 1 - below])
        return self._labels.winning_shares(self._shift, self._scale)

    def _quantile(self, level: float) -> np.ndarray:
        return (self._shift + self._scale * self._labels.quantile(level)).reshape(self._shape)

    def _standardised(self, y: ArrayLike) -> np.ndarray:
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


def _check_probability(prob: float) -> None:
    if not 0 < as_number("prob", prob) < 1:
        raise ValueError(f"`prob` must lie between 0 and 1, such as 0.9; got {prob}.")
