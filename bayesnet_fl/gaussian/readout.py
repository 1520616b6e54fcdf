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
from jax.typing import ArrayLike, DTypeLike

from bayesnet_fl.gaussian.linalg import (
    cholesky,
    invert_lower,
    lower_gram,
    solve,
    transposed,
    whiten,
)
from bayesnet_fl.runtime import full_products


def scaled_features(features: Array, g_out: ArrayLike, g_bias: ArrayLike | None) -> Array:
    """Return F, whose weights are unit normals. A bias is one more, constant, feature."""
    points, neurons = features.shape
    # In the orientation of `linalg.dense`, so that the transposes cancel.
    is_tall = points > neurons
    gain = jnp.sqrt(g_out / neurons).astype(features.dtype)
    scaled = (features.T if is_tall else features) * gain
    if g_bias is not None:
        constant = jnp.full((1, points) if is_tall else (points, 1), jnp.sqrt(g_bias), scaled.dtype)
        scaled = jnp.concatenate([scaled, constant], axis=0 if is_tall else 1)
    return scaled.T if is_tall else scaled


class ReadoutPosterior(NamedTuple):
    """The Gaussian posterior of w, given features F and labels of shape (points, outputs).

    Attributes:
        rows: F or Fᵀ, whichever has fewer rows.
        root: The Cholesky factor of rows·rowsᵀ + κI. No jitter is added.
        mean: The posterior mean of w, (neurons, outputs).
        log_evidence: Σ ln N(column | 0, A) over the columns of y.
    """

    rows: Array
    y: Array
    noise: Array
    root: Array
    mean: Array
    log_evidence: Array

    @classmethod
    def of(
        cls, F: Array, y: Array, noise: ArrayLike, dtype: DTypeLike | None = None
    ) -> "ReadoutPosterior":
        """Only `log_evidence` has a derivative, which is a fast one.

        `dtype` is the precision of the Gram matrix and all that follows from it; by default F's.
        """
        return _conditioned(F, y, jnp.asarray(noise, dtype or F.dtype))

    @classmethod
    def differentiable(cls, F: Array, y: Array, noise: Array) -> "ReadoutPosterior":
        return _solve(F, y, noise)[0]

    @property
    def is_wide(self) -> bool:
        return len(self.rows) == len(self.y)

    @property
    def F(self) -> Array:
        return self.rows if self.is_wide else self.rows.T

    @property
    def whitener(self) -> Array:
        return invert_lower(self.root)

    @property
    def normals_shape(self) -> tuple[int, int]:
        """The unit normals that `draw` takes."""
        return len(self.mean) + self.is_wide * len(self.y), self.y.shape[1]

    def draw(self, normals: Array) -> Array:
        """One draw of w; with more neurons than points, by Matheron's rule."""
        if not self.is_wide:
            return self.mean + jnp.sqrt(self.noise) * whiten(self.root, normals, transpose=True)
        w, errors = jnp.split(normals, [len(self.mean)])
        explained = solve(self.root, self.rows @ w + jnp.sqrt(self.noise) * errors)
        return self.mean + w - _times_transpose(self.rows, explained)

    def variance(self, F_new: Array) -> Array:
        """The variance of F_new·w, for each row."""
        if not self.is_wide:
            return self.noise * jnp.sum(whiten(self.root, F_new.T) ** 2, axis=0)
        F_new = F_new.astype(self.root.dtype)
        if len(F_new) < F_new.shape[1]:
            explained = whiten(self.root, self.rows @ F_new.T).T
        else:
            explained = F_new @ whiten(self.root, self.rows).T
        return jnp.maximum(jnp.sum(F_new**2, axis=1) - jnp.sum(explained**2, axis=1), 0)

    def held_out(self) -> tuple[Array, Array]:
        """a = A⁻¹y and diag A⁻¹, from which each label's leave-one-out density follows."""
        if self.is_wide:
            return solve(self.root, self.y), jnp.sum(self.whitener**2, axis=0)
        leverage = jnp.sum(whiten(self.root, self.rows) ** 2, axis=0)
        return (self.y - self.F @ self.mean) / self.noise, (1 - leverage) / self.noise

    def training_covariance(self) -> Array:
        """Of F·w."""
        if self.is_wide:
            precision = solve(self.root, jnp.eye(len(self.y)))
            return self.noise * (jnp.eye(len(self.y)) - self.noise * precision)
        whitened = whiten(self.root, self.rows)
        return self.noise * whitened.T @ whitened

    def expected_loss(self) -> Array:
        """The mean of ½‖y − Fw‖² over w."""
        fitted_directions = len(self.rows) - self.noise * jnp.sum(self.whitener**2)
        spread = self.y.shape[1] * self.noise * fitted_directions
        return (jnp.sum((self.y - self.F @ self.mean) ** 2) + spread) / 2


