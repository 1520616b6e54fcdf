"""Chains, and taking a group of them through a schedule."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import jax
import numpy as np

from bayesnet_fl.sampling.placement import Placement
from bayesnet_fl.sampling.program import Block, Orders, Pace, Sampler, Schedule, Walker
from bayesnet_fl.sampling.transitions.randomness import Randomness

# A block is kept small in memory, and short enough for the time limit and Ctrl-C to act soon.
LARGEST_BLOCK, BLOCK_NUMBERS, BLOCK_STEPS = 32, 2**18, 1024


@dataclass
class Chain:
    """All that a chain's future depends on. `moves` counts those that it has made."""

    position: np.ndarray
    step_size: float
    key: np.ndarray
    moves: int = 0

    @classmethod
    def at(cls, position: np.ndarray, step_size: float, rng: np.random.Generator) -> "Chain":
        return cls(position, step_size, rng.integers(2**32, size=2, dtype=np.uint32))

    def randomness(self, shape: tuple[int, ...]) -> Randomness:
        """For the block that starts here."""
        return Randomness.draw(np.random.default_rng([*self.key, self.moves]), shape)

    def fork(self, *label: int) -> "Chain":
        """A chain at the same place, with a random stream of its own for each label."""
        key = np.random.SeedSequence([*self.key, self.moves], spawn_key=label).generate_state(2)
        return replace(self, key=key)


class Log(Protocol):
    """Takes in a chain's blocks. `moves` says how far the chain is through its schedule."""

    moves: int

    def add(self, block: Block) -> None: ...


def follow(
    sampler: Sampler,
    chains: Sequence[Chain],
    schedules: Sequence[Schedule],
    logs: Sequence[Log],
    pace: Pace,
    placement: Placement,
    may_go_on: Callable[[int], bool],
) -> None:
    """Move chains in lockstep, from where their logs end.

    `may_go_on` hears of the moves in each block. A block starts from the positions alone and its
    length does not depend on the clock, so pausing between blocks changes no draw.
    """
    size = min(max(BLOCK_NUMBERS // sampler.target.size, 1), LARGEST_BLOCK)
    shape = size, sampler.observer.most_legs(sampler.target)
    walkers = placement.gather([Walker(c.position, np.float64(c.step_size)) for c in chains])
    while True:
        done, shortest = logs[0].moves, float(np.min(walkers.step_size))
        steps = np.clip(
            sampler.transition.steps(shortest) * pace.stretch, 1, max(pace.most_steps, 1)
        )
        count = min(len(schedules[0].gain) - done, size, max(int(BLOCK_STEPS / steps), 1))
        orders = [
            Orders(_window(schedule, done, count, size), chain.randomness(shape))
            for chain, schedule in zip(chains, schedules, strict=True)
        ]
        tilts = np.concatenate([own.schedule.tilt for own in orders])
        retilt = np.count_nonzero(np.diff(tilts, axis=1, prepend=np.nan), axis=0) > 0
        walkers, blocks = placement.advance(sampler, walkers, orders, retilt, pace, count)
        for chain, log, block in zip(chains, logs, blocks, strict=True):
            chain.moves += count
            log.add(block)
        if not may_go_on(count * len(chains)) or done + count == len(schedules[0].gain):
            break
    for chain, walker in zip(chains, placement.scatter(walkers), strict=True):
        chain.position, chain.step_size = walker.position, float(walker.step_size)


def _window(schedule: Schedule, start: int, count: int, size: int) -> Schedule:
    return jax.tree.map(lambda column: np.resize(column[start : start + count], size), schedule)
