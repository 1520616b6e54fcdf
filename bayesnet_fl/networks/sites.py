"""Weights as NumPyro sites. They are unit normals, whatever their prior."""

import threading
from typing import Any

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array

# The second readout has the sites w_noise and b_noise.
NOISE_LAYER, PRECISION_SITE = "noise", "precision"
# NumPyro keeps one stack of handlers for the whole process, so threads take turns to trace.
HANDLER_LOCK = threading.RLock()


def to_uniform(normals: Array) -> Array:
    """Unit normals, carried to the uniform distribution of the same variance."""
    return 3**0.5 * jax.lax.erf(normals / 2**0.5)


def unit_normal(site: str, shape: tuple[int, ...], variance: Any) -> Array:
    """`variance` is that of the weights which these stand for. It sets their weight decay."""
    prior = dist.Normal().expand(shape).to_event(len(shape))
    return jnp.asarray(numpyro.sample(site, prior, infer={"weight_variance": variance}))


def wrappers(fn: dist.Distribution) -> list[dist.Distribution]:
    """From a site's own distribution down to the one that it masks, expands or transforms."""
    return [fn, *wrappers(fn.base_dist)] if hasattr(fn, "base_dist") else [fn]


def unwrapped(fn: dist.Distribution) -> dist.Distribution:
    while isinstance(fn, dist.Independent | dist.ExpandedDistribution):
        fn = fn.base_dist
    return fn
