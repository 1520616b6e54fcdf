"""A readout that is not integrated out: it was trained, or its posterior is not Gaussian."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array


class FixedReadout(NamedTuple):
    """Stands in for a `ReadoutPosterior`, with all its mass at the weights `mean`.

    Attributes:
        rows: F, whatever its shape.
        log_evidence: The labels' log density.
    """

    rows: Array
    mean: Array
    log_evidence: Array

    @property
    def is_wide(self) -> bool:
        """Whether `rows` is F, and not its transpose."""
        return True

    @property
    def F(self) -> Array:
        return self.rows

    @property
    def normals_shape(self) -> tuple[int, int]:
        return 0, self.mean.shape[1]

    def draw(self, normals: Array) -> Array:
        return self.mean

    def variance(self, F_new: Array) -> Array:
        return jnp.zeros(len(F_new), F_new.dtype)

    def training_covariance(self) -> Array:
        return jnp.zeros((len(self.rows),) * 2)
