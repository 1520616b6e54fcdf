"""What the likelihoods share: each is one joint distribution of all the labels."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from numpyro.distributions import Distribution, constraints

from bayesnet_fl.gaussian.callers import FROM_PRIOR, factor_shapes, posterior_sites, unmasked
from bayesnet_fl.runtime import full_products


class JointLabels(Distribution):
    """A subclass sees labels as (points, outputs), in the precision of its `noise`."""

    pytree_data_fields: tuple[str, ...] = ("noise",)
    noise: Array

    def __init__(self, points: int, outputs: int | None, validate_args: bool | None) -> None:
        event_shape = (points,) if outputs is None else (points, outputs)
        super().__init__((), event_shape, validate_args=validate_args)
        for shape in factor_shapes():
            self.check_whole(shape)

    def _draw(self, key: Array, shape: tuple[int, ...]) -> Array:
        """`shape` is (…, points, outputs)."""
        raise NotImplementedError

    def _log_density(self, y: Array) -> Array:
        raise NotImplementedError

    def _held_out(self, y: Array) -> Array:
        raise NotImplementedError

    def doubts(self, value: ArrayLike) -> dict[str, Array]:
        """Reasons why `log_prob` may be too low for these labels, and whether each applies."""
        return {}

    @property
    def support(self) -> Any:
        return constraints.independent(constraints.real, len(self.event_shape))

    def check_whole(self, shape: tuple[int, ...]) -> None:
        """Refuse a plate, a mask or a scale of this shape if it runs over the points."""
        points = self.event_shape[0]
        if shape[-1:] == (points,) or (points > 1 and points in shape[-2:]):
            raise ValueError(
                f"`{type(self).__name__}` is one joint distribution of all the points, so a plate, "
                "a mask or a scale over them would count every label many times. Take it out of "
                "the plate. In place of a mask or a scale, drop rows or divide their noise."
            )

    def expand(self, batch_shape: Any) -> Distribution:
        self.check_whole(tuple(batch_shape))
        return super().expand(batch_shape)

    @full_products()
    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        if posterior_sites():
            raise ValueError(FROM_PRIOR)
        shape = (*sample_shape, self.event_shape[0], math.prod(self.event_shape[1:]))
        return self._draw(key, shape).reshape(*sample_shape, *self.event_shape)

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        return self._of_labels(self._log_density, value)

    def loo_log_prob(self, value: ArrayLike) -> Array:
        """ln p(y_i | the other labels) for each point: the pointwise terms that PSIS-LOO needs."""
        return self._of_labels(self._held_out, value)

    @full_products()
    def _of_labels(self, function: Callable[[Array], Any], value: Any) -> Any:
        y = jnp.asarray(unmasked("`y`", value), self.noise.dtype)
        leading = y.ndim - len(self.event_shape)
        if y.shape[leading:] != self.event_shape:
            raise ValueError(
                f"The labels have shape {y.shape}, but this `{type(self).__name__}` is for "
                f"{self.event_shape}. For labels with columns, pass their number as `outputs`."
            )
        for _ in range(leading):
            function = jax.vmap(function)
        return function(y.reshape(*y.shape[: leading + 1], -1))
