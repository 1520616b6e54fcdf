"""Cancelling most of leapfrog's energy error at the two ends of a leg (Blanes et al., 2021).

Leapfrog moves a stiff mode on an ellipse, and not on its circle of constant energy. A shorter first
step, whose second kick is the stronger, leads onto that ellipse, and its mirror image leads back.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

# These minimise the mean error of harmonic modes, weighted by ω⁻³, for ω·step up to 1.6.
END_STEP, END_LEAN = 0.754, 0.161
# The steps per trajectory over which it is faded in, since it costs each leg half a step.
FEWEST_STEPS, ENOUGH_STEPS = 20, 40
# What error is left grows steeply with the step, so the best step has fewer rejections.
SPARED_REJECTIONS = 0.25


class Processing(NamedTuple):
    """At a `strength` from 0, which is plain leapfrog, to 1."""

    strength: Array | float = 0.0

    @classmethod
    def of(cls, steps: Array | float) -> "Processing":
        """For trajectories of about so many steps."""
        return cls(jnp.clip((steps - FEWEST_STEPS) / (ENOUGH_STEPS - FEWEST_STEPS), 0, 1))

    def step(self, step_size: Array, index: Array, steps: Array) -> tuple[Array, Array]:
        """Its length, and the share of the force that moves from its first kick to its second."""
        # Opposite at the two ends, so that a leg reads the same backwards, even one of one step.
        end = self.strength * (index == 0) - self.strength * (index == steps - 1)
        end = jnp.asarray(end, step_size.dtype)
        return step_size * (1 - (1 - END_STEP) * abs(end)), END_LEAN * end

    def acceptance(self, usual: float) -> Array | float:
        """The rate to tune the step to."""
        return usual + self.strength * SPARED_REJECTIONS * (1 - usual)
