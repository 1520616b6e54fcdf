"""The fit that `sample` returns."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import compress
from typing import Any

import jax
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from bayesnet_fl.checks import as_inputs
from bayesnet_fl.fit.arviz_adapter import Groups
from bayesnet_fl.fit.base import Fit
from bayesnet_fl.fit.estimates import Effort, Estimate, KernelEstimate
from bayesnet_fl.fit.held_out import FEWEST_SMOOTHED_DRAWS, HeldOut
from bayesnet_fl.fit.summaries import VarianceSplit
from bayesnet_fl.gaussian.fixed_readout import FixedReadout
from bayesnet_fl.gaussian.mixture import Mixture
from bayesnet_fl.gaussian.readout import ReadoutPosterior
from bayesnet_fl.mcmc.convergence import mean_error, mixing
from bayesnet_fl.mcmc.transitions.base import STATISTICS
from bayesnet_fl.memory import check_memory
from bayesnet_fl.netcdf import stored_names
from bayesnet_fl.networks import Network
from bayesnet_fl.networks.finite import Weights, features, layer_sizes, readout_weights
from bayesnet_fl.posterior import evidence, kept_weights
from bayesnet_fl.posterior.observables import MONITORS
from bayesnet_fl.runtime import double_precision, one_blas_thread

AUTOMATIC_OPTIONS = ("method", "dtype", "step_size", "layer_dtype")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SampledFit(Fit):
    """Draws of the hidden weights, each with the Gaussian posterior of its readout.

    Attributes:
        records: What was recorded of every draw, (chains, draws, …).
        weights: The kept draws, (chains, kept, …), by site of `net.model`.
        X_test: The inputs whose predictions are in `records`; it has no rows if there are none.
        automatic: Whether each of the `AUTOMATIC_OPTIONS` was left to the sampler.
    """

    KIND = "sample"
    STORED = stored_names("records", "weights", "X_test", "automatic")

    records: dict[str, np.ndarray]
    weights: Weights
    X_test: np.ndarray
    # Files before format version 3 do not tell.
    automatic: np.ndarray = field(default_factory=lambda: np.array([False, True, False]))

    @property
    def readout_norm(self) -> float:
        return float(self.records["readout_norm"].mean(dtype=float))

    @property
    def readout_norm_se(self) -> float:
        return float(mean_error(self.records["readout_norm"]))

    def output_kernel(self) -> np.ndarray:
        self.problem.check_kernels_fit()
        return kept_weights.mean_output_kernel(self.net, self.weights, self.problem.X)

    def variance_split(self, X: ArrayLike) -> VarianceSplit:
        self.net.check_gaussian("Telling the readout's variance from the hidden weights'")
        return super().variance_split(X)

    def _log_evidence(self, effort: Effort) -> Estimate:
        return evidence.anneal(self.problem, effort, self.options["seed"])

    def _hidden_kernel(self, layer: int) -> KernelEstimate:
        batches = kept_weights.batch_kernels(self.net, self.weights, self.problem.X, None, layer)
        return kept_weights.pooled(batches)

    @double_precision()
    def _training_covariance(self) -> np.ndarray:
        draws = kept_weights.one_by_one(self.weights)
        data = self.problem.X, self.problem.label_matrix
        with one_blas_thread:
            return np.asarray(sum(_covariance(self.net, own, *data) for own in draws)) / len(draws)

    def _loss_error(self, training: Mixture, scale: np.ndarray) -> float:
        squares = (self.problem.label_matrix - training.means) ** 2 + training.variances
        losses = np.sum(scale**2 * squares, axis=(1, 2)) / 2
        return float(mean_error(losses.reshape(len(self.records["readout_norm"]), -1)))

    @property
    def _has_loo(self) -> bool:
        return np.prod(self.weights[self.net.INPUT_SITE].shape[:2]) >= FEWEST_SMOOTHED_DRAWS

    def _leave_one_out(self) -> HeldOut:
        if not self._has_loo:
            raise ValueError(
                f"Leave-one-out needs {FEWEST_SMOOTHED_DRAWS} kept draws of the weights at least. "
                "Sample again with more `draws` or a larger `keep`."
            )
        a, precision, log_likelihood = self._for_each_draw(_held_out, self.problem.X)
        efficiency = np.clip(mixing(log_likelihood).ess / log_likelihood.size, 0.01, 1)
        return HeldOut.of_draws(a, precision, float(efficiency))

    def _options_for(self, X: ArrayLike, only_at: np.ndarray | None) -> dict[str, Any]:
        options, inputs = dict(self.options), as_inputs("X", X)
        for name in compress(AUTOMATIC_OPTIONS, self.automatic):
            options.pop(name, None)
        if (options.get("batch_size") or 0) > len(inputs):
            del options["batch_size"]
        if only_at is not None:
            options |= {"X_test": only_at, "keep": 0}
        elif len(self.X_test) and self.X_test.shape[1:] == inputs.shape[1:]:
            options["X_test"] = self.X_test
        return options

    def _mixture(self, X: np.ndarray) -> Mixture:
        if np.array_equal(X, self.X_test):
            means, variances = self.records["f_mean"], self.records["f_var"][..., None]
            noise = self.records.get("noise")
        else:
            means, variances = self._for_each_draw(_moments, X)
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
    def _for_each_draw(self, function: Callable[..., Any], X: np.ndarray) -> list[np.ndarray]:
        """The results of `function` at the rows of X for all kept weights, (chains, kept, …)."""
        draws, problem = kept_weights.one_by_one(self.weights), self.problem
        check_memory(
            32 * len(draws) * len(X) * (problem.outputs + 1),
            f"Predicting {len(X):,} rows from {len(draws):,} draws",
            "Predict fewer rows at a time, or keep fewer draws.",
        )
        with one_blas_thread:
            results = [
                jax.device_get(function(self.net, weights, problem.X, problem.label_matrix, X))
                for weights in draws
            ]
        leading = self.weights[self.net.INPUT_SITE].shape[:2]
        return [np.reshape(v, leading + v[0].shape) for v in zip(*results, strict=True)]

    @double_precision()
    def _draw(self, X: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
        draws, problem = kept_weights.one_by_one(self.weights), self.problem
        neurons = layer_sizes(self.net, X)[-1]
        shape = (neurons + self.net.has_bias + len(problem.X), problem.outputs)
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
) -> tuple[ReadoutPosterior | FixedReadout, Array]:
    net, weights = kept_weights.realised(net, weights)
    F, F_new = (features(net, weights, rows) for rows in (X, X_new))
    if not net.is_gaussian:
        return FixedReadout(F, y, net.noise, readout_weights(net, weights)), F_new
    return net.label_model.collapsed(F, y), F_new


@jax.jit
def _moments(
    net: Network, weights: Weights, X: Array, y: Array, X_new: Array
) -> tuple[Array, Array]:
    readout, F_new = _condition(net, weights, X, y, X_new)
    return F_new @ readout.mean, readout.variance(F_new)[:, None]


@jax.jit
def _held_out(net: Network, weights: Weights, X: Array, y: Array, _: Array) -> tuple[Array, ...]:
    readout = _condition(net, weights, X, y, X)[0]
    return *readout.held_out(), readout.log_evidence


@jax.jit
def _covariance(net: Network, weights: Weights, X: Array, y: Array) -> Array:
    return _condition(net, weights, X, y, X)[0].training_covariance()


@jax.jit
def _function(
    net: Network, weights: Weights, X: Array, y: Array, X_new: Array, normals: Array
) -> Array:
    readout, F_new = _condition(net, weights, X, y, X_new)
    return F_new @ readout.draw(normals[: readout.normals_shape[0]])
