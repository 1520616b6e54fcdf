"""An activation's Gaussian averages and their slopes, for two inputs of equal variance."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesnet_fl.activations.base import Activation
from bayesnet_fl.runtime import double_precision

# Roots are bracketed on these variances. Below them counts as 0, and above them as unbounded.
VARIANCES = np.geomspace(1e-12, 1e8, 801)


class Averages(NamedTuple):
    """Over u and v of variance q and correlation c.

    Attributes:
        product: ⟨φ(u)φ(v)⟩.
        slope: ⟨φ′(u)φ′(v)⟩, which is the product's derivative in the covariance (Price, 1958).
        growth: The product's derivative in q at fixed c.
    """

    product: Any
    slope: Any
    growth: Any


@double_precision()
def averages(phi: Activation, q: Any, c: Any = 1.0) -> Averages:
    q, c = np.broadcast_arrays(np.asarray(q, float), np.asarray(c, float))
    return Averages(*map(np.asarray, _averages(phi, q, c)))


@partial(jax.jit, static_argnames="phi")
def _averages(phi: Activation, q: Array, c: Array) -> tuple[Array, Array, Array]:
    ones = jnp.ones_like(q)
    product, slope = jax.jvp(lambda covariance: phi.average(q, q, covariance), (c * q,), (ones,))
    return product, slope, jax.jvp(lambda q: phi.average(q, q, c * q), (q,), (ones,))[1]
