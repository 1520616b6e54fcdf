"""What a fit tells of its training error, its uncertainty and its features."""

from dataclasses import dataclass

import numpy as np

from bayesnet_fl.gaussian.mixture import Mixture


@dataclass(frozen=True, eq=False)
class Discrepancy:
    """The posterior of Δ = y − f on the training points (Helias et al., 2026, 9.16 to 9.22).

    Attributes:
        mean: ⟨Δ⟩, shaped like the labels.
        mean_se: Its Monte Carlo error.
        covariance: (points, points); for labels with columns, one such matrix for each.
        loss: The expected training loss, ½⟨‖Δ‖²⟩.
        loss_se: Its Monte Carlo error.
    """

    mean: np.ndarray
    mean_se: np.ndarray
    covariance: np.ndarray
    loss: float
    loss_se: float = 0.0


@dataclass(frozen=True, eq=False)
class VarianceSplit:
    """Three parts that add up to the variance of a noisy label. Each is shaped like the labels.

    Attributes:
        noise: The label noise.
        readout: The mean, over the hidden weights, of the output's variance given them.
        hidden: The variance, over the hidden weights, of the output's mean given them.
    """

    noise: np.ndarray
    readout: np.ndarray
    hidden: np.ndarray

    def of_total(self, variance: np.ndarray) -> "VarianceSplit":
        """The same proportions, of another variance of the noiseless output."""
        whole = self.readout + self.hidden
        hidden = variance * self.hidden / np.where(whole > 0, whole, 1)
        return VarianceSplit(self.noise, variance - hidden, hidden)


def covariance_of_means(mixture: Mixture) -> np.ndarray:
    """Across the components: (outputs, rows, rows)."""
    deviations = mixture.means - np.tensordot(mixture.weights, mixture.means, 1)
    by_output = deviations.transpose(2, 1, 0)
    return (by_output * mixture.weights) @ by_output.mT


def centred_alignment(kernel: np.ndarray, y: np.ndarray) -> float:
    """The cosine between the centred kernel and yyᵀ (Cortes, Mohri and Rostamizadeh, 2012)."""
    centred = kernel - kernel.mean(axis=0)
    centred -= centred.mean(axis=1, keepdims=True)
    if not np.ptp(y, axis=0).any() or np.linalg.norm(centred) <= 1e-12 * np.linalg.norm(kernel):
        raise ValueError("The labels or the kernel are constant, so they have no alignment.")
    y = y - y.mean(axis=0)
    return float(np.sum(y * (centred @ y)) / (np.linalg.norm(centred) * np.linalg.norm(y.T @ y)))
