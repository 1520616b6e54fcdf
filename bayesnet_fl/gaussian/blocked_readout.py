"""The evidence of an integrated readout, summed over blocks of rows that stay in the cache.

One pass finds the readout's posterior. Given that, the gradient is a sum over the rows, so a second
pass computes each block's features again, which is faster than fetching them from memory.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from bayesnet_fl.gaussian.linalg import VECTOR_LENGTH, cholesky, solve
from bayesnet_fl.runtime import full_products

MOST_BLOCK_ROWS = 2000


class Block(NamedTuple):
    """Features (rows, neurons), labels (rows, 1), and noise variances: one, or one for each row."""

    F: Array
    y: Array
    noise: Array


@full_products()
def log_evidence(
    block_at: Callable[[Array, Callable[[Array], Array]], Block],
    position: Array,
    points: int,
    dtype: DTypeLike,
) -> Array:
    """ln N(y | 0, FFᵀ + diag(noise)), with a first derivative in `position` alone.

    Args:
        block_at: From a position, and a function that takes the block's rows of an array.
        position: A vector.
        points: The number of rows.
        dtype: The precision of a block's Gram matrix.
    """
    count = math.ceil(points / MOST_BLOCK_ROWS)
    size = VECTOR_LENGTH * math.ceil(points / count / VECTOR_LENGTH)
    starts, held = jnp.arange(0, points, size), jax.lax.stop_gradient(position)

    def block(position: Array, start: Array) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
        """Fᵀ and the noise, which depend on the position; then the labels, and which rows count."""
        # The last block overlaps the one before it.
        first = jnp.minimum(start, points - size)
        F, y, noise = block_at(position, lambda v: jax.lax.dynamic_slice_in_dim(v, first, size))
        is_new = (first + jnp.arange(size) >= start).astype(F.dtype)
        return (F.T, noise.astype(F.dtype).ravel()), (y[:, 0], is_new)

    def moments(start: Array) -> tuple[Array, Array]:
        (rows, noise), (y, is_new) = block(held, start)
        # A noise that all rows share divides the sums, so that it adds no rounding to their terms.
        unit = noise.max()
        root = is_new * jnp.sqrt(unit / noise)
        rows = (rows * root).astype(dtype)
        return (rows @ rows.T).astype(float) / unit, (rows @ (y * root)).astype(float) / unit

    gram, overlap = (own.sum(axis=0) for own in jax.lax.map(moments, starts))
    identity = jnp.eye(len(gram))
    root = cholesky(gram + identity)
    w = solve(root, overlap[:, None])[:, 0].astype(position.dtype)
    covariance = solve(root, identity).astype(position.dtype)
    mean_leverage = (len(gram) - jnp.trace(covariance)) / points

    def terms(start: Array) -> tuple[Array, Array]:
        (rows, noise), pull_back, (y, is_new) = jax.vjp(
            lambda x: block(x, start), held, has_aux=True
        )
        residuals = y - w.astype(dtype) @ rows.astype(dtype)
        value = -jnp.sum(is_new * (residuals**2 / noise + jnp.log(noise)), dtype=float) / 2
        r, solved, precision = residuals.astype(y.dtype), covariance @ rows, is_new / noise
        leverage = mean_leverage if len(noise) == 1 else jnp.sum(rows * solved, axis=0) / noise
        on_noise = (precision * (r**2 / noise + leverage - 1) / 2).reshape(len(noise), -1).sum(1)
        return value, pull_back(((w[:, None] * r - solved) * precision, on_noise))[0]

    value, gradient = (own.sum(axis=0) for own in jax.lax.map(terms, starts))
    # w minimises the misfit plus its own norm, so its rounding error enters only at second order.
    value -= jnp.sum(w.astype(float) ** 2) / 2 + jnp.sum(jnp.log(jnp.diag(root)))
    return value - points * math.log(2 * math.pi) / 2 + gradient @ (position - held)
