"""Working through draws in blocks, so that Python's cost per call is shared among many."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def scan_first(count: Any, body: Callable[[Any, Any], Any], carry: Any, rows: Any) -> Any:
    """`jax.lax.scan` over only the first `count` rows. One compilation serves every count."""

    def row(index: Any) -> Any:
        return jax.tree.map(lambda column: column[index], rows)

    def step(index: Any, state: Any) -> Any:
        carry, output = body(state[0], row(index))
        return carry, jax.tree.map(lambda done, new: done.at[index].set(new), state[1], output)

    size = len(jax.tree.leaves(rows)[0])
    shapes = jax.eval_shape(body, carry, row(0))[1]
    outputs = jax.tree.map(lambda like: jnp.zeros((size, *like.shape), like.dtype), shapes)
    return jax.lax.fori_loop(0, count, step, (carry, outputs))


def first_rows(count: int, outputs: Any) -> Any:
    """The rows that `scan_first` filled, in NumPy."""
    return jax.tree.map(lambda column: np.asarray(column)[:count].copy(), outputs)
