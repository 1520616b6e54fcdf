"""A readout that is not integrated out: it was trained, or its prior is not Gaussian."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array


class FixedReadout(NamedTuple):
    """Stands in for a `ReadoutPosterior`, with all its mass at the weights `mean`."""

    F: Array
    y: Array
    noise: Any
    mean: Array

    @property
    def normals_shape(self) -> tuple[int, int]:
        return 0, self.y.shape[1]

    @property
    def log_evidence(self) -> Array:
        misfit = jnp.sum((self.y - self.F @ self.mean) ** 2) / self.noise
        return -(misfit + self.y.size * jnp.log(2 * jnp.pi * self.noise)) / 2

    def draw(self, normals: Array) -> Array:
        return self.mean

    def variance(self, F_new: Array) -> Array:
        return jnp.zeros(len(F_new), F_new.dtype)

    def held_out(self) -> tuple[Array, Array]:
        return (self.y - self.F @ self.mean) / self.noise, jnp.ones(len(self.y)) / self.noise

    def training_covariance(self) -> Array:
        return jnp.zeros((len(self.y),) * 2)
