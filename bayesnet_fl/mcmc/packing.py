"""Named arrays in one buffer. XLA compiles a kernel for each array that a loop fills."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from bayesnet_fl.mcmc.target import STATIC


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Packed:
    """`layout` has the name, shape and type of each part of the last axis of `values`."""

    values: Array
    layout: tuple[tuple[str, tuple[int, ...], np.dtype], ...] = field(metadata=STATIC)

    @classmethod
    def of(cls, named: Mapping[str, ArrayLike]) -> "Packed":
        arrays = {name: jnp.asarray(value) for name, value in named.items()}
        widest = jnp.result_type(float, *arrays.values())
        values = jnp.concatenate([array.ravel().astype(widest) for array in arrays.values()])
        return cls(values, tuple((name, v.shape, v.dtype) for name, v in arrays.items()))

    def __add__(self, other: "Packed") -> "Packed":
        return Packed(jnp.concatenate([self.values, other.values]), self.layout + other.layout)

    def unpacked(self) -> dict[str, np.ndarray]:
        """On the host, with the leading axes that `values` has gained."""
        values, arrays, start = np.asarray(self.values), {}, 0
        for name, shape, dtype in self.layout:
            part = values[..., start : (start := start + math.prod(shape))]
            part = part if dtype.kind == "c" else part.real
            arrays[name] = part.astype(dtype).reshape((*values.shape[:-1], *shape))
        return arrays
