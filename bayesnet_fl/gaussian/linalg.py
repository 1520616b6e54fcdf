"""Dense linear algebra, arranged the way that XLA runs fastest on a CPU."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

# Above this size, matrix products beat LAPACK's triangular solver.
LARGEST_DIRECT_SOLVE = 64


def transposed(matrix: Array) -> Array:
    """A transpose that XLA cannot fold into a product, whose slow path it would then take."""
    return jax.lax.optimization_barrier(matrix.T)


@jax.custom_jvp
def apply_weights(inputs: Array, weights: Array) -> Array:
    """inputs @ weights for two matrices, with a faster gradient in the weights."""
    return inputs @ weights


@apply_weights.defjvp
def _apply_weights_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    (inputs, weights), (d_inputs, d_weights) = primals, tangents
    # For a few columns, as in a readout, the transpose would cost more than it saves.
    flipped = transposed(inputs) if weights.shape[1] > 8 else inputs.T
    from_weights = jnp.tensordot(flipped, d_weights, (0, 0))
    return inputs @ weights, d_inputs @ weights + from_weights


def inverse_cholesky(matrix: Array) -> Array:
    """L⁻¹, where LLᵀ is the symmetric `matrix`."""
    return _invert_lower(jax.lax.linalg.cholesky(matrix, symmetrize_input=False))


def _invert_lower(root: Array) -> Array:
    size = len(root)
    if size <= LARGEST_DIRECT_SOLVE:
        # Solving from the right is twice as fast in OpenBLAS.
        identity = jnp.eye(size, dtype=root.dtype)
        return jax.lax.linalg.triangular_solve(root, identity, lower=True, transpose_a=True).T
    half = size // 2
    first, second = _invert_lower(root[:half, :half]), _invert_lower(root[half:, half:])
    zeros = jnp.zeros((half, size - half), root.dtype)
    return jnp.block([[first, zeros], [-second @ (root[half:, :half] @ first), second]])
