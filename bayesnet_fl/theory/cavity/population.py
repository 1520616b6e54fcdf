"""Averages over kept draws of the particles, in float64."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayesnet_fl.deadline import Deadline
from bayesnet_fl.fit.problem import Problem
from bayesnet_fl.fit.weights import kept_shape, one_by_one, realised
from bayesnet_fl.networks import Network
from bayesnet_fl.networks.finite import Weights, layer_sizes
from bayesnet_fl.runtime import double_precision, one_blas_thread
from bayesnet_fl.theory.adaptation.particles import widened
from bayesnet_fl.theory.cavity import neuron
from bayesnet_fl.theory.cavity.fields import Moments, Surroundings

# Few, so that each is long against the slowest particles.
BATCHES = 8
SETTLING_ROUNDS = 2


@dataclass(frozen=True, eq=False)
class Population:
    """`particles` are (chains, draws, …), by site."""

    problem: Problem
    particles: Weights

    @cached_property
    def wide(self) -> Network:
        net = self.problem.net
        return widened(net, self.particles[net.INPUT_SITE].shape[-1])

    @double_precision()
    def batches(
        self, reaction: np.ndarray, field: np.ndarray, X1: np.ndarray, X2: np.ndarray | None = None
    ) -> list[Moments]:
        """One output's moments from X1 to X2, by default the training inputs, batch by batch."""
        draws, X, N = one_by_one(self.particles), self.problem.X, self.problem.net.widths[0]
        rows, found = (X, None if X1 is X else X1, X2), []
        for batch in np.array_split(np.arange(len(draws)), min(BATCHES, len(draws))):
            each = (_moments(self.wide, draws[i], rows, reaction, field, float(N)) for i in batch)
            with one_blas_thread:
                sums = next(each)
                for more in each:
                    sums = jax.tree.map(np.add, sums, more)
            C, second, diagonal, mean1, mean2 = (np.asarray(own) / len(batch) for own in sums)
            found.append(Moments(N * C, second - np.outer(mean1, mean2), diagonal - mean1**2))
        return found

    @double_precision()
    def readouts(
        self, reaction: np.ndarray, field: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """A draw of one output's unit-normal readout for each particle: (chains, draws, J·M)."""
        X, N = self.problem.X, float(self.problem.net.widths[0])
        shape = -1, self.wide.widths[0]
        normals = rng.standard_normal((*kept_shape(self.particles), layer_sizes(self.wide, X)[0]))
        each = zip(one_by_one(self.particles), normals.reshape(-1, normals.shape[2]), strict=True)
        drawn = [_readout(self.wide, w, X, reaction, field, N, z.reshape(shape)) for w, z in each]
        return np.reshape(drawn, normals.shape)

    def settled(
        self, surroundings: Surroundings, reaction: np.ndarray, deadline: Deadline
    ) -> tuple[np.ndarray, ...]:
        """One output's reaction and field, solved for these particles; and V."""
        field, X = np.zeros(len(reaction)), self.problem.X
        with deadline.compiling():
            first = {site: values[:1, :1] for site, values in self.particles.items()}
            Population(self.problem, first).batches(reaction, field, X)
        field = surroundings.field(pooled(self.batches(reaction, field, X)).C, reaction)
        for _ in range(SETTLING_ROUNDS):
            V = pooled(self.batches(reaction, field, X)).V
            reaction = surroundings.reaction(V)
            field = surroundings.field(pooled(self.batches(reaction, field, X)).C, reaction)
        return reaction, field, V


def pooled(batches: Sequence[Moments]) -> Moments:
    """The batches count alike, though some may be one draw longer."""
    return Moments(*(np.asarray(sum(own)) / len(batches) for own in zip(*batches, strict=True)))


@jax.jit
def _readout(
    wide: Network,
    weights: Weights,
    X: Array,
    reaction: Array,
    field: Array,
    neurons: float,
    normals: Array,
) -> Array:
    psi = neuron.contributions(*realised(wide, weights), X, neurons)
    W = neuron.screening(psi, reaction)
    return neuron.screened(W.swapaxes(0, 1), neuron.overlaps(W, psi, field) + normals)


@jax.jit
def _moments(
    wide: Network,
    weights: Weights,
    rows: tuple[Array, Array | None, Array | None],
    reaction: Array,
    field: Array,
    neurons: float,
) -> tuple[Array, ...]:
    """C/N, ⟨uuᵀ⟩, its diagonal, and ⟨u⟩ on either side. Rows of None are the training inputs."""
    wide, weights = realised(wide, weights)
    psi = neuron.contributions(wide, weights, rows[0], neurons)
    W = neuron.screening(psi, reaction)
    overlap, count = neuron.overlaps(W, psi, field), psi.shape[2]

    def spread_and_mean(X: Array | None) -> tuple[Array, Array]:
        own = neuron.screened(
            W, psi if X is None else neuron.contributions(wide, weights, X, neurons)
        )
        return own.reshape(len(own), -1), jnp.sum(own * overlap, axis=1)

    (G1, u1), (G2, u2) = spread_and_mean(rows[1]), spread_and_mean(rows[2])
    C, diagonal = G1 @ G2.T / count, (jnp.sum(G1**2, axis=1) + jnp.sum(u1**2, axis=1)) / count
    return C, C + u1 @ u2.T / count, diagonal, u1.mean(axis=1), u2.mean(axis=1)
