"""A sampled fit's kept draws at new inputs, in batches of a few fixed shapes."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property

import jax
import numpy as np

from bayesnet_fl.fit.problem import Problem
from bayesnet_fl.fit.weights import check_kept, kept_shape
from bayesnet_fl.gaussian.mixture import block_size, filled_blocks
from bayesnet_fl.gaussian.solved_readout import SolvedReadout
from bayesnet_fl.memory import check_memory
from bayesnet_fl.networks.finite import Weights, layer_sizes
from bayesnet_fl.networks.sites import PRECISION_SITE
from bayesnet_fl.posterior import given_draw
from bayesnet_fl.posterior.readouts import Labels
from bayesnet_fl.runtime import double_precision, one_blas_thread

MOST_DRAWS, MOST_ROWS = 32, 512
# Solved readouts beyond this size are not held, but solved again on every call.
BUDGET_BYTES = 256e6
# With fewer training points to a neuron, solving is quick, and the readouts would swell the file.
POINTS_TO_SAVE = 5


class KeptDraws(Mapping[str, np.ndarray]):
    """Each draw's readout is solved once, when it is first wanted.

    As a mapping, it holds what a file should keep of them, (draws, …): each `mean`, and the lower
    triangle of each `root`. That is nothing, unless solving is dear.
    """

    def __init__(self, problem: Problem, weights: Weights, saved: Mapping[str, np.ndarray]) -> None:
        self.problem, self.weights = problem, weights
        self._solved: SolvedReadout | None = None
        if saved:
            mean, triangles = saved["mean"], saved["root"]
            root = np.zeros((*triangles.shape[:2], mean.shape[1], mean.shape[1]))
            root[:, :, np.tri(mean.shape[1], dtype=bool)] = triangles
            self._solved = SolvedReadout(mean, root)  # type: ignore[arg-type]

    @property
    def count(self) -> int:
        check_kept(self.weights)
        return math.prod(kept_shape(self.weights))

    def moments(self, X: np.ndarray) -> dict[str, np.ndarray]:
        """`given_draw.moments`, as (chains, kept, rows, …)."""
        check_memory(
            32 * self.count * len(X) * (self.problem.outputs + 1),
            f"Predicting {len(X):,} rows from {self.count:,} draws",
            "Predict fewer rows at a time, or keep fewer draws.",
        )
        found = self._at(given_draw.moments, X, np.arange(self.count))
        return {
            name: v.reshape(*kept_shape(self.weights), *v.shape[1:]) for name, v in found.items()
        }

    def function(self, X: np.ndarray, chosen: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Under each of the `chosen` and a draw of its readout, (chosen, rows, outputs)."""
        return self._at(given_draw.outputs, X, chosen, lambda own: self._drawn(own, rng))["f"]

    def thinned(self, most: int) -> "KeptDraws":
        """Draws that are spread evenly over the chains, as one chain."""
        draws = np.linspace(0, self.count - 1, min(most, self.count)).round().astype(int)
        fewer = KeptDraws(self.problem, {s: v[None] for s, v in self._sites(draws).items()}, {})
        fewer._solved = None if self._solved is None else self._readouts(draws)
        return fewer

    @double_precision()
    def readout_weights(self, rng: np.random.Generator) -> np.ndarray:
        """A draw of each readout that was integrated out, (draws, neurons, outputs)."""
        blocks = filled_blocks(np.arange(self.count), self._batch)
        drawn = [self._drawn(self._readouts(draws), rng) for _, draws in blocks]
        return np.concatenate(drawn)[: self.count]

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in list(self):
            raise KeyError(name)
        solved = self._all_solved()
        is_lower = np.tri(solved.root.shape[-1], dtype=bool)
        return np.asarray(solved.mean if name == "mean" else solved.root[:, :, is_lower])

    def __iter__(self) -> Iterator[str]:
        has_readouts = "w_out" not in self.weights and kept_shape(self.weights)[1] > 0
        is_dear = len(self.problem.X) >= POINTS_TO_SAVE * self._neurons
        return iter(("mean", "root") * (has_readouts and is_dear and self._can_hold))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    @double_precision()
    def _at(
        self,
        function: Callable[..., dict[str, jax.Array]],
        X: np.ndarray,
        chosen: np.ndarray,
        prepared: Callable[[SolvedReadout], object] = lambda readouts: readouts,
    ) -> dict[str, np.ndarray]:
        results: dict[str, np.ndarray] = {}
        blocks = list(filled_blocks(np.arange(len(X)), block_size(len(X), MOST_ROWS)))
        for batch, draws in filled_blocks(chosen, self._batch):
            readouts = None if "w_out" in self.weights else prepared(self._readouts(draws))
            # A label's precision matters only to the solving, and there may be many.
            own = jax.device_put((self._sites(draws, without=PRECISION_SITE), readouts))
            for block, rows in blocks:
                for name, values in function(self.problem.net, *own, X[rows]).items():
                    if name not in results:
                        results[name] = np.empty((len(chosen), len(X), *values.shape[2:]))
                    place = results[name][batch, block]
                    place[:] = np.asarray(values)[: len(place), : place.shape[1]]
        return results

    def _drawn(self, readouts: SolvedReadout, rng: np.random.Generator) -> np.ndarray:
        neurons, points = self._neurons, len(self.problem.X)
        # Only a readout with few points takes a normal for each of them too.
        used = neurons + points * (points <= neurons)
        normals = rng.standard_normal((self._batch, used, self.problem.outputs))
        return np.asarray(given_draw.readout(readouts, normals))

    def _sites(self, draws: np.ndarray, without: str = "") -> dict[str, np.ndarray]:
        indices = np.unravel_index(draws, kept_shape(self.weights))
        return {site: values[indices] for site, values in self.weights.items() if site != without}

    def _readouts(self, draws: np.ndarray) -> SolvedReadout:
        if self._solved is None and not self._can_hold:
            return self._solve(draws)
        return jax.tree.map(lambda values: values[draws], self._all_solved())

    def _all_solved(self) -> SolvedReadout:
        if self._solved is None:
            parts = [
                self._solve(own) for _, own in filled_blocks(np.arange(self.count), self._batch)
            ]
            self._solved = jax.tree.map(lambda *v: np.concatenate(v)[: self.count], *parts)
        return self._solved

    @double_precision()
    def _solve(self, draws: np.ndarray) -> SolvedReadout:
        problem = self.problem
        labels = Labels(problem.label_matrix, problem.sample_weight)  # type: ignore[arg-type]
        with one_blas_thread:
            found = given_draw.solved(problem.net, self._sites(draws), problem.X, labels)
            return jax.device_get(found)

    @cached_property
    @double_precision()
    def _neurons(self) -> int:
        """The readout's features, its bias included."""
        if self._solved is not None:
            return self._solved.mean.shape[1]
        return layer_sizes(self.problem.net, self.problem.X)[-1] + self.problem.net.has_bias

    @cached_property
    def _readout_bytes(self) -> int:
        if "w_out" in self.weights:
            return 0
        problem, neurons = self.problem, self._neurons
        by_output = problem.net.has_precisions or problem.net.label_model.HAS_NOISE_READOUT
        noise = self.weights["noise"][0, 0] if "noise" in self.weights else problem.net.noise
        groups = problem.outputs if by_output else np.size(noise)
        points = len(problem.X)
        return 8 * groups * (neurons**2 if points > neurons else points * (points + neurons))

    @property
    def _can_hold(self) -> bool:
        return self.count * self._readout_bytes <= BUDGET_BYTES

    @cached_property
    def _batch(self) -> int:
        most = block_size(self.count, MOST_DRAWS)
        each = self._readout_bytes + sum(values[0, 0].nbytes for values in self.weights.values())
        return int(np.clip(BUDGET_BYTES / 4 // each, 1, most))
