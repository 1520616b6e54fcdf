"""Scalar mixtures of Gaussians, one in each column of `means` and `deviations`."""

import numpy as np
from scipy.special import erf, ndtr, ndtri

from bayesnet_fl.likelihoods.quantiles import invert

# A component's tail is cut at this many standard deviations.
REACH = 7.0


def distribution(
    x: np.ndarray, weights: np.ndarray, means: np.ndarray, deviations: np.ndarray
) -> np.ndarray:
    """The probability below x. A point mass at x counts by half."""
    with np.errstate(over="ignore"):
        return weights @ ndtr((x - means) / np.maximum(deviations, 1e-300))


def quantile(
    level: float, weights: np.ndarray, means: np.ndarray, deviations: np.ndarray
) -> np.ndarray:
    """The search starts from the normal with the same mean and variance."""
    if len(weights) == 1:
        return means[0] + ndtri(level) * deviations[0]
    mean = weights @ means
    scale = np.sqrt(weights @ ((means - mean) ** 2 + deviations**2)) + 1e-12 * np.abs(mean) + 1e-150

    def cdf(x: np.ndarray, columns: np.ndarray) -> np.ndarray:
        own = slice(None) if len(columns) == len(mean) else columns
        return distribution(x, weights, means[:, own], deviations[:, own])

    return invert(cdf, level, mean + ndtri(level) * scale, scale, 1e-11)[0]


def crps(
    x: np.ndarray, weights: np.ndarray, means: np.ndarray, deviations: np.ndarray
) -> np.ndarray:
    """E|Y − x| − ½E|Y − Y′|, for independent Y and Y′ (Gneiting and Raftery, 2007).

    The second term is a sum over pairs of components, or else ∫F(1 − F), whichever is cheaper.
    """
    low, high = (means - REACH * deviations).min(axis=0), (means + REACH * deviations).max(axis=0)
    # The trapezoid rule errs by under 1e-8 at this spacing.
    spacing = np.maximum(0.7 * deviations.min(axis=0), 1e-150)
    nodes = np.max((high - low) / spacing) + 2
    if nodes < len(weights):
        grid, step = np.linspace(low, high, int(nodes), retstep=True)
        below = np.array([distribution(stop, weights, means, deviations) for stop in grid])
        spread = step * np.sum(below * (1 - below), axis=0)
    else:
        spread = sum(
            weight / 2 * weights @ _mean_distance(means - mean, np.hypot(deviations, deviation))
            for weight, mean, deviation in zip(weights, means, deviations, strict=True)
        )
    return weights @ _mean_distance(means - x, deviations) - spread


def _mean_distance(means: np.ndarray, deviations: np.ndarray) -> np.ndarray:
    """E|Y| for a Gaussian."""
    with np.errstate(over="ignore"):
        z = means / np.maximum(deviations * np.sqrt(2), 1e-300)
        return means * erf(z) + deviations * np.sqrt(2 / np.pi) * np.exp(-z * z)
