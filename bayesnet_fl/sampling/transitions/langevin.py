"""Gradient descent with weight decay and noise: the training dynamics of Helias et al. (2026).

    θ ← θ − (γθ + ∇loss) dt + √(2κ dt) η,   γ = κ/(prior variance of θ),   loss = ½‖y − f‖²

That is Euler's step of size dt for the posterior of θ/√κ. So each coordinate's `frequency` is √γ.
"""

import math
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesnet_fl.networks.finite import weight_variances
from bayesnet_fl.sampling.network_target import NetworkTarget
from bayesnet_fl.sampling.target import STATIC
from bayesnet_fl.sampling.transitions.base import (
    Move,
    Setting,
    State,
    Transition,
    to_whole,
    whole_log_density,
)
from bayesnet_fl.sampling.transitions.randomness import CHOOSING, MOVING, Randomness

# dt times the curvature of the stiffest directions. Their variance is too large by half of that.
STIFFEST_DECAY = 0.05


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Langevin(Transition):
    """Unadjusted Langevin dynamics, by BlackJAX's SGLD.

    Attributes:
        decay: The weight decay γ of the slowest layer, which sets the time between draws.
        batch_size: Rows per gradient, for a network; None for all.
    """

    decay: float = 1.0
    batch_size: int | None = field(default=None, metadata=STATIC)

    NAME = "langevin"
    ADJUSTED = COLLAPSED = BALLISTIC = False
    FIRST_STEP = 1e-4
    LARGEST_STEP = math.inf

    def steps(self, step_size: Any) -> Any:
        return 1 / (2 * self.decay * step_size)

    def leg(
        self, setting: Setting, start: State, flight: None, random: Randomness, steps: Array
    ) -> tuple[None, State, Move]:
        # Importing BlackJAX starts JAX's backend, which would fix the user's device count.
        from blackjax.sgmcmc import sgld

        time_step = jnp.asarray(setting.step_size, start.position.dtype)

        def force(scaled: Array, batch_key: Array) -> Array:
            target = setting.target
            if self.batch_size is not None and isinstance(target, NetworkTarget):
                target = target.minibatch(batch_key, self.batch_size)
            return jax.grad(whole_log_density(setting._replace(target=target)))(scaled)

        def step(index: Array, scaled: Array) -> Array:
            for_noise, for_batch = random.stream(MOVING, index), random.stream(CHOOSING, index)
            moved = sgld.build_kernel()(for_noise, scaled, force, for_batch, time_step)
            return moved.astype(scaled.dtype)

        scaled = jax.lax.fori_loop(0, steps, step, start.position / setting.frequency)
        end = self.state_at(setting.target, setting.tilt, setting.frequency * scaled)
        # An unstable step blows up within a move. The chain then stays, and the move is reported.
        diverging = ~(end.logdensity > start.logdensity - 1000 - 10 * jnp.abs(start.logdensity))
        draw = jax.lax.cond(diverging, lambda: start, lambda: end)
        excess = time_step * self._curvature(setting, draw) / STIFFEST_DECAY
        slack = jnp.where(diverging, -1, jnp.clip(-jnp.log(excess) / 2, -1, 0.5))
        return None, draw, Move({"diverging": diverging, "n_steps": steps}, jnp.nan_to_num(slack))

    def _curvature(self, setting: Setting, state: State) -> Array:
        """Along the gradient, which the stiffest directions dominate; more for a noisy gradient."""
        scaled, _, gradient = to_whole(setting, state)
        _, change = jax.jvp(jax.grad(whole_log_density(setting)), (scaled,), (gradient,))
        curvature = jnp.linalg.norm(change) / jnp.linalg.norm(gradient)
        if self.batch_size is not None and isinstance(setting.target, NetworkTarget):
            curvature *= 1 + len(setting.target.X) / self.batch_size
        return curvature


def training_dynamics(target: NetworkTarget, batch_size: int | None) -> tuple[Langevin, np.ndarray]:
    """The transition for a network, and the frequencies that its weight decays amount to."""
    variances = weight_variances(target.net, target.X, target.y)
    decays = {site: target.net.noise / variance for site, variance in variances.items()}
    frequency = [np.full(math.prod(shape), decays[s] ** 0.5) for s, shape in target.normal_sites]
    slowest = min(decay for site, decay in decays.items() if not site.startswith("b_"))
    return Langevin(slowest, batch_size), np.concatenate(frequency)
