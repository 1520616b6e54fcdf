"""Building a large kernel tile by tile, so that memory stays near the size of the result."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

# A tile's intermediate arrays hold about this many numbers each, and so stay in the cache.
TILE_NUMBERS = 2**18


def tiled(
    kernel: Callable[[Array, Array], Array], X1: Array, X2: Array | None, numbers_per_pair: int
) -> Array:
    """kernel(X1, X2). Without X2 it is symmetric, and only one triangle is computed."""
    is_symmetric, X2 = X2 is None, X1 if X2 is None else X2
    pairs = max(TILE_NUMBERS // numbers_per_pair, 1)
    if len(X1) * len(X2) <= pairs:
        return kernel(X1, X2)
    rows = min(len(X1), max(math.isqrt(pairs), pairs // len(X2)))
    row_starts, rows = _starts(len(X1), rows)
    column_starts, columns = (row_starts, rows) if is_symmetric else _starts(len(X2), pairs // rows)
    corners = np.stack(np.meshgrid(row_starts, column_starts, indexing="ij"), -1).reshape(-1, 2)
    corners = corners[corners[:, 0] <= corners[:, 1]] if is_symmetric else corners

    # A gradient computes each tile again, rather than keeping every layer of them all.
    @jax.checkpoint
    def tile_at(corner: Array) -> Array:
        return kernel(
            jax.lax.dynamic_slice_in_dim(X1, corner[0], rows),
            jax.lax.dynamic_slice_in_dim(X2, corner[1], columns),
        )

    def fill(result: Array, corner: Array) -> tuple[Array, None]:
        tile = tile_at(corner)
        if is_symmetric:
            result = jax.lax.dynamic_update_slice(result, tile.T, (corner[1], corner[0]))
        return jax.lax.dynamic_update_slice(result, tile, (corner[0], corner[1])), None

    dtype = jax.eval_shape(kernel, X1[:1], X2[:1]).dtype
    return jax.lax.scan(fill, jnp.zeros((len(X1), len(X2)), dtype), jnp.int32(corners))[0]


def _starts(length: int, most: int) -> tuple[np.ndarray, int]:
    """Where even tiles start, and their size. The last may overlap the one before it."""
    count = math.ceil(length / most)
    size = math.ceil(length / count)
    return np.minimum(np.arange(count) * size, length - size), size
