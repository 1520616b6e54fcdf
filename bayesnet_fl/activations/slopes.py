"""Gaussian averages of an activation's slope, which carry gradients through a wide layer."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesnet_fl.activations.angles import angle
from bayesnet_fl.activations.base import Activation
from bayesnet_fl.activations.custom import Custom, Resolved
from bayesnet_fl.activations.named import Erf, Gelu, LeakyRelu, Linear, Sin, Tanh

# Within this many rounding errors of ±1, a correlation is that of parallel inputs.
PARALLEL_ROUNDINGS = 64
SMOOTH = (Linear, Erf, Tanh, Gelu, Sin)


def slope_average(phi: Activation, q1: Array, q2: Array, c: Array) -> Array:
    """⟨φ′(u)φ′(v)⟩, for the Gaussians of `Activation.average`."""
    if type(phi) in SMOOTH:
        # Price's theorem (1958): it is the derivative of ⟨φφ⟩ in the covariance.
        c = jnp.broadcast_to(c, jnp.broadcast_shapes(q1.shape, q2.shape, c.shape))
        return jax.jvp(lambda c: phi.average(q1, q2, c), (c,), (jnp.ones_like(c),))[1]
    if type(phi) is LeakyRelu:
        return phi.slope + (1 - phi.slope) ** 2 * _both_positive(q1, q2, c)
    # A user's own average may clip the correlation, and then has the wrong derivative at ±1.
    series = Custom(_Slope(phi))
    return (Resolved(series) if isinstance(phi, Resolved) else series).average(q1, q2, c)


def truncated(phi: Activation) -> Activation | None:
    """If the slope is averaged by a series, φ without what that series leaves out."""
    return None if type(phi) in (*SMOOTH, LeakyRelu) else Resolved(Custom(phi))


@dataclass(frozen=True)
class _Slope:
    phi: Activation

    def __call__(self, h: Array) -> Array:
        return jax.jvp(self.phi, (h,), (jnp.ones_like(h),))[1]


def _both_positive(q1: Array, q2: Array, c: Array) -> Array:
    """The probability that u and v both are: (π − arccos ρ)/(2π)."""
    rho = c / (jnp.sqrt(jnp.where(q1 > 0, q1, 1)) * jnp.sqrt(jnp.where(q2 > 0, q2, 1)))
    # The arccosine would turn a rounding error ε into √ε, and a singular kernel into a regular one.
    is_parallel = jnp.abs(rho) > 1 - PARALLEL_ROUNDINGS * jnp.finfo(rho.dtype).eps
    inner = jnp.where(is_parallel, 0, rho)
    arcsine = angle(inner, jnp.sqrt((1 - inner) * (1 + inner)))
    return jnp.where(is_parallel, (1 + jnp.sign(rho)) / 4, 1 / 4 + arcsine / (2 * np.pi))
