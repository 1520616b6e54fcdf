"""Hidden kernels for a network that has no formula for them: means over fixed prior draws."""

import math
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro import handlers

from bayesnet_fl.networks.sites import HANDLER_LOCK

if TYPE_CHECKING:
    from bayesnet_fl.networks.base import Network

# The draws hold this many neurons in the last layer, in batches whose spread gives their error.
NEURONS, BATCHES = 2**15, 16


def drawn_layers(net: "Network", X: Array, key: Array) -> list[Array]:
    """Each layer's activity in one network from the prior, unseen by any model around it."""
    with HANDLER_LOCK, handlers.block(), handlers.seed(rng_seed=key):
        return net._with_sampled_variances().hidden_layers(X)


def layer_sizes(net: "Network", X: np.ndarray | Array) -> list[int]:
    """The features of each hidden layer: its neurons, times its positions if it has any."""
    layers = jax.eval_shape(lambda X: drawn_layers(net, X, jax.random.key(0)), X[:1])
    return [layer.shape[1] for layer in layers]


def draws_per_batch(net: "Network", X: np.ndarray | Array) -> int:
    return math.ceil(NEURONS / (BATCHES * layer_sizes(net, X)[-1]))


def mean_kernels(
    net: "Network", X1: Array, X2: Array, batch: Array | int | None = None
) -> list[Array]:
    """Each layer's φφᵀ/N, on average over one `batch` of the draws, or over them all."""
    count = draws_per_batch(net, X1)
    draws = jnp.arange(BATCHES * count) if batch is None else batch * count + jnp.arange(count)

    def add(sums: list[Array], draw: Array) -> tuple[list[Array], None]:
        key = jax.random.fold_in(jax.random.key(0), draw)
        layers = drawn_layers(net, jnp.concatenate([X1, X2]), key)
        products = (phi[: len(X1)] @ phi[len(X1) :].T / phi.shape[1] for phi in layers)
        return [old + new.astype(old.dtype) for old, new in zip(sums, products, strict=True)], None

    zeros = [jnp.zeros((len(X1), len(X2)), X1.dtype) for _ in layer_sizes(net, X1)]
    # A gradient draws each network again, rather than keeping them all.
    return [total / len(draws) for total in jax.lax.scan(jax.checkpoint(add), zeros, draws)[0]]
