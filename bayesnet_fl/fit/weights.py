"""Kept draws of the weights, {site: (chains, draws, …)}, as users ask for them."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesnet_fl.memory import check_memory
from bayesnet_fl.networks import Network
from bayesnet_fl.networks.finite import Weights, activity, layer_sizes, weight_sites
from bayesnet_fl.networks.sites import to_uniform
from bayesnet_fl.runtime import double_precision


def kept_shape(weights: Weights) -> tuple[int, int]:
    """(chains, draws)."""
    return next(iter(weights.values())).shape[:2]


def check_kept(weights: Weights) -> None:
    if kept_shape(weights)[1] == 0:
        raise ValueError(
            "This fit kept no weights, which `get_samples`, features, hidden kernels, `agreement`, "
            "`draw` and predictions away from its `X_test` all need. Sample again with a larger "
            "`keep`."
        )


def one_by_one(weights: Weights) -> list[dict[str, np.ndarray]]:
    """Each draw's weights, chain after chain."""
    check_kept(weights)
    indices = np.ndindex(kept_shape(weights))
    return [{site: w[index] for site, w in weights.items()} for index in indices]


def realised(net: Network, weights: Weights) -> tuple[Network, dict[str, Array]]:
    """One draw in float64: the network with that draw's variances, and its weights."""
    precise = {site: w.astype(jnp.float64) for site, w in weights.items()}
    return net.given(precise), precise


@double_precision()
def activities(net: Network, weights: Weights, X: np.ndarray, layer: int) -> np.ndarray:
    """φ(h), (draws, points, neurons)."""
    draws, neurons = one_by_one(weights), layer_sizes(net, X)[layer]
    check_memory(
        8 * len(draws) * len(X) * neurons,
        f"{neurons:,} features of {len(X):,} rows in {len(draws):,} draws",
        "Ask for fewer rows at a time.",
    )
    result = np.empty((len(draws), len(X), neurons))
    for index, draw in enumerate(draws):
        result[index] = _activity(net, draw, X, layer)
    return result


@double_precision()
def multiplied_out(net: Network, weights: Weights, X: np.ndarray) -> dict[str, np.ndarray]:
    """The weights as the network multiplies by them. Inferred variances stay as they are."""
    return jax.tree.map(np.array, _scaled(net, dict(weights), X[:1]))


@partial(jax.jit, static_argnames="layer")
def _activity(net: Network, weights: Weights, X: Array, layer: int) -> Array:
    return activity(*realised(net, weights), X)[layer]


@jax.jit
@partial(jax.vmap, in_axes=(None, 0, None))
@partial(jax.vmap, in_axes=(None, 0, None))
def _scaled(net: Network, weights: dict[str, Array], X: Array) -> dict[str, Array]:
    scaled = dict(weights)
    for name, site in weight_sites(net.given(weights).model, X, None).items():
        if "weight_variance" not in site["infer"]:
            raise ValueError(
                f"{type(net).__name__} scales the site {name!r} in its own code. Leave `scaled` "
                "out, and apply that scale yourself."
            )
        if name in weights:
            unit = to_uniform(weights[name]) if net._is_uniform(name) else weights[name]
            scaled[name] = (jnp.sqrt(site["infer"]["weight_variance"]) * unit).astype(unit.dtype)
    return scaled
