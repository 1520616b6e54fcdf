"""A network's infinite-width hidden kernels, as checked float64 NumPy arrays."""

from functools import partial

import jax
import numpy as np
from jax import Array

from bayesnet_fl.activations.custom import Custom
from bayesnet_fl.networks.base import Network
from bayesnet_fl.runtime import double_precision

LARGEST_SILENT_QUADRATURE_ERROR = 1e-4


@double_precision()
def prior_kernel(net: Network, X1: np.ndarray, X2: np.ndarray, layer: int = -1) -> np.ndarray:
    """⟨φφᵀ⟩ in one hidden layer, (len(X1), len(X2))."""
    return _finite(_hidden_kernel(net, X1, X2, layer))


@double_precision()
def prior_diagonal(net: Network, X: np.ndarray) -> np.ndarray:
    """⟨φ²⟩ in the last hidden layer, for each row, with no points × points matrix."""
    return _finite(_hidden_diagonals(net, X)[-1])


@double_precision()
def prior_mean(net: Network, X: np.ndarray) -> np.ndarray:
    """⟨φ⟩ in the last hidden layer, for each row."""
    return _finite(_activation_mean(net, _preactivation_variances(net, X)[-1]))


@double_precision()
def quadrature_warnings(net: Network, X: np.ndarray) -> tuple[str, ...]:
    """Say so if a user's activation is too sharp for its series at these inputs."""
    if not isinstance(net.phi, Custom):
        return ()
    variances = np.concatenate(_preactivation_variances(net, X))
    shares = np.asarray(jax.jit(net.phi.unresolved_share)(variances))
    error = np.nan_to_num(shares).max()  # 0/0 where the activation vanishes.
    if error <= LARGEST_SILENT_QUADRATURE_ERROR:
        return ()
    return (
        f"The activation is too sharp for quadrature at these variances: kernel entries of nearly "
        f"parallel inputs may be off by {error:.1e} of the diagonal. Use a named activation, or "
        "smaller inputs.",
    )


def _preactivation_variances(net: Network, X: np.ndarray) -> list[np.ndarray]:
    deeper = [net.g_hidden * np.asarray(layer) for layer in _hidden_diagonals(net, X)[:-1]]
    return [q + net.g_bias for q in (net.g_in * np.mean(X**2, axis=1), *deeper)]


@jax.jit
def _activation_mean(net: Network, q: Array) -> Array:
    return Custom(net.phi).mean(q)


@partial(jax.jit, static_argnames="layer")
def _hidden_kernel(net: Network, X1: Array, X2: Array, layer: int) -> Array:
    return net.hidden_kernels(X1, X2)[layer]


@jax.jit
def _hidden_diagonals(net: Network, X: Array) -> list[Array]:
    return jax.vmap(lambda x: [K[0, 0] for K in net.hidden_kernels(x[None], x[None])])(X)


def _finite(kernel: Array) -> np.ndarray:
    values = np.array(kernel)
    if not np.isfinite(values).all():
        raise ValueError(
            "The kernel overflows. Standardise the inputs, or lower `g_in`, `g_hidden` or `depth`."
        )
    return values
