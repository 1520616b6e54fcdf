"""Kernel scaling's distribution of the labels, in JAX, for the likelihood and for tuning."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from bayesnet_fl.gaussian.scale_mixture import ScalePrior, scale_prior
from bayesnet_fl.networks import Network
from bayesnet_fl.networks.kernels import hidden_kernel


def check_mixable(net: Network, outputs: int, remedy: str) -> None:
    if outputs > 1 or (isinstance(net.noise, float) and net.noise == 0):
        raise ValueError(
            f"Kernel scaling's evidence needs one output, and `noise` above 0. {remedy}"
        )


def label_noise(net: Network, sample_weight: ArrayLike | None, dtype: DTypeLike) -> Array:
    """As `Problem.noise`, but for variances and weights that may be traced."""
    noise = jnp.asarray(net.label_model.noise, dtype)
    if sample_weight is None:
        return noise
    return jnp.atleast_2d(noise) / jnp.asarray(sample_weight, dtype)[:, None]


def mixture_parts(
    net: Network, X: Array, y: Array, noise: Array
) -> tuple[Array, Array, Array, ScalePrior]:
    """The arguments of `log_mixture`, in the precision of X."""
    prior = scale_prior(net.widths, len(X), net.parameterization == "mean_field")
    scaled = net.readout_gain * hidden_kernel(net, X, None)
    rest = net.readout_bias + jnp.diag(jnp.broadcast_to(noise, (len(X), 1))[:, 0])
    return scaled, rest, y.ravel(), ScalePrior(*(jnp.asarray(v, X.dtype) for v in prior))
