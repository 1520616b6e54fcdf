"""A block's positions or gradients, left on the accelerator that made them."""

from dataclasses import dataclass

import jax
import numpy as np
from jax import Array
from numpy.typing import DTypeLike


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class DeviceRows:
    """One chain's first `count` rows. They reach the host only if NumPy asks for them.

    Attributes:
        batch: The rows of all the chains on one device, (chains, moves, size).
    """

    batch: Array
    chain: int
    count: int

    @classmethod
    def by_chain(cls, rows: Array, count: int) -> list["DeviceRows"]:
        shards = sorted(rows.addressable_shards, key=lambda shard: shard.index[0].start or 0)
        return [cls(own.data, chain, count) for own in shards for chain in range(len(own.data))]

    @jax.jit
    def padded(self) -> Array:
        """With the rows beyond `count`, so that the shape is always the same."""
        return self.batch[self.chain]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.array(np.asarray(self.padded())[: self.count], dtype, copy=copy)
