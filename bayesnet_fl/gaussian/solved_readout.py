"""As much of a readout's posterior as new inputs need. It does not grow with the points."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from bayesnet_fl.gaussian.readout import ReadoutPosterior
from bayesnet_fl.gaussian.weighted_readout import WeightedReadout


class SolvedReadout(NamedTuple):
    """The outputs of a group share their covariance. L is the `root` of its `ReadoutPosterior`.

    Attributes:
        mean: (neurons, outputs).
        root: √κ·L⁻¹ for each group, which is lower triangular. With more points than neurons, the
            covariance is rootᵀ·root.
        explained: Otherwise, B = L⁻¹F for each group, and the covariance is I − BᵀB.
    """

    mean: Array
    root: Array
    explained: Array | None = None

    @classmethod
    def of(cls, posterior: ReadoutPosterior | WeightedReadout) -> "SolvedReadout":
        def roots(own: ReadoutPosterior) -> tuple[Array, Array | None]:
            whitener = own.whitener
            return jnp.sqrt(own.noise) * whitener, whitener @ own.rows if own.is_wide else None

        if isinstance(posterior, WeightedReadout):
            return cls(posterior.mean, *posterior._each(roots))
        return cls(posterior.mean, *jax.tree.map(lambda values: values[None], roots(posterior)))

    def variance(self, F_new: Array) -> Array:
        """Of F_new·w, (rows, groups)."""
        factors = self.root if self.explained is None else self.explained
        squares = jnp.stack([jnp.sum((own @ F_new.T) ** 2, axis=0) for own in factors], axis=1)
        if self.explained is None:
            return squares
        return jnp.maximum(jnp.sum(F_new**2, axis=1, keepdims=True) - squares, 0)

    def draw(self, normals: Array) -> Array:
        """One draw of w, from the unit normals that `ReadoutPosterior.draw` takes."""
        neurons, groups = len(self.mean), len(self.root)
        w, errors = jnp.split(
            normals.reshape(len(normals), groups, -1).swapaxes(0, 1), [neurons], 1
        )
        if self.explained is None:
            deviations = self.root.mT @ w
        else:
            deviations = w - self.explained.mT @ (self.explained @ w + self.root @ errors)
        return self.mean + deviations.swapaxes(0, 1).reshape(self.mean.shape)
