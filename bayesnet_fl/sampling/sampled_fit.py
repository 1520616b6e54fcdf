"""The fit that `sample` returns."""

from dataclasses import dataclass

import jax
import numpy as np
from jax import Array

from bayesnet_fl.checks import check_memory
from bayesnet_fl.fit.base import Effort, Estimate, Fit, Groups, KernelEstimate
from bayesnet_fl.fit.prediction import Mixture
from bayesnet_fl.gaussian.readout import ReadoutPosterior
from bayesnet_fl.networks import Network
from bayesnet_fl.networks.finite import Weights, features
from bayesnet_fl.runtime import double_precision, one_blas_thread
from bayesnet_fl.sampling import evidence, kept_weights
from bayesnet_fl.sampling.convergence import mean_error
from bayesnet_fl.sampling.observables import MONITORS
from bayesnet_fl.sampling.transitions.base import STATISTICS


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SampledFit(Fit):
    """Draws of the hidden weights, each with the Gaussian posterior of its readout.

    Attributes:
        records: What was recorded of every draw, (chains, draws, …).
        weights: The kept draws, (chains, kept, …), by site of `net.collapsed_model`.
        X_test: The inputs whose predictions are in `records`; it has no rows if there are none.
    """

    KIND = "sample"

    records: dict[str, np.ndarray]
    weights: Weights
    X_test: np.ndarray

    @property
    def readout_norm(self) -> float:
        return float(self.records["readout_norm"].mean(dtype=float))

    def output_kernel(self) -> np.ndarray:
        self.problem.check_kernels_fit()
        return kept_weights.mean_output_kernel(self.net, self.weights, self.problem.X)

    def _log_evidence(self, effort: Effort) -> Estimate:
        return evidence.anneal(self.problem, effort, self.options["seed"])

    def _hidden_kernel(self, layer: int) -> KernelEstimate:
        return kept_weights.mean_kernel(self.net, self.weights, self.problem.X, layer)

    def _mixture(self, X: np.ndarray) -> Mixture:
        if np.array_equal(X, self.X_test):
            means, variances = self.records["f_mean"], self.records["f_var"][..., None]
            noise = self.records.get("noise")
        else:
            means, variances = self._predict_from_weights(X)
            noise = self.weights.get("noise")
        total = means.shape[0] * means.shape[1]
        deviations = means - means.mean(axis=(0, 1), dtype=float).astype(means.dtype)
        return Mixture(
            means.reshape(total, len(X), -1),
            variances.reshape(total, len(X), 1),
            np.full(total, 1 / total),
            mean_se=mean_error(means),
            var_se=mean_error(variances + deviations**2),
            n_draws=total,
            noise=noise,
        )

    @double_precision()
    def _predict_from_weights(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        draws, problem = kept_weights.one_by_one(self.weights), self.problem
        check_memory(
            32 * len(draws) * len(X) * (problem.outputs + 1),
            f"Predicting {len(X):,} rows from {len(draws):,} draws",
            "Predict fewer rows at a time.",
        )
        with one_blas_thread:
            moments = [
                jax.device_get(_moments(self.net, weights, problem.X, problem.label_matrix, X))
                for weights in draws
            ]
        chains = len(self.records["readout_norm"])
        means, variances = (
            np.reshape(values, (chains, len(draws) // chains, len(X), -1))
            for values in zip(*moments, strict=True)
        )
        return means, variances

    @double_precision()
    def _draw(self, X: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
        draws, problem = kept_weights.one_by_one(self.weights), self.problem
        shape = (self.net.widths[-1] + self.net.has_bias + len(problem.X), problem.outputs)
        data = problem.X, problem.label_matrix, X
        # Hidden weights repeat only once all have been used.
        chosen = np.resize(rng.permutation(len(draws)), n)
        with one_blas_thread:
            return np.array(
                [_function(self.net, draws[i], *data, rng.standard_normal(shape)) for i in chosen]
            )

    def _arviz_groups(self) -> Groups:
        def series(name: str) -> tuple[tuple[str, ...], np.ndarray]:
            return ("chain", "draw", "layer")[: self.records[name].ndim], self.records[name]

        posterior = ("readout_norm", *self.net.hyperpriors, *MONITORS)
        statistics = [
            name for name in (*STATISTICS, "loss", "unbiased_loss") if name in self.records
        ]
        groups = {
            "posterior": {name: series(name) for name in posterior},
            "sample_stats": {name: series(name) for name in statistics},
        }
        if len(self.X_test):
            axes = self._label_axes("chain", "draw", "test_point")
            groups["predictions"] = {
                name: (axes, self._as_labels(self.records[name])) for name in ("f", "f_mean")
            }
        return groups


def _condition(
    net: Network, weights: Weights, X: Array, y: Array, X_new: Array
) -> tuple[ReadoutPosterior, Array]:
    net, weights = kept_weights.realised(net, weights)
    F, F_new = (features(net, weights, rows) for rows in (X, X_new))
    return ReadoutPosterior.of(F, y, net.noise), F_new


@jax.jit
def _moments(
    net: Network, weights: Weights, X: Array, y: Array, X_new: Array
) -> tuple[Array, Array]:
    readout, F_new = _condition(net, weights, X, y, X_new)
    return F_new @ readout.mean, readout.variance(F_new)


@jax.jit
def _function(
    net: Network, weights: Weights, X: Array, y: Array, X_new: Array, normals: Array
) -> Array:
    readout, F_new = _condition(net, weights, X, y, X_new)
    return F_new @ readout.draw(normals[: readout.normals_shape[0]])
