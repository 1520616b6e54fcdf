"""Split HMC (Shahbaba et al., 2014): the unit normals rotate, and only the likelihood kicks."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from bayesnet_fl.sampling.target import Target, Tilt
from bayesnet_fl.sampling.transitions.base import (
    Move,
    Setting,
    State,
    Transition,
    evaluated,
)
from bayesnet_fl.sampling.transitions.randomness import MOVING, Randomness

ACCEPTANCE = 0.8
DIVERGENT_ENERGY = 1000.0


class Flight(NamedTuple):
    state: State
    momentum: Array
    first_momentum: Array
    step_size: Array


@jax.tree_util.register_static
@dataclass(frozen=True)
class SplitTrajectory(Transition):
    """Each leg's end is accepted or rejected against the trajectory's start, and is then a draw.

    The trajectory flies on regardless, so the extra draws cost no gradients and leave the chain
    as it is (Nishimura and Dunson, 2020).
    """

    NAME = "hmc"
    EVALUATES_AT_REST = True
    WARMUP_MOVES = 120

    def state_at(self, target: Target, tilt: Tilt, position: Array) -> State:
        return evaluated(target, tilt, position)

    def launch(self, setting: Setting, state: State, random: Randomness) -> Flight:
        dtype = state.position.dtype
        momentum = jax.random.normal(random.stream(MOVING), state.position.shape, dtype)
        return Flight(state, momentum, momentum, random.jittered(setting.step_size, dtype))

    def leg(
        self, setting: Setting, start: State, flight: Flight, random: Randomness, steps: Array
    ) -> tuple[Flight, State, Move]:
        # Importing BlackJAX starts JAX's backend, which would fix the user's device count.
        from blackjax.mcmc import proposal, trajectory

        normal = setting.target.is_normal(start.position.dtype)

        def step(phase: tuple[State, Array], step_size: Array) -> tuple[State, Array]:
            # With this drift, the three shears rotate a unit normal by exactly 2·arctan(kick).
            # Unlike rounded sines and cosines, they keep volume and energy over a million weights.
            kick = step_size / 2 * setting.frequency
            drift = 2 * kick / (1 + normal * kick**2)
            state, momentum = phase
            momentum += kick * (state.logdensity_grad - normal * state.position)
            state = evaluated(setting.target, setting.tilt, state.position + drift * momentum)
            return state, momentum + kick * (state.logdensity_grad - normal * state.position)

        end, momentum = trajectory.static_integration(step)(
            (flight.state, flight.momentum), flight.step_size, steps
        )
        # Differences are summed, not energies, whose size would swamp them in float32.
        growth = normal * (end.position**2 - start.position**2)
        growth = jnp.sum(growth + (momentum**2 - flight.first_momentum**2)) / 2
        log_ratio = proposal.safe_energy_diff(-start.logdensity, growth - end.logdensity)
        # With a fresh threshold each time, this is Metropolis's test.
        draw, (_, acceptance, _) = proposal.nonreversible_slice_sampling(
            1 - random.threshold, log_ratio, start, end
        )
        statistics = {
            "acceptance_rate": acceptance,
            "diverging": log_ratio < -DIVERGENT_ENERGY,
            "n_steps": steps,
        }
        flight = flight._replace(state=end, momentum=momentum)
        return flight, draw, Move(statistics, acceptance - ACCEPTANCE)
