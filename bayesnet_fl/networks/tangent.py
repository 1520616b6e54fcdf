"""The neural tangent kernel Θ = ⟨∇f·∇f′⟩, with gradients in the unit-normal weights."""

from typing import TYPE_CHECKING, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree
from numpyro import handlers

from bayesnet_fl.memory import check_jax_memory
from bayesnet_fl.networks.kernels import _in_tiles
from bayesnet_fl.networks.prior_average import BATCHES, draws_per_batch
from bayesnet_fl.networks.sites import HANDLER_LOCK

if TYPE_CHECKING:
    from bayesnet_fl.networks.base import Network

# Gradients are taken for a block of rows at a time, which holds at most so many numbers and rows.
BLOCK_NUMBERS, BLOCK_ROWS = 2**24, 512


@runtime_checkable
class Recursive(Protocol):
    def _recursion(self, X1: Array, X2: Array, tangent: bool) -> list[Array]:
        """The `Moments.kernel` of each hidden layer's φ(h)."""


def has_closed_form(net: "Network") -> bool:
    """A user's own `hidden_kernels` tell that the recursion no longer describes the layers."""
    is_ours = type(net).hidden_kernels.__module__.startswith(f"{__package__}.")
    return isinstance(net, Recursive) and net.has_kernel_formula and is_ours


def tangent_kernel(net: "Network", X1: Array, X2: Array | None) -> Array:
    """At infinite width if there is a formula; else the mean over the draws of `mean_kernels`."""
    return (_closed_form if has_closed_form(net) else _mean_over_draws)(net, X1, X2)


@jax.jit
def _closed_form(net: "Network", X1: Array, X2: Array | None) -> Array:
    def kernel(net: "Network", first: Array, second: Array) -> Array:
        assert isinstance(net, Recursive)
        return net.readout_gain * net._recursion(first, second, True)[-1] + net.readout_bias

    return _in_tiles(net, kernel, X1, X2)


@jax.jit
def _mean_over_draws(net: "Network", X1: Array, X2: Array | None) -> Array:
    X2 = X1 if X2 is None else X2

    def output(x: Array) -> Array:
        return net.dense("out", net.hidden_layers(x[None])[-1], 1, net.readout_gain)[0, 0]

    def of_draw(draw: Array) -> Array:
        with HANDLER_LOCK, handlers.block():
            seeded = handlers.seed(output, jax.random.fold_in(jax.random.key(0), draw))
            sites = handlers.trace(seeded).get_trace(X1[0])
        drawn = {n: s for n, s in sites.items() if s["type"] == "sample" and not s["is_observed"]}
        weights, by_site = ravel_pytree({name: site["value"] for name, site in drawn.items()})

        @jax.grad
        def gradient(weights: Array, x: Array) -> Array:
            with HANDLER_LOCK, handlers.block():
                return handlers.substitute(output, by_site(weights))(x)

        rows = min(max(BLOCK_NUMBERS // weights.size, 1), BLOCK_ROWS)
        needed = X1.dtype.itemsize * (3 * len(X1) * len(X2) + 6 * rows * weights.size)
        check_jax_memory(
            needed,
            f"A tangent kernel of {len(X1):,} by {len(X2):,} inputs and {weights.size:,} weights",
            "Use fewer inputs or neurons.",
        )

        def against_second(x1: Array) -> Array:
            first = gradient(weights, x1)
            return jax.lax.map(lambda x2: first @ gradient(weights, x2), X2, batch_size=rows)

        return jax.lax.map(against_second, X1, batch_size=rows).astype(X1.dtype)

    def add(total: Array, draw: Array) -> tuple[Array, None]:
        return total + of_draw(draw), None

    draws = jnp.arange(BATCHES * draws_per_batch(net, X1))
    zeros = jnp.zeros((len(X1), len(X2)), X1.dtype)
    # A gradient draws each network again, rather than keeping them all.
    return jax.lax.scan(jax.checkpoint(add), zeros, draws)[0] / len(draws)
