"""The Lyapunov exponent of finite random networks."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesnet_fl.checks import as_count, as_seed
from bayesnet_fl.fit import Estimate
from bayesnet_fl.memory import check_jax_memory
from bayesnet_fl.networks import RNN, Network
from bayesnet_fl.networks.sites import to_uniform
from bayesnet_fl.propagation.fixed_points import check_plain
from bayesnet_fl.runtime import double_precision


@double_precision()
def simulated_lyapunov(net: Network, *, networks: int = 32, seed: int = 0) -> Estimate:
    """The growth per layer of ln‖δh‖, for an infinitesimal δh in random networks like `net`.

    Their input has mean square 1. The first half of the layers is left out, so that the variance
    can settle: give `net` a `depth` of ten times `xi_q` or more.
    """
    check_plain(net)
    networks, key = as_count("networks", networks, 2), jax.random.key(as_seed(seed))
    if len(net.widths) < 2 or len(set(net.widths)) > 1:
        raise ValueError("`net` needs one `width`, and a `depth` of 2 at least, such as 100.")
    check_jax_memory(16 * net.widths[0] ** 2, "One layer of this network", "Use a narrower one.")
    growth = np.asarray(_log_growth(net, jax.random.split(key, networks)))
    if not np.isfinite(growth).all():
        raise ValueError(
            "The signal overflows, or dies out altogether. Use a wider or shallower network."
        )
    means = growth[:, growth.shape[1] // 2 :].mean(axis=1)
    return Estimate(float(means.mean()), float(means.std(ddof=1) / networks**0.5), "simulation")


@jax.jit
def _log_growth(net: Network, keys: Array) -> Array:
    """(networks, layers after the first)."""
    width = net.widths[0]

    def drawn(key: Array) -> tuple[Array, Array]:
        normals = jax.random.normal(key, (width + 1, width))
        weights = normals[1:] if net.is_gaussian else to_uniform(normals[1:])
        return weights * jnp.sqrt(net.g_hidden / width), jnp.sqrt(net.g_bias) * normals[0]

    def network(key: Array) -> Array:
        keys = jax.random.split(key, len(net.widths))
        shared = drawn(keys[1])

        def layer(carry: tuple[Array, Array], key: Array) -> tuple[tuple[Array, Array], Array]:
            weights, bias = shared if isinstance(net, RNN) else drawn(key)
            if isinstance(net, RNN) and net.bias == "redrawn":
                bias = jnp.sqrt(net.g_bias) * jax.random.normal(
                    jax.random.fold_in(key, 1), (width,)
                )
            activity, change = jax.jvp(net.phi, carry[:1], carry[1:])
            h, change = weights @ activity + bias, weights @ change
            length = jnp.linalg.norm(change)
            return (h, change / length), jnp.log(length)

        h, change = jax.random.normal(keys[0], (2, width))
        first = (
            jnp.sqrt(jnp.mean(jnp.asarray(net.g_in)) + net.g_bias) * h,
            change / jnp.linalg.norm(change),
        )
        return jax.lax.scan(layer, first, keys[1:])[1]

    return jax.lax.map(network, keys)
