"""One Markov chain, and a team of them that run on threads."""

import math
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from bayesnet_fl.runtime import double_precision
from bayesnet_fl.sampling import transitions
from bayesnet_fl.sampling.progress import Progress
from bayesnet_fl.sampling.target import Target, Tilt
from bayesnet_fl.sampling.transitions import Move, Randomness

# A quarter turn of the prior's rotation gives an independent draw of every direction that the
# data leave alone, and of its square.
TRAJECTORY_LENGTH = math.pi / 2
LARGEST_STEP = TRAJECTORY_LENGTH / 2
MOST_STEPS = 1024
# Varying the step breaks resonances, and lets a chain leave a stiff spot.
STEP_JITTER = 0.25

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Method:
    """A transition, the model that it samples, and the acceptance rate that its step is tuned to."""

    transition: Callable[..., tuple[transitions.State, Move]]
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

    def uniforms(self, size: int) -> np.ndarray:
        return self.rng.random(size, dtype=self.target.dtype)

    def move(self, most_steps: int = MOST_STEPS) -> Move:
        steps = min(round(TRAJECTORY_LENGTH / self.step_size), most_steps)
        step_size = self.step_size * self.rng.uniform(1 - STEP_JITTER, 1 + STEP_JITTER)
        key = self.rng.integers(2**32, size=2, dtype=np.uint32)
        random = Randomness(self.uniforms(self.target.size), key)
        self.state, move = self.method.transition(
            self.target, self._tilt, self.state, random, step_size, steps
        )
        return Move(float(move.acceptance_rate), bool(move.diverging), int(move.n_steps))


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
