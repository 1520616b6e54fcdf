"""The fit that `cavity` returns."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesnet_fl.fit import Estimate, Fit
from bayesnet_fl.fit.estimates import Effort, KernelEstimate
from bayesnet_fl.fit.problem import Problem
from bayesnet_fl.fit.weights import kept_shape
from bayesnet_fl.gaussian.mixture import Mixture
from bayesnet_fl.gaussian.process import SharedProcess
from bayesnet_fl.mcmc.convergence import mean_error
from bayesnet_fl.memory import check_memory
from bayesnet_fl.netcdf import stored_names
from bayesnet_fl.networks import Network
from bayesnet_fl.networks.finite import Weights
from bayesnet_fl.posterior import kept_weights
from bayesnet_fl.theory.cavity import evidence
from bayesnet_fl.theory.cavity.fields import Moments, Surroundings
from bayesnet_fl.theory.cavity.population import BATCHES, Population, pooled


@dataclass(frozen=True, eq=False)
class _Output:
    """One output's fields, with its moments on the training inputs in each batch."""

    surroundings: Surroundings
    reaction: np.ndarray
    field: np.ndarray
    batches: list[Moments]

    def mean(self, training: Moments, new: Moments) -> np.ndarray:
        field = self.surroundings.field(training.C, self.reaction)
        return new.C @ field + self.surroundings.bias(training.C @ field)

    def kernel(self, training: Moments) -> np.ndarray:
        kernel = self.surroundings.kernels(training.V, training)[0]
        return (kernel + kernel.T) / 2

    def process(self, training: Moments) -> SharedProcess:
        """It has the theory's covariance. Its labels are 0, since its mean is not the theory's."""
        labels = np.zeros((len(self.field), 1))
        return SharedProcess(self.kernel(training), labels, self.surroundings.noise[:, None])

    def predict(self, training: Moments, new: Moments) -> np.ndarray:
        cross, diagonal, _ = self.surroundings.kernels(training.V, new)
        return np.array(
            [self.mean(training, new), self.process(training).predict(cross, diagonal)[1]]
        )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CavityFit(Fit):
    """
    Attributes:
        particles: Their hidden weights, (chains, draws, …), by site.
        axes: The orthogonal columns along which the outputs are taken to be independent.
        reaction: Λ along each, (outputs, points, points).
        field: b along each, (outputs, points).
        readout_norms: Q after every move, (chains, moves).
    """

    KIND = "cavity"
    STORED = stored_names("particles", "axes", "reaction", "field", "readout_norms")

    particles: dict[str, np.ndarray]
    axes: np.ndarray
    reaction: np.ndarray
    field: np.ndarray
    readout_norms: np.ndarray

    @cached_property
    def _population(self) -> Population:
        return Population(self.problem, self.particles)

    @cached_property
    def _outputs(self) -> list[_Output]:
        fields = zip(along(self.problem, self.axes), self.reaction, self.field, strict=True)
        return [_Output(*own, self._population.batches(*own[1:], self.problem.X)) for own in fields]

    @property
    def readout_norm(self) -> float:
        return float(self.readout_norms.mean())

    @property
    def readout_norm_se(self) -> float:
        return float(mean_error(self.readout_norms))

    def output_kernel(self) -> np.ndarray:
        """NS + g_bias, on average over the outputs. It gives the variances, but not the means."""
        return np.mean([own.kernel(pooled(own.batches)) for own in self._outputs], axis=0)

    def _hidden_kernel(self, layer: int, X1: np.ndarray, X2: np.ndarray | None) -> KernelEstimate:
        return kept_weights.pooled(kept_weights.batch_kernels(*self._hidden_weights(), X1, X2))

    def _hidden_weights(self) -> tuple[Network, Weights]:
        return self._population.wide, self.particles

    def _samples(self) -> tuple[Network, Weights]:
        """Each particle is a neuron of the network itself, so its readout has that one's scale."""
        rng = np.random.default_rng([self.options["seed"], 4])
        each = [
            self._population.readouts(*own, rng)
            for own in zip(self.reaction, self.field, strict=True)
        ]
        return self.net, {**self.particles, "w_out": np.stack(each, axis=-1) @ self.axes.T}

    def _training_covariance(self) -> np.ndarray:
        each = [own.process(pooled(own.batches)).training_covariance() for own in self._outputs]
        return np.tensordot(self.axes**2, each, 1)

    def _log_evidence(self, effort: Effort) -> Estimate:
        surroundings = [own.surroundings for own in self._outputs]
        fields = surroundings, self.reaction, self.field
        return evidence.anneal(self._population, *fields, effort, self.options["seed"])

    def _mixture(self, X: np.ndarray) -> Mixture:
        """From the pooled moments. The spread of each batch's own prediction gives the errors."""
        self._check_fits(X, len(self.problem.X))
        whole, parts = [], []
        for own in self._outputs:
            new = self._population.batches(own.reaction, own.field, X)
            whole.append(own.predict(pooled(own.batches), pooled(new)))
            parts.append(list(map(own.predict, own.batches, new)))
        means, variances = np.transpose(whole, (1, 2, 0))
        batch_means, batch_variances = np.transpose(parts, (2, 1, 3, 0))
        mean_se, var_se = (
            values.std(axis=0, ddof=1) / np.sqrt(len(values))
            for values in (batch_means @ self.axes.T, batch_variances @ self.axes.T**2)
        )
        draws = math.prod(kept_shape(self.particles))
        moments = (means @ self.axes.T)[None], variances[None], np.ones(1)
        return Mixture(*moments, mean_se, var_se, draws, axes=self.axes)

    def _draw(self, X: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
        self._check_fits(X, len(X) + len(self.problem.X))
        draws = []
        for own in self._outputs:
            training, fields = pooled(own.batches), (own.reaction, own.field)
            new, among = (pooled(self._population.batches(*fields, X, to)) for to in (None, X))
            cross, _, echo = own.surroundings.kernels(training.V, new)
            kernel = own.surroundings.neurons * among.V + echo @ new.V.T + self.net.readout_bias
            spread = own.process(training).draw(cross, kernel, n, rng)
            draws.append(own.mean(training, new)[:, None] + spread)
        return np.concatenate(draws, axis=2) @ self.axes.T

    def _check_fits(self, X: np.ndarray, columns: int) -> None:
        features = self._population.wide.widths[0] * np.prod(X.shape[1:-1], dtype=int)
        check_memory(
            8 * len(X) * ((2 * BATCHES + 8) * columns + 4 * int(features)),
            f"Predicting {len(X):,} rows from {len(self.problem.X):,} training points",
            "Predict fewer rows at a time.",
        )


def along(problem: Problem, axes: np.ndarray) -> list[Surroundings]:
    return [Surroundings(problem, y, k) for k, y in enumerate((problem.label_matrix @ axes).T)]
