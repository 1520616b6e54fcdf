"""Neurons in a cavity's fields, with their readout weights a integrated out.

A neuron adds u = ψa to the output. It has one a for each of its J positions, so the features of M
of them are ψ, (points, J, M). Under the field b and the reaction Λ, with s = ψᵀΛψ:

    a ~ N((1 + s)⁻¹ψᵀb, (1 + s)⁻¹),   ln⟨exp(bᵀu − uᵀΛu/2)⟩ = ln det W + ‖Wψᵀb‖²/2

W is the inverse Cholesky factor of 1 + s, (J, J, M).
"""

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular

from bayesnet_fl.networks import Network
from bayesnet_fl.networks.finite import Weights, activity


def contributions(wide: Network, weights: Weights, X: Array, neurons: float) -> Array:
    """ψ of the particles in `wide`, as parts of a network of so many `neurons`."""
    phi = activity(wide, weights, X)[-1].reshape(len(X), -1, wide.widths[0])
    return phi * jnp.sqrt(wide.readout_gain / (neurons * phi.shape[1])).astype(phi.dtype)


def screening(psi: Array, reaction: Array) -> Array:
    """W, in the precision of `reaction`."""
    points, positions, _ = psi.shape
    psi = psi.astype(reaction.dtype)
    # Λ is symmetric, so the gradient needs no second product with it.
    felt = jax.lax.stop_gradient(reaction @ psi.reshape(points, -1)).reshape(psi.shape)
    if positions == 1:
        s = jnp.sum(psi * felt, axis=0)
        return jax.lax.rsqrt(1 + 2 * s - jax.lax.stop_gradient(s))[None]
    s, identity = jnp.einsum("pim,pjm->mij", psi, felt), jnp.eye(positions, dtype=psi.dtype)
    root = jnp.linalg.cholesky(identity + s + s.mT - jax.lax.stop_gradient(s))
    return solve_triangular(root, jnp.broadcast_to(identity, s.shape), lower=True).transpose(
        1, 2, 0
    )


def screened(W: Array, values: Array) -> Array:
    """W times each neuron's J `values`, (…, J, M)."""
    return values * W[0] if len(W) == 1 else jnp.einsum("ijm,...jm->...im", W, values)


def overlaps(W: Array, psi: Array, field: Array) -> Array:
    """Wψᵀb, (J, M)."""
    return screened(W, jnp.tensordot(field, psi.astype(field.dtype), 1))


def readout_squares(W: Array, overlap: Array) -> Array:
    """⟨a²⟩ of each neuron, on average over its positions."""
    mean = screened(W.swapaxes(0, 1), overlap)
    return (jnp.sum(W**2, axis=(0, 1)) + jnp.sum(mean**2, axis=0)) / len(W)
