"""One Markov chain, and a team of them that run on threads."""

import math
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import jax
import numpy as np
from jax import Array

from bayesnet_fl.runtime import double_precision
from bayesnet_fl.sampling import transitions
from bayesnet_fl.sampling.blocks import first_rows, scan_first
from bayesnet_fl.sampling.progress import Progress
from bayesnet_fl.sampling.target import Target, Tilt
from bayesnet_fl.sampling.transitions import Move, Randomness, State

# A quarter turn of the prior's rotation gives an independent draw of every direction that the
# data leave alone, and of its square.
TRAJECTORY_LENGTH = math.pi / 2
LARGEST_STEP = TRAJECTORY_LENGTH / 2
MOST_STEPS = 1024
# Varying the step breaks resonances, and lets a chain leave a stiff spot.
STEP_JITTER = 0.25

# A block is kept small in memory, and short enough for the time limit and Ctrl-C to act soon.
LARGEST_BLOCK, BLOCK_NUMBERS, BLOCK_STEPS = 32, 2**17, 256

Transition = Callable[..., tuple[State, Move]]
Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Method:
    """A transition, the model that it samples, and the acceptance rate that its step is tuned to."""

    transition: Transition
    collapsed: bool
    acceptance: float


METHODS = {
    "hmc": Method(transitions.split_hmc, collapsed=True, acceptance=0.8),
    "nuts": Method(transitions.nuts, collapsed=False, acceptance=0.9),
}


class Chain:
    """A position and a step size, with a random stream that no other chain touches."""

    def __init__(
        self,
        target: Target,
        method: Method,
        rng: np.random.Generator,
        position: Any,
        step_size: float,
    ) -> None:
        self.target, self.method, self.rng, self.step_size = target, method, rng, step_size
        self._tilt = Tilt()
        self._block_size = min(max(BLOCK_NUMBERS // target.size, 1), LARGEST_BLOCK)
        self.state = transitions.initial_state(target, self._tilt, position)[0]

    def fork(self) -> "Chain":
        """A chain at the same place, with a stream of its own."""
        rng = self.rng.spawn(1)[0]
        return Chain(self.target, self.method, rng, self.state.position, self.step_size)

    def tilt(self, tilt: Tilt) -> float:
        """Sample a tilted target from now on. Returns the log-likelihood without the spring."""
        self._tilt = tilt
        self.state, value = transitions.initial_state(self.target, tilt, self.state.position)
        return float(value)

    def uniforms(self, count: int, size: int) -> np.ndarray:
        """A block's worth of rows, of which the first `count` are random."""
        block = np.empty((self._block_size, size), self.target.dtype)
        self.rng.random(dtype=block.dtype, out=block[:count])
        return block

    def move(self, most_steps: int = MOST_STEPS) -> float:
        """Make one move, and return its acceptance probability."""
        return float(self.advance(1, most_steps)[0].acceptance_rate[0])

    def advance(self, most_moves: int, most_steps: int = MOST_STEPS) -> tuple[Move, Array]:
        """Make a block of moves. Returns them, and the positions reached, padded with zeros."""
        steps = min(round(TRAJECTORY_LENGTH / self.step_size), most_steps)
        count = min(most_moves, self._block_size, max(BLOCK_STEPS // steps, 1))
        jitter = self.rng.uniform(1 - STEP_JITTER, 1 + STEP_JITTER, self._block_size)
        keys = self.rng.integers(2**32, size=(self._block_size, 2), dtype=np.uint32)
        rows = Randomness(self.uniforms(count, self.target.size), keys), self.step_size * jitter
        self.state, (moves, positions) = _advance(
            self.method.transition, self.target, self._tilt, self.state, rows, steps, count
        )
        return first_rows(count, moves), positions


@partial(jax.jit, static_argnames="transition")
def _advance(
    transition: Transition,
    target: Target,
    tilt: Tilt,
    state: State,
    rows: Any,
    steps: int,
    count: int,
) -> tuple[State, tuple[Move, Array]]:
    def body(state: State, row: Any) -> tuple[State, tuple[Move, Array]]:
        state, move = transition(target, tilt, state, *row, steps)
        return state, (move, state.position)

    return scan_first(count, body, state, rows)


@dataclass
class Team:
    """Runs work on one thread per chain, until a deadline or an interruption."""

    progress: Progress
    deadline: float = math.inf
    _interrupted: threading.Event = field(default_factory=threading.Event)

    @property
    def out_of_time(self) -> bool:
        return self._interrupted.is_set() or time.perf_counter() > self.deadline

    def map(self, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        # JAX's precision is a setting of the thread, so each worker has to enter it again.
        scoped = double_precision()(work)
        with ThreadPoolExecutor(len(items)) as pool:
            try:
                futures = [pool.submit(scoped, item) for item in items]
                for future in as_completed(futures):
                    future.result()
            except BaseException:
                self._interrupted.set()
                raise
        return [future.result() for future in futures]
