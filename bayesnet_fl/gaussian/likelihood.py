"""The integrated readout as a NumPyro distribution."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from bayesnet_fl.gaussian.callers import unmasked
from bayesnet_fl.gaussian.joint import JointLabels
from bayesnet_fl.gaussian.process import held_out_log_density
from bayesnet_fl.gaussian.readout import ReadoutPosterior, log_marginal, scaled_features
from bayesnet_fl.gaussian.weighted_readout import WeightedReadout, conditioned
from bayesnet_fl.runtime import full_products


class Readout(JointLabels):
    """y ~ N(0, g_out·FFᵀ/N + g_bias + noise·I) for features F of shape (P, N).

    It is the likelihood of a linear readout with weights N(0, g_out/N), integrated out. A model
    that ends in it leaves the sampler only its hidden weights, whose posterior is far easier.

    Args:
        features: The last hidden layer, (points, neurons).
        g_out: N times the variance of a readout weight.
        noise: Variance of the label noise: a number, or an array that broadcasts to the labels.
        g_bias: Variance of the readout's bias; by default there is none.
        outputs: The labels' independent columns; by default they are (points,).
    """

    pytree_data_fields = ("scaled", "g_out", "g_bias")

    @full_products()
    def __init__(
        self,
        features: ArrayLike,
        g_out: ArrayLike,
        noise: ArrayLike,
        *,
        g_bias: ArrayLike | None = None,
        outputs: int | None = None,
        validate_args: bool | None = None,
    ) -> None:
        features = jnp.asarray(unmasked("`features`", features))
        if features.ndim != 2:
            raise ValueError(f"`features` must have shape (points, neurons), not {features.shape}.")
        features = features.astype(jnp.result_type(features, 1.0))
        for name, variance in {"g_out": g_out, "g_bias": g_bias}.items():
            _check_variance(name, variance)
        self.scaled = scaled_features(features, g_out, g_bias)
        self.g_out, self.g_bias = g_out, g_bias
        super().__init__(len(features), outputs, validate_args)
        self.noise = _checked_noise(noise, self.event_shape).astype(features.dtype)

    @full_products()
    def predict(self, y: ArrayLike, features: ArrayLike) -> tuple[Array, Array]:
        """The mean and variance of the noiseless output at new `features`, given the labels `y`."""
        y, features = unmasked("`y`", y), unmasked("`features`", features)
        labels = jnp.asarray(y, self.scaled.dtype).reshape(len(self.scaled), -1)
        F_new = scaled_features(jnp.asarray(features, labels.dtype), self.g_out, self.g_bias)
        posterior = self._posterior(labels)
        mean = (F_new @ posterior.mean).reshape(len(F_new), *self.event_shape[1:])
        variance = posterior.variance(F_new)
        return mean, variance[:, 0] if variance.shape[1:] == (1,) else variance

    def _draw(self, key: Array, shape: tuple[int, ...]) -> Array:
        (points, neurons), outputs = self.scaled.shape, shape[-1]
        normals = jax.random.normal(key, (*shape[:-2], neurons + points, outputs))
        w, errors = jnp.split(normals, [neurons], axis=-2)
        return jnp.einsum("pn,...nk->...pk", self.scaled, w) + jnp.sqrt(self.noise) * errors

    def _log_density(self, y: Array) -> Array:
        if self.noise.ndim:
            return conditioned(self.scaled, y, self.noise).log_evidence
        return log_marginal(self.scaled, y, self.noise)

    def _held_out(self, y: Array) -> Array:
        return held_out_log_density(*self._posterior(y).held_out())

    def _posterior(self, y: Array) -> ReadoutPosterior | WeightedReadout:
        return conditioned(self.scaled, y, self.noise, solve=ReadoutPosterior.differentiable)


def _checked_noise(noise: ArrayLike, shape: tuple[int, ...]) -> Array:
    """A number, or (points or 1, outputs or 1)."""
    values = jnp.asarray(unmasked("`noise`", noise))
    if not values.ndim:
        _check_variance("noise", noise)
        return values
    sizes = zip(values.shape[::-1], shape[::-1], strict=False)
    if values.ndim > len(shape) or any(own not in (1, size) for own, size in sizes):
        raise ValueError(f"`noise` has shape {values.shape}, but the labels have {shape}.")
    if not isinstance(values, jax.core.Tracer) and not (values > 0).all():
        raise ValueError("`noise` is an array of variances, so each must be above 0.")
    return values[:, None] if len(shape) == 1 else jnp.atleast_2d(values)


def _check_variance(name: str, variance: Any) -> None:
    if variance is None:
        return
    if jnp.ndim(variance) != 0:
        raise ValueError(
            f"`{name}` must be one number, not an array of shape {jnp.shape(variance)}."
        )
    if not isinstance(variance, jax.core.Tracer) and not float(variance) >= 0:
        raise ValueError(f"`{name}` is a variance, so it must be at least 0, not {variance}.")
