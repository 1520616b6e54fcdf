"""The theories that are proper distributions of the labels."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import cho_solve, solve_triangular
from jax.typing import ArrayLike

from bayesnet_fl.distributions.base import TheoryLikelihood
from bayesnet_fl.gaussian.process import held_out_log_density
from bayesnet_fl.gaussian.scale_mixture import CUT_OFF, held_out_mixture, is_cut_off, log_mixture
from bayesnet_fl.networks import Network
from bayesnet_fl.theory.scaling.mixture import check_mixable, mixture_parts


class NNGP(TheoryLikelihood):
    """y ~ N(0, `net.kernel(X)` + noise·I): the network at infinite width.

    Args:
        net: The network.
        X: Inputs, with one row per point.
        outputs: The labels' independent columns; by default they are (points,), or have a column
            for each of several entries of `noise`.
        sample_weight: Row i has the variance noise/weight_i.
    """

    def _check_prior(self, net: Network) -> None:
        """At infinite width, only the weights' variance counts."""

    def _draw(self, key: Array, shape: tuple[int, ...]) -> Array:
        normals = jax.random.normal(key, shape, self.X.dtype)
        roots = self._roots()
        if len(roots) == 1:
            return jnp.einsum("pq,...qk->...pk", roots[0], normals)
        return jnp.einsum("kpq,...qk->...pk", roots, normals)

    def _log_density(self, y: Array) -> Array:
        return gaussian_log_density(self._roots(), y)

    def _held_out(self, y: Array) -> Array:
        def terms(root: Array, own: Array) -> Array:
            precision = cho_solve((root, True), jnp.eye(len(y), dtype=y.dtype))
            return held_out_log_density(precision @ own, jnp.diag(precision))

        roots = self._roots()
        return jax.vmap(terms)(roots, grouped(y, len(roots))).sum(axis=0)

    def _roots(self) -> Array:
        return label_roots(self.net.kernel(self.X), self.noise)


class ScaledKernel(TheoryLikelihood):
    """y ~ ∫ p(s) N(0, s·g_out⟨φφᵀ⟩ + g_bias + noise·I) ds, for one output and noise above 0.

    s is the product of one χ²(N_l)/N_l for each hidden layer. For a linear network without biases,
    this is the exact distribution of the labels.

    Args:
        net: The network.
        X: Inputs, with one row per point.
        outputs: 1 if the labels are a column; by default they are (points,).
        sample_weight: Row i has the variance noise/weight_i.
    """

    def _check(self, net: Network, outputs: int) -> None:
        check_mixable(net, outputs, "Use `NNGP`.")

    def _draw(self, key: Array, shape: tuple[int, ...]) -> Array:
        K, D, _, prior = mixture_parts(self.net, self.X, jnp.zeros(len(self.X)), self.noise)
        keys = jax.random.split(key)
        chosen = jax.random.choice(keys[0], prior.scales, shape[:-2], p=jnp.exp(prior.log_mass))
        # K may be singular, so it has no Cholesky factor.
        eigenvalues, vectors = jnp.linalg.eigh(K)
        roots = [vectors * jnp.sqrt(jnp.maximum(eigenvalues, 0))[None], jnp.linalg.cholesky(D)]
        normals = jax.random.normal(keys[1], (2, *shape), K.dtype)
        signal, rest = jnp.einsum("tpq,t...qk->t...pk", jnp.stack(roots), normals)
        return jnp.sqrt(chosen)[..., None, None] * signal + rest

    def _log_density(self, y: Array) -> Array:
        return log_mixture(*mixture_parts(self.net, self.X, y, self.noise))

    def doubts(self, value: ArrayLike) -> dict[str, Array]:
        def check(y: Array) -> Array:
            return is_cut_off(*mixture_parts(self.net, self.X, y, self.noise))

        return {CUT_OFF: self._of_labels(check, value).any()}

    def _held_out(self, y: Array) -> Array:
        return held_out_mixture(*mixture_parts(self.net, self.X, y, self.noise))


def label_roots(kernel: Array, noise: Array) -> Array:
    """Cholesky factors of the labels' covariance: one, or one for each output's own noise."""
    diagonals = jnp.atleast_2d(noise).T[:, :, None]
    return jnp.linalg.cholesky(
        kernel[None] + diagonals * jnp.eye(len(kernel), dtype=kernel.dtype)[None]
    )


def grouped(y: Array, groups: int) -> Array:
    """(points, outputs) as (groups, points, outputs of a group)."""
    return y.reshape(len(y), groups, -1).swapaxes(0, 1)


def whitened(roots: Array, y: Array) -> Array:
    """Each group of outputs by its own root, shaped as `grouped`."""
    return solve_triangular(roots, grouped(y, len(roots)), lower=True)


def gaussian_log_density(roots: Array, y: Array) -> Array:
    log_scales = jnp.log(jnp.diagonal(roots, axis1=1, axis2=2) * (2 * np.pi) ** 0.5)
    return -jnp.sum(whitened(roots, y) ** 2) / 2 - y.shape[1] // len(roots) * jnp.sum(log_scales)
