"""Averages over kept hidden weights, {site: (chains, draws, …)}, computed in float64."""

from collections.abc import Iterable, Iterator
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesnet_fl.fit.estimates import KernelEstimate
from bayesnet_fl.fit.weights import one_by_one, realised
from bayesnet_fl.networks import Network
from bayesnet_fl.networks.finite import Weights, activity, features
from bayesnet_fl.runtime import double_precision

BATCHES = 16
Batch = tuple[float, np.ndarray, np.ndarray]


def batch_kernels(
    net: Network, weights: Weights, X1: np.ndarray, X2: np.ndarray | None, layer: int = -1
) -> Iterator[Batch]:
    """Yield, for batches of consecutive draws: their share, φ₁φ₂ᵀ/N, and the diagonal of φ₁φ₁ᵀ/N.

    Batches are long against the autocorrelation, so their spread measures the Monte Carlo error.
    """
    draws = one_by_one(weights)
    for batch in np.array_split(np.arange(len(draws)), min(BATCHES, len(draws))):
        with double_precision():
            sums = np.zeros((len(X1), len(X1 if X2 is None else X2))), np.zeros(len(X1))
            for index in batch:
                sums = _add_draw(sums, net, draws[index], X1, X2, layer)
        kernel, diagonal = (np.asarray(total) / len(batch) for total in sums)
        yield len(batch) / len(draws), kernel, diagonal


def pooled(kernels: Iterable[Batch]) -> KernelEstimate:
    """The mean of the batches' kernels, with the error that their spread shows."""
    mean, mean_square, batches = np.zeros(()), 0.0, 0
    for share, kernel, _ in kernels:
        mean = mean + share * kernel
        mean_square += share * np.sum(kernel**2)
        batches += 1
    spread = max(mean_square - np.sum(mean**2), 0.0)
    return KernelEstimate(mean, float(np.sqrt(spread / (batches - 1))) if batches > 1 else np.inf)


def mean_output_kernel(net: Network, weights: Weights, X: np.ndarray) -> np.ndarray:
    """The mean of gain·φφᵀ/N + g_bias, each draw with its own variances."""
    draws, total = one_by_one(weights), np.zeros((len(X), len(X)))
    with double_precision():
        for draw in draws:
            total = _add_output_kernel(total, net, draw, X)
    return np.asarray(total) / len(draws)


@jax.jit
def _add_output_kernel(total: Array, net: Network, weights: Weights, X: Array) -> Array:
    F = features(*realised(net, weights), X)
    return total + F @ F.T


@partial(jax.jit, static_argnames="layer")
def _add_draw(
    sums: tuple[Array, Array],
    net: Network,
    weights: Weights,
    X1: Array,
    X2: Array | None,
    layer: int,
) -> tuple[Array, Array]:
    net, weights = realised(net, weights)
    first = activity(net, weights, X1)[layer]
    second = first if X2 is None else activity(net, weights, X2)[layer]
    return sums[0] + first @ second.T / first.shape[1], sums[1] + jnp.mean(first**2, axis=1)
