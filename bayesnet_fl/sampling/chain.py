"""One Markov chain, which tunes its step size as it moves."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesnet_fl.sampling import transitions
from bayesnet_fl.sampling.blocks import first_rows, scan_first
from bayesnet_fl.sampling.target import Target, Tilt
from bayesnet_fl.sampling.team import Team
from bayesnet_fl.sampling.transitions import Move, Randomness, State

# A quarter turn of the prior's rotation would redraw every direction that the data leave alone.
# Stopping somewhat short of it gives more effective draws per gradient.
TRAJECTORY_LENGTH = 1.35
SMALLEST_STEP, LARGEST_STEP = 1e-12, TRAJECTORY_LENGTH / 2
MOST_STEPS = 1024
# Varying the step breaks resonances, and lets a chain leave a stiff spot.
STEP_JITTER = 0.25
# A block is kept small in memory, and short enough for the time limit and Ctrl-C to act soon.
LARGEST_BLOCK, BLOCK_NUMBERS, BLOCK_STEPS = 32, 2**17, 256


@dataclass(frozen=True)
class Method:
    """A transition, the model that it samples, and the acceptance rate to tune its step to."""

    transition: Callable[..., tuple[State, Move]]
    collapsed: bool
    acceptance: float


METHODS = {
    "hmc": Method(transitions.split_hmc, collapsed=True, acceptance=0.8),
    "nuts": Method(transitions.nuts, collapsed=False, acceptance=0.95),
}


class Schedule(NamedTuple):
    """What each of a series of moves does. Every array has one entry per move.

    Attributes:
        gain: After the move, ln(step) changes by gain·(acceptance − its target) (Robbins and Monro,
            1951). Unlike dual averaging, that can follow a changing tilt, and respects a cap.
        tilt: The deformation of the target.
    """

    gain: np.ndarray
    tilt: Tilt

    @classmethod
    def of(cls, gain: Any, tilt: Tilt = Tilt()) -> "Schedule":  # noqa: B008  Tilt is immutable.
        gains, *tilts = np.broadcast_arrays(np.asarray(gain, float), *tilt)
        return cls(gains, Tilt(*tilts))


class Block(NamedTuple):
    """Consecutive moves, the log-likelihood before each, and the positions padded with zeros."""

    moves: Move
    levels: np.ndarray
    positions: Array


class Chain:
    """A position and a step size, with a random stream that no other chain touches."""

    def __init__(
        self, target: Target, method: Method, rng: np.random.Generator, position: Any, step: float
    ) -> None:
        self.target, self.method, self.rng, self.step_size = target, method, rng, step
        self._block_size = min(max(BLOCK_NUMBERS // target.size, 1), LARGEST_BLOCK)
        # The first move fills the state in, since no tilt equals NaN.
        self.state = State(*jax.device_put((position, np.float64(0), np.zeros_like(position))))
        self._tilt = np.full(len(Tilt._fields), np.nan)

    def fork(self) -> "Chain":
        """A chain at the same place, with a stream of its own."""
        position = np.asarray(self.state.position)
        return Chain(self.target, self.method, self.rng.spawn(1)[0], position, self.step_size)

    def uniforms(self, count: int, size: int) -> np.ndarray:
        """A block's worth of rows, of which the first `count` are random."""
        block = np.empty((self._block_size, size), self.target.dtype)
        self.rng.random(dtype=block.dtype, out=block[:count])
        return block

    def follow(self, schedule: Schedule, team: Team, most_steps: int = MOST_STEPS) -> np.ndarray:
        """Make the moves that time allows, and return the log-likelihood before each."""
        levels, done = [np.zeros(0)], 0
        while done < len(schedule.gain) and not team.out_of_time:
            rest = jax.tree.map(lambda column, done=done: column[done:], schedule)
            levels.append(self.advance(rest, most_steps).levels)
            done += len(levels[-1])
            team.progress.advance(len(levels[-1]))
        return np.concatenate(levels)

    def advance(self, schedule: Schedule, most_steps: int = MOST_STEPS) -> Block:
        """Make one block of moves from the start of `schedule`."""
        size, steps = self._block_size, min(TRAJECTORY_LENGTH / self.step_size, most_steps)
        count = min(len(schedule.gain), size, max(int(BLOCK_STEPS / steps), 1))
        padded = jax.tree.map(lambda column: np.resize(column[:count], size), schedule)
        tilts = np.vstack([self._tilt, np.transpose(padded.tilt)])
        self._tilt = tilts[count]
        rows = _Row(
            padded,
            retilt=np.any(tilts[1:] != tilts[:-1], axis=1),
            jitter=self.rng.uniform(1 - STEP_JITTER, 1 + STEP_JITTER, size),
            random=Randomness(
                self.uniforms(count, self.target.size),
                self.rng.integers(2**32, size=(size, 2), dtype=np.uint32),
            ),
        )
        (self.state, step_size), (moves, levels, positions) = _advance(
            self.method, self.target, (self.state, self.step_size), rows, most_steps, count
        )
        self.step_size = float(step_size)
        return Block(first_rows(count, moves), first_rows(count, levels), positions)


class _Row(NamedTuple):
    schedule: Schedule
    retilt: np.ndarray
    jitter: np.ndarray
    random: Randomness


@partial(jax.jit, static_argnames="method")
def _advance(
    method: Method, target: Target, start: Any, rows: _Row, most_steps: int, count: int
) -> Any:
    def move(carry: tuple[State, Array], row: _Row) -> Any:
        (state, step_size), (gain, tilt) = carry, row.schedule
        state, level = jax.lax.cond(
            row.retilt,
            lambda: transitions.initial_state(target, tilt, state.position),
            # A spring moves on every time, so here there is none, and this is the plain value.
            lambda: (state, state.logdensity),
        )
        steps = jnp.minimum(jnp.round(TRAJECTORY_LENGTH / step_size), most_steps).astype(int)
        state, info = method.transition(
            target, tilt, state, row.random, step_size * row.jitter, steps
        )
        tuned = step_size * jnp.exp(gain * (info.acceptance_rate - method.acceptance))
        # Under a flat likelihood every move is accepted, and the step would grow for ever.
        return (state, jnp.clip(tuned, SMALLEST_STEP, LARGEST_STEP)), (info, level, state.position)

    return scan_first(count, move, (start[0], jnp.float64(start[1])), rows)
