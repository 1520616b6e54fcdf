"""Where chains run: one to a thread on a CPU, or batched and sharded on accelerators."""

from collections.abc import Sequence
from functools import cache
from typing import Any, Protocol

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from bayesnet_fl.mcmc import program
from bayesnet_fl.mcmc.program import Block, ChainState, MoveInputs, Sampler, Trajectory
from bayesnet_fl.runtime import wide_vectors

CHAIN_AXIS = "chain"


class Placement(Protocol):
    def groups(self, chains: int) -> list[slice]:
        """The chains that move in lockstep. Each group gets a thread."""

    def gather(self, states: Sequence[ChainState]) -> ChainState: ...

    def scatter(self, states: ChainState) -> list[ChainState]: ...

    def advance(
        self,
        sampler: Sampler,
        states: ChainState,
        inputs: Sequence[MoveInputs],
        retilt: np.ndarray,
        trajectory: Trajectory,
        count: int,
    ) -> tuple[ChainState, list[Block]]:
        """`program.advance`, with each chain's block cut to `count` rows."""


def has_accelerator() -> bool:
    return jax.default_backend() != "cpu"


def choose() -> Placement:
    return Batched() if has_accelerator() else Threaded()


class Threaded:
    """On a CPU, batched linear algebra is no faster than a loop, and threads use every core."""

    def groups(self, chains: int) -> list[slice]:
        return [slice(index, index + 1) for index in range(chains)]

    def gather(self, states: Sequence[ChainState]) -> ChainState:
        return states[0]

    def scatter(self, states: ChainState) -> list[ChainState]:
        return [states]

    def advance(
        self,
        sampler: Sampler,
        states: ChainState,
        inputs: Sequence[MoveInputs],
        retilt: np.ndarray,
        trajectory: Trajectory,
        count: int,
    ) -> tuple[ChainState, list[Block]]:
        advance = sampler.target.compiled(program.advance, compiler_options=wide_vectors())
        current, block = advance(sampler, states, inputs[0], retilt, trajectory, count)
        positions, gradients = (np.asarray(v)[:count] for v in (block.positions, block.gradients))
        rows = block.unpacked(np.s_[:count])._replace(positions=positions, gradients=gradients)
        return jax.tree.map(np.asarray, current), [rows]


class Batched:
    """All chains in one call, split over as many devices as divide their number."""

    def groups(self, chains: int) -> list[slice]:
        return [slice(0, chains)]

    def gather(self, states: Sequence[ChainState]) -> ChainState:
        sharding = NamedSharding(_mesh(len(states)), PartitionSpec(CHAIN_AXIS))
        return jax.device_put(_stacked(states), sharding)

    def scatter(self, states: ChainState) -> list[ChainState]:
        return [ChainState(*row) for row in zip(*jax.device_get(states), strict=True)]

    def advance(
        self,
        sampler: Sampler,
        states: ChainState,
        inputs: Sequence[MoveInputs],
        retilt: np.ndarray,
        trajectory: Trajectory,
        count: int,
    ) -> tuple[ChainState, list[Block]]:
        advance = sampler.target.compiled(_advance_all(_mesh(len(inputs))))
        states, block = advance(sampler, states, _stacked(inputs), retilt, trajectory, count)
        return states, [
            block.unpacked(np.s_[chain, :count])._replace(
                positions=_OnDevice(block.positions, chain, count),
                gradients=_OnDevice(block.gradients, chain, count),
            )
            for chain in range(len(inputs))
        ]


class _OnDevice:
    """One chain's rows, which reach the host only if NumPy asks for them. Most are never kept."""

    def __init__(self, rows: jax.Array, chain: int, count: int) -> None:
        self._rows, self._chain, self._count = rows, chain, count

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.array(np.asarray(self._rows[self._chain])[: self._count], dtype, copy=copy)


@cache
def _advance_all(mesh: Mesh) -> Any:
    split, whole = PartitionSpec(CHAIN_AXIS), PartitionSpec()

    def advance(*arguments: Any) -> Any:
        return jax.shard_map(
            jax.vmap(program.advance, in_axes=(None, 0, 0, None, None, None)),
            mesh=mesh,
            in_specs=(whole, split, split, whole, whole, whole),
            out_specs=split,
            check_vma=False,  # Nothing crosses between devices, and loop counts differ on them.
        )(*arguments)

    return advance


def _mesh(chains: int) -> Mesh:
    devices = jax.local_devices()
    count = max(n for n in range(1, len(devices) + 1) if chains % n == 0)
    return Mesh(np.array(devices[:count]), (CHAIN_AXIS,))


def _stacked(rows: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *values: np.stack(values), *rows)
