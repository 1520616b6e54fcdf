"""The loop over a trajectory's steps, whose number is known only as the program runs."""

from collections.abc import Callable
from functools import partial
from typing import Protocol, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

BATCH_AXIS, STEPS_PER_WAIT = "batch", 8

Carry = TypeVar("Carry")


class Loop(Protocol):
    def __call__(self, count: Array, step: Callable[[Array, Carry], Carry], first: Carry) -> Carry:
        """`step(index, carry)` for each index below `count`."""


def alone(count: Array, step: Callable[[Array, Carry], Carry], first: Carry) -> Carry:
    return jax.lax.fori_loop(0, count, step, first)


def in_lockstep(count: Array, step: Callable[[Array, Carry], Carry], first: Carry) -> Carry:
    """For chains under a `vmap` along `BATCH_AXIS`. Each stops at its own `count`.

    On a GPU, a loop waits for the host at every turn unless its length is fixed. So the steps are
    taken in runs of a fixed length, and only those that are left over go one by one.
    """

    @jax.jit  # So that it is traced once, not twice.
    def own_step(index: Array, carry: Carry) -> Carry:
        return jax.tree.map(partial(jnp.where, index < count), step(index, carry), carry)

    def run(index: Array, carry: Carry) -> Carry:
        start = index * STEPS_PER_WAIT
        return jax.lax.fori_loop(0, STEPS_PER_WAIT, lambda i, c: own_step(start + i, c), carry)

    most = jax.lax.pmax(count, BATCH_AXIS)
    runs = most // STEPS_PER_WAIT
    return jax.lax.fori_loop(runs * STEPS_PER_WAIT, most, own_step, alone(runs, run, first))
