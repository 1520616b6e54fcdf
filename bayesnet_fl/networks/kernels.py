"""A network's infinite-width kernels as compiled JAX functions, in bounded memory."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import jax
from jax import Array

from bayesnet_fl.memory import check_jax_memory
from bayesnet_fl.networks.tiles import tiled

if TYPE_CHECKING:
    from bayesnet_fl.networks.base import Network


@partial(jax.jit, static_argnames="layer")
def hidden_kernel(net: "Network", X1: Array, X2: Array | None, layer: int = -1) -> Array:
    """One layer's ⟨φφᵀ⟩."""
    return _in_tiles(net, lambda own, *inputs: own.hidden_kernels(*inputs)[layer], X1, X2)


@jax.jit
def output_kernel(net: "Network", X1: Array, X2: Array | None) -> Array:
    def kernel(net: "Network", *inputs: Array) -> Array:
        return net.readout_gain * net.hidden_kernels(*inputs)[-1] + net.readout_bias

    return _in_tiles(net, kernel, X1, X2)


def _in_tiles(net: "Network", kernel: Callable[..., Array], X1: Array, X2: Array | None) -> Array:
    per_pair, columns = net.numbers_per_pair(X1.shape), len(X1 if X2 is None else X2)
    needed = X1.dtype.itemsize * (len(X1) * columns + 6 * per_pair)
    check_jax_memory(
        needed,
        f"A kernel of {len(X1):,} by {columns:,} inputs of shape {X1.shape[1:]}",
        "Use fewer or smaller inputs.",
    )
    own, (first, second) = net.isotropic(X1, X1 if X2 is None else X2)
    return tiled(partial(kernel, own), first, None if X2 is None else second, per_pair)
