"""The density that the chains sample: a unit-normal prior times a NumPyro model's likelihood."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesnet_fl.networks import Network
from bayesnet_fl.networks.finite import Shapes, label_log_density, weight_shapes


class Tilt(NamedTuple):
    """A deformation of the target for warm-up. The defaults leave it as it is.

    Attributes:
        scale: Factor on all weights, which widens or narrows their prior.
        stiffness: Of a spring that holds the log-likelihood near `anchor`.
        anchor: A value of the log-likelihood.
    """

    scale: Any = 1.0
    stiffness: Any = 0.0
    anchor: Any = 0.0

    def energy(self, log_likelihood: Any) -> Any:
        return self.stiffness * (log_likelihood - self.anchor) ** 2 / 2


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Target:
    """A posterior over one flat vector of whitened weights.

    It is a pytree, so that new data of the same shape reuse the compiled code.

    Attributes:
        power: Exponent on the likelihood.
        collapsed: Whether the model is `net.collapsed_model` or `net.model`.
    """

    net: Network
    X: Array
    y: Array
    power: float
    collapsed: bool = field(metadata={"static": True})
    shapes: Shapes = field(metadata={"static": True})

    @classmethod
    def of(
        cls, net: Network, X: np.ndarray, y: np.ndarray, *, collapsed: bool, power: float = 1.0
    ) -> "Target":
        shapes = weight_shapes(net.collapsed_model if collapsed else net.model, X, y)
        return jax.device_put(cls(net, X, y, power, collapsed, shapes))  # type: ignore[arg-type]

    @property
    def size(self) -> int:
        return sum(math.prod(shape) for _, shape in self.shapes)

    @property
    def dtype(self) -> np.dtype:
        return self.X.dtype

    def astype(self, dtype: Any) -> "Target":
        X, y = (jax.device_put(np.asarray(values, dtype)) for values in (self.X, self.y))
        return replace(self, X=X, y=y)

    def weights(self, position: Any) -> dict[str, Any]:
        """Split the last axis of a NumPy or JAX array into the model's sites."""
        weights, start = {}, 0
        for name, shape in self.shapes:
            stop = start + math.prod(shape)
            weights[name] = position[..., start:stop].reshape(*position.shape[:-1], *shape)
            start = stop
        return weights

    def log_likelihood(self, position: Array) -> Array:
        model = self.net.collapsed_model if self.collapsed else self.net.model
        value = label_log_density(model, self.weights(position), self.X, self.y)
        return self.power * value.astype(jnp.float64)

    def tilted_log_likelihood(self, position: Array, tilt: Tilt) -> tuple[Array, Array]:
        """The log-likelihood with the spring, and without."""
        value = self.log_likelihood(jnp.asarray(tilt.scale, position.dtype) * position)
        return value - tilt.energy(value), value


log_likelihood = jax.jit(Target.log_likelihood)
