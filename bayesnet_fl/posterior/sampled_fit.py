"""The fit that `sample` returns."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any

import jax
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from bayesnet_fl.checks import as_inputs
from bayesnet_fl.fit.arviz_adapter import Group, Groups
from bayesnet_fl.fit.base import Fit
from bayesnet_fl.fit.estimates import Effort, Estimate, KernelEstimate
from bayesnet_fl.fit.export import at_points, series
from bayesnet_fl.fit.held_out import FEWEST_SMOOTHED_DRAWS, HeldOut, LeftOut
from bayesnet_fl.fit.summaries import VarianceSplit
from bayesnet_fl.fit.weights import kept_shape, one_by_one, realised
from bayesnet_fl.gaussian.fixed_readout import FixedReadout
from bayesnet_fl.gaussian.mixture import Mixture
from bayesnet_fl.gaussian.readout import ReadoutPosterior
from bayesnet_fl.mcmc.convergence import mean_error
from bayesnet_fl.mcmc.transitions.base import STATISTICS
from bayesnet_fl.memory import check_memory
from bayesnet_fl.netcdf import stored_names
from bayesnet_fl.networks import Network
from bayesnet_fl.networks.finite import (
    READOUT_SITES,
    Weights,
    features,
    layer_sizes,
    readout_weights,
)
from bayesnet_fl.posterior import evidence, kept_weights
from bayesnet_fl.posterior.observables import MONITORS
from bayesnet_fl.posterior.prior import prior_records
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
        if "w_out" not in self.weights:
            return super().variance_split(X)
        # A trained readout varies along with the hidden weights. Their conditional one splits it.
        hidden = {
            site: values for site, values in self.weights.items() if site not in READOUT_SITES
        }
        integrated = replace(self, weights=hidden, X_test=self.X_test[:0])
        return integrated.variance_split(X).of_total(self.predict(X).var)

    def _log_evidence(self, effort: Effort) -> Estimate:
        return evidence.anneal(self.problem, effort, self.options["seed"])

    def _hidden_kernel(self, layer: int, X1: np.ndarray, X2: np.ndarray | None) -> KernelEstimate:
        batches = kept_weights.batch_kernels(self.net, self.weights, X1, X2, layer)
        return kept_weights.pooled(batches)

    def _hidden_weights(self) -> tuple[Network, Weights]:
        return self.net, self.weights

    @double_precision()
    def _samples(self) -> tuple[Network, Weights]:
        """A readout that was integrated out is drawn given the rest, the same on every call."""
        draws, rng = one_by_one(self.weights), np.random.default_rng([self.options["seed"], 4])
        if "w_out" in self.weights:
            return self.net, self.weights
        data, shape = (self.problem.X, self.problem.label_matrix), self._normals_shape()
        with one_blas_thread:
            w = np.array(
                [_readout(self.net, own, *data, rng.standard_normal(shape)) for own in draws]
            )
        w = w.reshape(*kept_shape(self.weights), *w.shape[1:])
        readout = (
            {"w_out": w[:, :, :-1], "b_out": w[:, :, -1]} if self.net.has_bias else {"w_out": w}
        )
        return self.net, {**self.weights, **readout}

    def _normals_shape(self) -> tuple[int, int]:
        """Enough for a draw of the readout, whichever way it is made."""
        neurons = layer_sizes(self.net, self.problem.X)[-1]
        return neurons + self.net.has_bias + len(self.problem.X), self.problem.outputs

    @double_precision()
    def _training_covariance(self) -> np.ndarray:
        draws = one_by_one(self.weights)
        data = self.problem.X, self.problem.label_matrix
        with one_blas_thread:
            return np.asarray(sum(_covariance(self.net, own, *data) for own in draws)) / len(draws)

    def _loss_error(self, training: Mixture, scale: np.ndarray) -> float:
        squares = (self.problem.label_matrix - training.means) ** 2 + training.variances
        losses = np.sum(scale**2 * squares, axis=(1, 2)) / 2
        return float(mean_error(losses.reshape(len(self.records["readout_norm"]), -1)))

    @property
    def _has_loo(self) -> bool:
        return math.prod(kept_shape(self.weights)) >= FEWEST_SMOOTHED_DRAWS

    def _leave_one_out(self) -> HeldOut:
        if not self._has_loo:
            raise ValueError(
                f"Leave-one-out needs {FEWEST_SMOOTHED_DRAWS} kept draws of the weights at least. "
                "Sample again with more `draws` or a larger `keep`."
            )
        a, precision = self._for_each_draw(_held_out, self.problem.X)
        return HeldOut.of_draws(a, precision, self._posterior_group())

    def _left_out(self, rng: np.random.Generator) -> LeftOut | None:
        if kept_shape(self.weights)[1] == 0:
            return None
        a, precision = self._for_each_draw(_held_out, self.problem.X)
        return LeftOut.of_processes(self.problem.label_matrix, a, precision, rng)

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
        draws, problem = one_by_one(self.weights), self.problem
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
        leading = kept_shape(self.weights)
        return [np.reshape(v, leading + v[0].shape) for v in zip(*results, strict=True)]

    @double_precision()
    def _draw(self, X: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
        draws, problem = one_by_one(self.weights), self.problem
        data, shape = (problem.X, problem.label_matrix, X), self._normals_shape()
        # Hidden weights repeat only once all have been used.
        chosen = np.resize(rng.permutation(len(draws)), n)
        with one_blas_thread:
            return np.array(
                [_function(self.net, draws[i], *data, rng.standard_normal(shape)) for i in chosen]
            )

    def _posterior_group(self) -> Group:
        return series(self.records, "readout_norm", *self.net.hyperpriors, *MONITORS)

    def _arviz_groups(self, rng: np.random.Generator) -> Groups:
        posterior = self._posterior_group()
        statistics = (*STATISTICS, "loss", "unbiased_loss")
        prior = prior_records(self.problem, self.options["method"], rng)
        groups = {
            "posterior": posterior,
            "sample_stats": series(self.records, *filter(self.records.__contains__, statistics)),
            "prior": series(prior, *posterior),
            "prior_predictive": at_points(self, "train_point", y=prior["y"]),
        }
        if len(self.X_test):
            f, f_mean = self.records["f"], self.records["f_mean"]
            groups["predictions"] = at_points(self, "test_point", f=f, f_mean=f_mean)
        return groups


def _condition(
    net: Network, weights: Weights, X: Array, y: Array, X_new: Array
) -> tuple[ReadoutPosterior | FixedReadout, Array]:
    net, weights = realised(net, weights)
    F, F_new = (features(net, weights, rows) for rows in (X, X_new))
    if "w_out" in weights:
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
    return _condition(net, weights, X, y, X)[0].held_out()


@jax.jit
def _readout(net: Network, weights: Weights, X: Array, y: Array, normals: Array) -> Array:
    readout = _condition(net, weights, X, y, X)[0]
    return readout.draw(normals[: readout.normals_shape[0]])


@jax.jit
def _covariance(net: Network, weights: Weights, X: Array, y: Array) -> Array:
    return _condition(net, weights, X, y, X)[0].training_covariance()


@jax.jit
def _function(
    net: Network, weights: Weights, X: Array, y: Array, X_new: Array, normals: Array
) -> Array:
    readout, F_new = _condition(net, weights, X, y, X_new)
    return F_new @ readout.draw(normals[: readout.normals_shape[0]])
