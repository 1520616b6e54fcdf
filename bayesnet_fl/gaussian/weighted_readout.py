"""The integrated readout, where the noise differs between rows or outputs.

Each row of the features and labels is divided by its noise's deviation, which leaves unit noise.
Outputs that share their noise share one factorisation.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from bayesnet_fl.gaussian.readout import ReadoutPosterior

Result = TypeVar("Result")


class WeightedReadout(NamedTuple):
    """Stands in for a `ReadoutPosterior`. A group is all the outputs, or one of them.

    Attributes:
        rows: F, whatever its shape.
        deviations: Of the noise, (groups, points).
        whitened: Each group's posterior, along a leading axis if there are several.
    """

    rows: Array
    deviations: Array
    whitened: ReadoutPosterior
    log_evidence: Array

    @property
    def is_wide(self) -> bool:
        """Whether `rows` is F, and not its transpose."""
        return True

    @property
    def F(self) -> Array:
        return self.rows

    @property
    def mean(self) -> Array:
        return _joined(self._each(lambda own: own.mean))

    @property
    def normals_shape(self) -> tuple[int, int]:
        return sum(self.rows.shape), self.mean.shape[1]

    def draw(self, normals: Array) -> Array:
        def drawn(own: ReadoutPosterior, normals: Array) -> Array:
            return own.draw(normals[: own.normals_shape[0]])

        return _joined(self._each(drawn, _split(normals, len(self.deviations))))

    def variance(self, F_new: Array) -> Array:
        """(rows, groups)."""
        return self._each(lambda own: own.variance(F_new)).T

    def held_out(self) -> tuple[Array, Array]:
        """A⁻¹y, and diag A⁻¹ as (points, groups)."""
        a, precision = self._each(ReadoutPosterior.held_out)
        return _joined(a / self.deviations[..., None]), (precision / self.deviations**2).T

    def training_covariance(self) -> Array:
        """(groups, points, points)."""
        scales = self.deviations[:, :, None] * self.deviations[:, None, :]
        return scales * self._each(ReadoutPosterior.training_covariance)

    def _each(self, function: Callable[..., Result], *others: Array) -> Result:
        if len(self.deviations) > 1:
            return jax.vmap(function)(self.whitened, *others)
        alone = function(self.whitened, *(values[0] for values in others))
        return jax.tree.map(lambda values: values[None], alone)


def _quickly(F: Array, y: Array, noise: Array) -> ReadoutPosterior:
    return ReadoutPosterior.of(F, y, noise, noise.dtype)


def conditioned(
    F: Array,
    y: Array,
    noise: ArrayLike,
    dtype: DTypeLike | None = None,
    solve: Callable[..., ReadoutPosterior] = _quickly,
) -> ReadoutPosterior | WeightedReadout:
    """The unit-normal readout of F, given labels whose noise broadcasts to (points, outputs).

    `dtype` is as for `ReadoutPosterior.of`.
    """
    precise = dtype or F.dtype
    if jnp.ndim(noise) == 0:
        return solve(F, y, jnp.asarray(noise, precise))
    variances = jnp.atleast_2d(jnp.asarray(noise, F.dtype))
    deviations = jnp.sqrt(jnp.broadcast_to(variances, (len(F), variances.shape[1]))).T

    def of_group(deviation: Array, labels: Array) -> ReadoutPosterior:
        # In the orientation of `scaled_features`, so that the transposes cancel.
        is_tall, root = len(F) > F.shape[1], 1 / deviation
        whitened = (F.T * root[None, :]).T if is_tall else F * root[:, None]
        return solve(whitened, labels * root[:, None], jnp.ones((), precise))

    groups = len(deviations)
    if groups > 1:
        whitened = jax.vmap(of_group)(deviations, _split(y, groups))
    else:
        whitened = of_group(deviations[0], y)
    change_of_units = y.shape[1] // groups * jnp.sum(jnp.log(deviations), dtype=precise)
    return WeightedReadout(F, deviations, whitened, whitened.log_evidence.sum() - change_of_units)


def _split(columns: Array, groups: int) -> Array:
    """(rows, outputs) as (groups, rows, outputs of a group)."""
    return columns.reshape(len(columns), groups, -1).swapaxes(0, 1)


def _joined(groups: Array) -> Array:
    return groups.swapaxes(0, 1).reshape(groups.shape[1], -1)
