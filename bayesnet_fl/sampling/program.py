"""The one compiled program: a block of moves, which tunes the step and records the draws.

Blocks share Python's cost per call among many moves. Their length, and whether they tune or record,
are arguments, so warm-up and sampling need a single compilation.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesnet_fl.sampling.target import Target, Tilt
from bayesnet_fl.sampling.transitions.base import Setting, State, Transition
from bayesnet_fl.sampling.transitions.randomness import RECORDING, Randomness

SMALLEST_STEP, MOST_STEPS = 1e-12, 1024


class Observer(ABC):
    """What to record of a draw. A pytree."""

    @abstractmethod
    def __call__(self, target: Any, state: State, key: Array) -> dict[str, Array]: ...

    @abstractmethod
    def monitored(self, target: Any) -> tuple[str, ...]:
        """The records that must mix."""

    def astype(self, dtype: Any) -> Self:
        return self

    def most_legs(self, target: Any) -> int:
        """The most draws worth taking along one trajectory."""
        return 1

    def steps_per_draw(self, target: Any) -> float:
        """The fewest steps between draws at which recording stays cheap."""
        return 1.0


class Sampler(NamedTuple):
    """All that the chains share."""

    target: Target
    transition: Transition
    observer: Observer
    frequency: Any

    def astype(self, dtype: Any) -> "Sampler":
        frequency = jax.device_put(np.asarray(self.frequency, dtype))
        target, observer = self.target.astype(dtype), self.observer.astype(dtype)
        return Sampler(target, self.transition, observer, frequency)


class Schedule(NamedTuple):
    """What each of a series of moves does. Every array has one entry per move.

    Attributes:
        gain: After the move, ln(step) changes by gain·slack (Robbins and Monro, 1951). Unlike dual
            averaging, that can follow a changing tilt, and respects a cap.
        tilt: The deformation of the target.
        step_size: Where above 0, the step to take instead of the chain's own.
    """

    gain: np.ndarray
    tilt: Tilt
    step_size: np.ndarray

    @classmethod
    def of(cls, gain: Any, tilt: Tilt | None = None, step_size: Any = 0.0) -> "Schedule":
        columns = (np.asarray(column, float) for column in (gain, step_size, *(tilt or Tilt())))
        gains, step_sizes, *tilts = np.broadcast_arrays(*columns)
        return cls(gains, Tilt(*tilts), step_sizes)


class Pace(NamedTuple):
    """How moves are made: in how many legs, of at most how many steps, and whether recorded.

    Attributes:
        stretch: Factor on the transition's own number of steps.
    """

    legs: int = 1
    most_steps: int = MOST_STEPS
    observing: bool = False
    stretch: float = 1.0


class Walker(NamedTuple):
    """A chain as the program sees it."""

    position: Any
    step_size: Any


class Orders(NamedTuple):
    """One chain's schedule for a block, and its randomness, (moves, legs)."""

    schedule: Schedule
    random: Randomness


class Block(NamedTuple):
    """One row per move.

    Attributes:
        before: The tilted log density at the move's start, as `after` is at its end.
        records: Observables and statistics, with one column per leg.
    """

    before: Any
    after: Any
    step_sizes: Any
    records: dict[str, Any]
    positions: Any
    gradients: Any


def advance(
    sampler: Sampler, walker: Walker, orders: Orders, retilt: Array, pace: Pace, count: int
) -> tuple[Walker, Block]:
    """Make the first `count` moves of `orders`. `retilt` marks the first, and each new tilt."""
    target, transition, _, frequency = sampler

    def move(index: Array, carry: tuple[State, Array]) -> Any:
        (gain, tilt, given_step), random = _row(orders, index)
        start = jax.lax.cond(
            retilt[index],
            lambda: transition.state_at(target, tilt, carry[0].position),
            lambda: carry[0],
        )
        step_size = jnp.where(given_step > 0, given_step, carry[1])
        setting = Setting(target, tilt, frequency, step_size)
        end, slack, records = _legs(sampler, setting, start, random, pace)
        # Under a flat likelihood every move is accepted, and the step would grow for ever.
        tuned = jnp.clip(step_size * jnp.exp(gain * slack), SMALLEST_STEP, transition.LARGEST_STEP)
        row = start.logdensity, end.logdensity, step_size, records
        carry = end, jnp.where(gain > 0, tuned, step_size)
        return carry, Block(*row, end.position, end.logdensity_grad)

    any_tilt = _row(orders.schedule.tilt, 0)
    unknown = _zeros(jax.eval_shape(transition.state_at, target, any_tilt, walker.position))
    first = unknown._replace(position=walker.position), jnp.asarray(walker.step_size, float)
    (state, step_size), block = _scan_first(count, len(retilt), move, first)
    return Walker(state.position, step_size), block


def _legs(sampler: Sampler, setting: Setting, start: State, random: Randomness, pace: Pace) -> Any:
    target, transition, observer, _ = sampler
    steps = jnp.round(transition.steps(setting.step_size) * pace.stretch / pace.legs)
    steps = jnp.minimum(jnp.maximum(steps, 1), pace.most_steps // pace.legs).astype(int)
    observe = jax.jit(lambda draw, own: observer(target, draw, own.stream(RECORDING)))
    blank = _zeros(jax.eval_shape(observe, start, _row(random, 0)))

    def leg(index: Array, carry: Any) -> Any:
        own = _row(random, index)
        flight, draw, move = transition.leg(setting, start, carry[0], own, steps)
        record = jax.lax.cond(pace.observing, observe, lambda *_: blank, draw, own)
        return (flight, draw, jnp.asarray(move.slack, float)), record | move.statistics

    first = transition.launch(setting, start, _row(random, 0)), start, jnp.zeros(())
    (_, end, slack), records = _scan_first(pace.legs, observer.most_legs(target), leg, first)
    return end, slack, records


def _scan_first(count: Any, size: int, body: Callable[[Any, Any], Any], carry: Any) -> Any:
    """Like a scan over range(size) that stops at `count`. One compilation serves every count."""
    body = jax.jit(body)  # So that it is traced once, not twice.

    def step(index: Any, state: Any) -> Any:
        carry, output = body(index, state[0])
        return carry, jax.tree.map(lambda done, new: done.at[index].set(new), state[1], output)

    outputs = _zeros(jax.eval_shape(body, jnp.zeros((), int), carry)[1], size)
    return jax.lax.fori_loop(jnp.zeros((), int), count, step, (carry, outputs))


def _row(table: Any, index: Any) -> Any:
    return jax.tree.map(lambda column: column[index], table)


def _zeros(shapes: Any, *leading: int) -> Any:
    return jax.tree.map(lambda like: jnp.zeros((*leading, *like.shape), like.dtype), shapes)
