"""A linear readout with Gaussian weights, integrated out.

With scaled features F (points × neurons), unit-normal weights w and noise variance κ, each column
of the labels is N(0, A), with A = FFᵀ + κI. The smaller of FFᵀ and FᵀF is factored, so no
points × points matrix exists when there are more points than neurons.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from numpyro.distributions import Distribution, constraints

from bayesnet_fl.gaussian.linalg import inverse_cholesky, transposed


def scaled_features(features: Array, g_out: ArrayLike, g_bias: ArrayLike | None) -> Array:
    """Return F, whose weights are unit normals. A bias is one more, constant, feature."""
    scaled = features * jnp.sqrt(g_out / features.shape[1]).astype(features.dtype)
    if g_bias is None:
        return scaled
    constant = jnp.full((len(features), 1), jnp.sqrt(g_bias), features.dtype)
    return jnp.concatenate([scaled, constant], axis=1)


class Readout(Distribution):
    """y ~ N(0, g_out·FFᵀ/N + g_bias + noise·I) for features F of shape (P, N).

    With `outputs`, y has that many independent columns. All three parameters are variances.
    """

    pytree_data_fields = ("scaled", "noise")

    def __init__(
        self,
        features: Array,
        g_out: ArrayLike,
        noise: ArrayLike,
        *,
        g_bias: ArrayLike | None = None,
        outputs: int | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self.scaled = scaled_features(features, g_out, g_bias)
        self.noise = jnp.asarray(noise, features.dtype)
        event_shape = (len(features),) if outputs is None else (len(features), outputs)
        super().__init__((), event_shape, validate_args=validate_args)

    @property
    def support(self) -> Any:
        return constraints.independent(constraints.real, len(self.event_shape))

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        (points, neurons), outputs = self.scaled.shape, math.prod(self.event_shape[1:])
        normals = jax.random.normal(key, (*sample_shape, neurons + points, outputs))
        w, errors = jnp.split(normals, [neurons], axis=-2)
        y = jnp.einsum("pn,...nk->...pk", self.scaled, w) + jnp.sqrt(self.noise) * errors
        return y.reshape(*sample_shape, *self.event_shape)

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        y = jnp.asarray(value, self.scaled.dtype)
        if y.ndim > len(self.event_shape):
            return jax.vmap(self.log_prob)(y)
        return log_marginal(self.scaled, y.reshape(len(self.scaled), -1), self.noise)


@jax.custom_jvp
def log_marginal(F: Array, y: Array, noise: Array) -> Array:
    """Return Σ ln N(column | 0, A) over the columns of y."""
    return _value_and_gradients(F, y, noise)[0]


@log_marginal.defjvp
def _log_marginal_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    # By hand: differentiating through the Cholesky factorisation costs several times as much.
    value, gradients = _value_and_gradients(*primals)
    changes = [jnp.sum(g * t) for g, t in zip(gradients, tangents, strict=True)]
    return value, sum(changes[1:], changes[0])


def _value_and_gradients(F: Array, y: Array, noise: Array) -> tuple[Array, tuple[Array, ...]]:
    """With a = A⁻¹y and k outputs: ∂F = (aaᵀ − kA⁻¹)F, ∂y = −a, ∂κ = (‖a‖² − k tr A⁻¹)/2."""
    (points, neurons), outputs = F.shape, y.shape[1]
    whitener = _whitener(F, noise)
    inverse = transposed(whitener) @ whitener
    log_det = -2 * jnp.sum(jnp.log(jnp.diag(whitener)))
    trace = jnp.sum(whitener**2)
    if points <= neurons:
        whitened = whitener @ y
        a = whitener.T @ whitened
        w, misfit, solved = F.T @ a, jnp.sum(whitened**2), inverse @ F
    else:
        w = whitener.T @ (whitener @ (F.T @ y))
        a = (y - F @ w) / noise
        # w minimises this sum, so its rounding error enters only at second order.
        misfit, solved = noise * jnp.sum(a**2) + jnp.sum(w**2), F @ inverse
        log_det += (points - neurons) * jnp.log(noise)
        trace += (points - neurons) / noise
    value = -(misfit + outputs * (log_det + points * math.log(2 * math.pi))) / 2
    pull = a * w.T if outputs == 1 else a @ w.T  # The outer product fuses with what follows.
    return value, (pull - outputs * solved, -a, (jnp.sum(a**2) - outputs * trace) / 2)


class ReadoutPosterior(NamedTuple):
    """The Gaussian posterior of w, given features F and labels y of shape (points, outputs)."""

    F: Array
    y: Array
    noise: Array
    whitener: Array

    @classmethod
    def of(cls, F: Array, y: Array, noise: ArrayLike) -> "ReadoutPosterior":
        variance = jnp.asarray(noise, F.dtype)
        return cls(F, y, variance, _whitener(F, variance))

    def mean(self) -> Array:
        return self._regress(self.y)

    def draw(self, normals: Array) -> Array:
        """Turn (neurons + points, outputs) unit normals into one draw of w, by Matheron's rule."""
        w, errors = jnp.split(normals, [self.F.shape[1]])
        return w + self._regress(self.y - self.F @ w - jnp.sqrt(self.noise) * errors)

    def variance(self, F_new: Array) -> Array:
        """The variance of F_new·w, for each row."""
        if self._is_wide():
            explained = F_new @ (self.whitener @ self.F).T
            return jnp.maximum(jnp.sum(F_new**2, axis=1) - jnp.sum(explained**2, axis=1), 0)
        return self.noise * jnp.sum((F_new @ self.whitener.T) ** 2, axis=1)

    def _is_wide(self) -> bool:
        return self.F.shape[0] <= self.F.shape[1]

    def _regress(self, y: Array) -> Array:
        if self._is_wide():
            return self.F.T @ (self.whitener.T @ (self.whitener @ y))
        return self.whitener.T @ (self.whitener @ (self.F.T @ y))


def _whitener(F: Array, noise: Array) -> Array:
    """The inverse Cholesky factor of the smaller Gram matrix plus κI. No jitter is added."""
    gram = F @ F.T if F.shape[0] <= F.shape[1] else transposed(F) @ F
    return inverse_cholesky(gram + noise * jnp.eye(len(gram), dtype=F.dtype))