@jax.custom_jvp
def log_marginal(F: Array, y: Array, noise: Array) -> Array:
    """Return Σ ln N(column | 0, A) over the columns of y."""
    return _solve(F, y, noise)[0].log_evidence


@log_marginal.defjvp
def _log_marginal_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    # By hand: differentiating through the Cholesky factorisation costs several times as much.
    posterior, gradients = _solve(*primals)
    return posterior.log_evidence, _change(gradients, tangents)


@jax.custom_jvp
def _conditioned(F: Array, y: Array, noise: Array) -> ReadoutPosterior:
    return _solve(F, y, noise)[0]


@_conditioned.defjvp
def _conditioned_jvp(primals: Any, tangents: Any) -> tuple[ReadoutPosterior, ReadoutPosterior]:
    posterior, gradients = _solve(*primals)
    still = jax.tree.map(jnp.zeros_like, posterior)
    return posterior, still._replace(log_evidence=_change(gradients, tangents))


def _change(gradients: tuple[Array, ...], tangents: Any) -> Array:
    """The first gradient is that in `rows`, and the first tangent that of F."""
    d_F, *others = tangents
    d_rows = d_F if len(d_F) <= d_F.shape[1] else d_F.T
    changes = [jnp.sum(g * t) for g, t in zip(gradients, (d_rows, *others), strict=True)]
    return sum(changes[1:], changes[0])


@full_products()
def _solve(F: Array, y: Array, noise: Array) -> tuple[ReadoutPosterior, tuple[Array, ...]]:
    """With a = A⁻¹y and k outputs: ∂F = (aaᵀ − kA⁻¹)F, ∂y = −a, ∂κ = (‖a‖² − k tr A⁻¹)/2.

    The Gram matrix squares F's condition number, so it takes the precision of `noise`, which may
    be wider. The products that make up ∂F lose no more than F has lost already, and keep its own.
    """
    (points, neurons), outputs = F.shape, y.shape[1]
    rows = F if points <= neurons else transposed(F)
    precise = rows.astype(jnp.promote_types(F.dtype, noise.dtype))
    root = cholesky(lower_gram(precise) + noise * jnp.eye(len(rows), dtype=F.dtype))
    solved = solve(root.astype(F.dtype), rows)
    log_det = 2 * jnp.sum(jnp.log(jnp.diag(root)))
    trace = jnp.sum(invert_lower(root.astype(F.dtype)) ** 2)
    if points <= neurons:
        whitened = whiten(root, y)
        a = whiten(root, whitened, transpose=True)
        w, misfit = _times_transpose(precise, a), jnp.sum(whitened**2)
    else:
        w = solve(root, precise @ y)
        a = (y - _times_transpose(precise, w)) / noise
        # w minimises this sum, so its rounding error enters only at second order.
        misfit = noise * jnp.sum(a**2) + jnp.sum(w**2)
        log_det += (points - neurons) * jnp.log(noise)
        trace += (points - neurons) / noise
    value = -(misfit + outputs * (log_det + points * math.log(2 * math.pi))) / 2
    left, right = (v.astype(F.dtype) for v in ((a, w) if points <= neurons else (w, a)))
    # An outer product fuses with what follows.
    pull = left * right.T if outputs == 1 else left @ right.T
    gradients = pull - outputs * solved, -a, (jnp.sum(a**2) - outputs * trace) / 2
    return ReadoutPosterior(rows, y, noise, root, w, value), gradients


def _times_transpose(matrix: Array, columns: Array) -> Array:
    """matrixᵀ @ columns, without moving the matrix."""
    return (columns.T @ matrix).T
