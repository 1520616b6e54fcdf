"""The fit that `sample` returns."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from bayesnet_fl.checks import as_inputs
from bayesnet_fl.fit.arviz_adapter import Group, Groups
from bayesnet_fl.fit.base import Fit
from bayesnet_fl.fit.estimates import Effort, Estimate, KernelEstimate
from bayesnet_fl.fit.export import at_points, series
from bayesnet_fl.fit.held_out import FEWEST_SMOOTHED_DRAWS, HeldOut, LeftOut
from bayesnet_fl.fit.summaries import VarianceSplit
from bayesnet_fl.fit.weights import check_kept, kept_shape, one_by_one
from bayesnet_fl.gaussian.mixture import Mixture
from bayesnet_fl.likelihoods.predictive import Predictive
from bayesnet_fl.mcmc.convergence import mean_error
from bayesnet_fl.mcmc.transitions.base import STATISTICS
from bayesnet_fl.memory import check_memory
from bayesnet_fl.netcdf import stored_names
from bayesnet_fl.networks import Network
from bayesnet_fl.networks.finite import READOUT_SITES, Weights
from bayesnet_fl.networks.sites import PRECISION_SITE
from bayesnet_fl.posterior import evidence, given_draw, kept_weights
from bayesnet_fl.posterior.kept_draws import KeptDraws
from bayesnet_fl.posterior.observables import LOG_NOISE, MONITORS
from bayesnet_fl.posterior.prior import prior_records
from bayesnet_fl.posterior.readouts import Labels, can_integrate
from bayesnet_fl.runtime import double_precision, one_blas_thread

AUTOMATIC_OPTIONS = ("method", "dtype", "step_size", "layer_dtype")
THINNED_DRAWS = 64


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SampledFit(Fit):
    """Draws of the hidden weights, each with the Gaussian posterior of its readout.

    Attributes:
        records: What was recorded of every draw, (chains, draws, …).
        weights: The kept draws, (chains, kept, …), by site of `net.model`.
        X_test: The inputs whose predictions are in `records`; it has no rows if there are none.
        automatic: Whether each of the `AUTOMATIC_OPTIONS` was left to the sampler.
        readouts: What a file holds of the solved readouts.
    """

    KIND = "sample"
    STORED = stored_names("records", "weights", "X_test", "automatic", "readouts")
    MOST_JOINT_ROWS = 5120

    records: dict[str, np.ndarray]
    weights: Weights
    X_test: np.ndarray
    # Files before format version 3 do not tell.
    automatic: np.ndarray = field(default_factory=lambda: np.array([False, True, False]))
    readouts: Mapping[str, np.ndarray] = field(default_factory=dict)

    def __post_init__(self) -> None:
        # A copy of this fit shares the solved readouts, unless its weights or its data differ.
        kept = self.readouts
        if not isinstance(kept, KeptDraws):
            vars(self)["readouts"] = KeptDraws(self.problem, self.weights, kept)
        elif kept.problem is not self.problem or kept.weights is not self.weights:
            vars(self)["readouts"] = KeptDraws(self.problem, self.weights, {})

    @property
    def _kept(self) -> KeptDraws:
        assert isinstance(self.readouts, KeptDraws)
        return self.readouts

    @cached_property
    def _thinned(self) -> "SampledFit":
        fewer = self._kept.thinned(THINNED_DRAWS)
        return replace(self, weights=fewer.weights, readouts=fewer, X_test=self.X_test[:0])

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
        if "w_out" not in self.weights or not self.net.label_model.HAS_NOISE:
            return super().variance_split(X)
        if not can_integrate(self.net, self.weights):
            raise ValueError(
                "This fit's readout was sampled with the hidden weights, so their variances cannot "
                "be told apart. Their sum is `predict(X).var`."
            )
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

    def _samples(self) -> tuple[Network, Weights]:
        """A readout that was integrated out is drawn given the rest, the same on every call."""
        check_kept(self.weights)
        if "w_out" in self.weights:
            return self.net, self.weights
        rng = np.random.default_rng([self.options["seed"], 4])
        w = self._by_chain(self._kept.readout_weights(rng))
        readout = (
            {"w_out": w[:, :, :-1], "b_out": w[:, :, -1]} if self.net.has_bias else {"w_out": w}
        )
        hidden = {site: values for site, values in self.weights.items() if site != PRECISION_SITE}
        return self.net, hidden | readout

    @double_precision()
    def _training_covariance(self) -> np.ndarray:
        draws = one_by_one(self.weights)
        data = self._training
        with one_blas_thread:
            return np.asarray(
                sum(given_draw.covariance(self.net, own, *data) for own in draws)
            ) / len(draws)

    def _loss_error(self, training: Mixture, scale: np.ndarray) -> float:
        squares = (self.problem.label_matrix - training.means) ** 2 + training.variances
        losses = np.sum(scale**2 * squares, axis=(1, 2)) / 2
        return float(mean_error(losses.reshape(len(self.records["readout_norm"]), -1)))

    @property
    def _integrates_readout(self) -> bool:
        return "w_out" not in self.weights

    @property
    def _has_loo(self) -> bool:
        return math.prod(kept_shape(self.weights)) >= FEWEST_SMOOTHED_DRAWS

    def _leave_one_out(self) -> HeldOut:
        if not self._has_loo:
            raise ValueError(
                f"Leave-one-out needs {FEWEST_SMOOTHED_DRAWS} kept draws of the weights at least. "
                "Sample again with more `draws` or a larger `keep`."
            )
        labels, y = self._without_each_label(), self.problem.label_matrix
        errors = self.net.label_model.like_outputs(y) - labels.component_means()
        by_chain = self._by_chain(labels.terms(y)), self._by_chain(np.asarray(errors))
        return HeldOut.of_draws(*by_chain, self._posterior_group())

    def _left_out(self, rng: np.random.Generator) -> LeftOut | None:
        if kept_shape(self.weights)[1] == 0:
            return None
        labels = self._without_each_label()
        return LeftOut(
            *map(self._by_chain, (labels.terms(self.problem.label_matrix), labels.draw(rng)))
        )

    def _by_chain(self, values: np.ndarray) -> np.ndarray:
        return values.reshape(*kept_shape(self.weights), *values.shape[1:])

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
            return _as_mixture(self.net, self.records, self.records)
        return _as_mixture(self.net, self._kept.moments(X), self.weights)

    def _without_each_label(self) -> Predictive:
        """Each kept draw's distribution of each training label, given the other labels."""
        mixture = _as_mixture(self.net, self._held_out_moments(), self.weights)
        return self.net.label_model.predictive(
            mixture.weighted(self.net.label_model.noise, self.problem.sample_weight)
        )

    @property
    def _training(self) -> tuple[np.ndarray, Labels]:
        problem = self.problem
        return problem.X, Labels(problem.label_matrix, problem.sample_weight)  # type: ignore[arg-type]

    @double_precision()
    def _held_out_moments(self) -> dict[str, np.ndarray]:
        draws, (X, labels) = one_by_one(self.weights), jax.device_put(self._training)
        check_memory(
            32 * len(draws) * len(X) * (self.problem.outputs + 1),
            f"Leaving out each of {len(X):,} rows in {len(draws):,} draws",
            "Keep fewer draws.",
        )
        found: dict[str, np.ndarray] = {}
        with one_blas_thread:
            for index, draw in enumerate(draws):
                for name, values in given_draw.held_out(self.net, draw, X, labels).items():
                    if name not in found:
                        found[name] = np.empty((len(draws), *values.shape))
                    found[name][index] = values
        return {name: self._by_chain(values) for name, values in found.items()}

    def _draw(self, X: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
        # Hidden weights repeat only once all have been used.
        return self._kept.function(X, np.resize(rng.permutation(self._kept.count), n), rng)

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


def _as_mixture(net: Network, moments: Weights, sites: Weights) -> Mixture:
    """From `f_mean`, `f_var` and any `LOG_NOISE`, and the inferred `sites` of the same draws."""
    means = moments["f_mean"]
    variances, total = moments["f_var"].reshape(*means.shape[:3], -1), math.prod(means.shape[:2])
    own = ("noise", *net.label_model.parameters)
    inferred = {name: sites[name].reshape(total, 1, -1) for name in own if name in net.hyperpriors}
    noise = inferred.pop("noise", None)
    if LOG_NOISE in moments:
        factors = np.exp(moments[LOG_NOISE].reshape(total, *means.shape[2:]), dtype=float)
        noise = factors * np.asarray(net.label_model.noise if noise is None else noise)
    flat = [values.reshape(total, *values.shape[2:]) for values in (means, variances)]
    shares, chains = np.full(total, 1 / total), len(means)
    return Mixture(
        flat[0], flat[1], shares, n_draws=total, noise=noise, parameters=inferred, chains=chains
    )
