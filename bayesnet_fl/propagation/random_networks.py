"""Finite networks drawn from their prior: their outputs, and their kernels."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro import handlers

from bayesnet_fl.checks import as_count, as_flag, as_seed
from bayesnet_fl.memory import check_jax_memory
from bayesnet_fl.networks import RNN, Network
from bayesnet_fl.networks.finite import weight_shapes
from bayesnet_fl.networks.infinite import finite
from bayesnet_fl.networks.sites import HANDLER_LOCK
from bayesnet_fl.propagation.trajectories import (
    check_kernels_fit,
    checked_inputs,
    checked_sequences,
)
from bayesnet_fl.runtime import double_precision

# Small networks are drawn in batches of about this many numbers.
BATCH_NUMBERS = 2**18


class EmpiricalKernel(NamedTuple):
    """The mean over random networks, and its standard error entry by entry."""

    mean: np.ndarray
    se: np.ndarray


@double_precision()
def prior_draws(net: Network, X: Any, n: int, *, seed: int = 0) -> np.ndarray:
    """The noiseless outputs of `n` networks from the prior: (n, points)."""
    inputs, keys = checked_inputs(net, X), _keys(as_count("n", n), seed)
    check_jax_memory(16 * len(keys) * len(inputs), f"Drawing {len(keys):,} networks", "Lower `n`.")
    batch = min(max(BATCH_NUMBERS // _checked_size(net, inputs), 1), len(keys))
    return finite(_outputs(net, inputs, keys, batch))


@double_precision()
def empirical_kernel(
    net: Network, X: Any, *, networks: int = 100, seed: int = 0
) -> EmpiricalKernel:
    """φφᵀ/N in every hidden layer of random networks: (layers, points, points).

    As they widen, it tends to `kernel_trajectory`.
    """
    inputs = checked_inputs(net, X)
    check_kernels_fit(5 * len(net.widths), inputs)
    return _averaged(_layer_kernels, net, inputs, networks, seed)


@double_precision()
def empirical_kernel_across_times(
    net: RNN, X: Any, *, networks: int = 100, seed: int = 0, shared_weights: bool = True
) -> EmpiricalKernel:
    """h_t h_sᵀ/N in random `RNN`s. As they widen, it tends to `kernel_across_times`.

    Without `shared_weights`, each step has a W of its own: a deep network, with the RNN's biases.
    """
    inputs = checked_sequences(net, X)
    if as_flag("shared_weights", shared_weights):
        return _averaged(_time_kernels, net, inputs, networks, seed)
    net.check_gaussian("`shared_weights=False`")
    return _averaged(_unshared_time_kernels, net, inputs, networks, seed)


def _averaged(
    kernel: Callable[[Any, Array], Array], net: Network, X: np.ndarray, networks: int, seed: int
) -> EmpiricalKernel:
    keys = _keys(as_count("networks", networks, 2), seed)
    _checked_size(net, X)
    mean, squares = map(finite, _mean_and_squares(kernel, net, X, keys))
    return EmpiricalKernel(mean, np.sqrt(squares / (len(keys) * (len(keys) - 1))))


def _keys(count: int, seed: int) -> Array:
    return jax.random.split(jax.random.key(as_seed(seed)), count)


def _checked_size(net: Network, X: np.ndarray) -> int:
    """The weights and activities of one network."""
    # Only f is drawn, so neither the likelihood nor its number of outputs counts.
    plain = net.replace(likelihood="normal", noise=1.0)
    weights = sum(math.prod(shape) for _, shape in weight_shapes(plain.model, X, None))
    size = weights + math.prod(X.shape[:-1]) * sum(net.widths)
    check_jax_memory(24 * size, f"A network of {weights:,} weights", "Use a narrower one.")
    return size


def _drawn(function: Callable[[Any, Array], Array], net: Network, X: Array, key: Array) -> Array:
    with HANDLER_LOCK, handlers.seed(rng_seed=key):
        return function(net._with_sampled_variances(), X)


def _output(net: Network, X: Array) -> Array:
    return net.dense("out", net.hidden_layers(X)[-1], 1, net.readout_gain)[:, 0]


def _layer_kernels(net: Network, X: Array) -> Array:
    return jnp.stack([layer @ layer.T / layer.shape[1] for layer in net.hidden_layers(X)])


def _time_kernels(net: RNN, X: Array, shared_weights: bool = True) -> Array:
    h = net.preactivations(X, shared_weights)
    return jnp.einsum("tpn,sqn->tspq", h, h) / h.shape[2]


def _unshared_time_kernels(net: RNN, X: Array) -> Array:
    return _time_kernels(net, X, shared_weights=False)


@partial(jax.jit, static_argnames="batch")
def _outputs(net: Network, X: Array, keys: Array, batch: int) -> Array:
    # A remainder would be compiled as a second program.
    whole = keys[jnp.arange(math.ceil(len(keys) / batch) * batch) % len(keys)]
    return jax.lax.map(partial(_drawn, _output, net, X), whole, batch_size=batch)[: len(keys)]


@partial(jax.jit, static_argnames="kernel")
def _mean_and_squares(
    kernel: Callable[[Any, Array], Array], net: Network, X: Array, keys: Array
) -> tuple[Array, Array]:
    """The mean, and the sum of squared deviations, one network at a time (Welford, 1962)."""
    draw = partial(_drawn, kernel, net, X)

    def add(index: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
        deviation = draw(keys[index]) - sums[0]
        return sums[0] + deviation / (index + 1), sums[1] + deviation**2 * index / (index + 1)

    zeros = jnp.zeros_like(jax.eval_shape(draw, keys[0]))
    return jax.lax.fori_loop(0, len(keys), add, (zeros, zeros))
