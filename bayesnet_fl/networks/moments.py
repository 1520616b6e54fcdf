"""The second moments that an infinitely wide network hands from layer to layer."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from bayesnet_fl.activations.base import Activation


class Moments(NamedTuple):
    """⟨u²⟩, ⟨v²⟩ and ⟨uv⟩, for u from one set of inputs and v from another. They broadcast."""

    q1: Array
    q2: Array
    c: Array

    @classmethod
    def of(cls, X1: Array, X2: Array) -> "Moments":
        """Means over the features of inputs (…, points, features): (…, points of X1, of X2)."""
        return cls(
            jnp.mean(X1**2, axis=-1)[..., :, None],
            jnp.mean(X2**2, axis=-1)[..., None, :],
            X1 @ jnp.swapaxes(X2, -1, -2) / X1.shape[-1],
        )

    def dense(self, gain: Any, g_bias: Any) -> "Moments":
        """After a layer of random weights and biases."""
        return Moments(*((gain * moment + g_bias).astype(moment.dtype) for moment in self))

    def activated(self, phi: Activation) -> "Moments":
        q1, q2, c = self
        return Moments(phi.average(q1, q1, q1), phi.average(q2, q2, q2), phi.average(q1, q2, c))

    def plus(self, other: "Moments") -> "Moments":
        """Of the sum of two uncorrelated signals."""
        return Moments(*map(jnp.add, self, other))


def through_layers(
    first: Moments,
    phi: Activation,
    following: Callable[[Moments, Moments, Array, Array], Moments],
    variances: tuple[Array, Array],
) -> list[Array]:
    """Each layer's ⟨φφᵀ⟩. `variances` holds the later layers' gains, and their biases' variances.

    `following` takes the moments of h and of φ(h), and two such numbers, to those of the next h.
    The layers are a loop, so that depth costs no compilation.
    """

    def layer(h: Moments, own: tuple[Array, Array]) -> tuple[Moments, Array]:
        activity = h.activated(phi)
        return following(h, activity, *own), activity.c

    last, earlier = jax.lax.scan(layer, first, variances) if len(variances[0]) else (first, ())
    return [*earlier, phi.average(*last)]
