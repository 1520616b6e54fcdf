"""The neural tangent kernel Θ = ⟨∇f·∇f′⟩, with gradients in the unit-normal weights."""

from typing import TYPE_CHECKING, Protocol, runtime_checkable

import jax
from jax import Array

from bayesnet_fl.networks.kernels import _in_tiles

if TYPE_CHECKING:
    from bayesnet_fl.networks.base import Network

# A subclass that overrides one of these may compute another function than its parent's recursion.
LAYER_METHODS = (
    *("hidden_layers", "hidden_kernels", "preactivations", "dense"),
    *("_weights", "_biases", "_patches", "_padded", "_shifted"),
)


@runtime_checkable
class Recursive(Protocol):
    def _recursion(self, X1: Array, X2: Array, tangent: bool) -> list[Array]:
        """The `Moments.kernel` of each hidden layer's φ(h)."""


def has_closed_form(net: "Network") -> bool:
    foreign = (own for own in type(net).__mro__ if not own.__module__.startswith(f"{__package__}."))
    is_changed = any(name in vars(own) for own in foreign for name in LAYER_METHODS)
    return isinstance(net, Recursive) and not is_changed


def tangent_kernel(net: "Network", X1: Array, X2: Array | None) -> Array:
    if not has_closed_form(net):
        raise ValueError(
            f"{type(net).__name__} has layers of its own, whose tangent kernel is not known. Use "
            "`bfl.train` to see where it ends."
        )
    return _closed_form(net, X1, X2)


@jax.jit
def _closed_form(net: "Network", X1: Array, X2: Array | None) -> Array:
    def kernel(first: Array, second: Array) -> Array:
        assert isinstance(net, Recursive)
        return net.readout_gain * net._recursion(first, second, True)[-1] + net.readout_bias

    return _in_tiles(net, kernel, X1, X2)
