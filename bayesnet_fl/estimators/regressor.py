"""The regressor."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_array, validate_data

from bayesnet_fl.checks import as_flag, check_choice, check_unmasked
from bayesnet_fl.data import Data
from bayesnet_fl.deadline import Deadline
from bayesnet_fl.estimators.base import NetworkEstimator, is_by_input, view_of
from bayesnet_fl.fit.covariance import label_covariance
from bayesnet_fl.fit.problem import Problem
from bayesnet_fl.likelihoods import Likelihood
from bayesnet_fl.likelihoods.categorical import Categorical
from bayesnet_fl.likelihoods.normal import Normal
from bayesnet_fl.networks import Network
from bayesnet_fl.networks.infinite import prior_kernel
from bayesnet_fl.networks.settings import checked_likelihood
from bayesnet_fl.theory.default_variances import LEAST_NOISE, are_classes, default_variances
from bayesnet_fl.theory.table_variances import table_variances
from bayesnet_fl.theory.tuning import Tuned, maximise_evidence
from bayesnet_fl.workflows.registry import FITTERS

# Outputs cannot share a noise if their own differ by this factor, and by so many nats of evidence.
UNEQUAL, DECISIVE = 4, 10
# Of the median weight. Such a row tells nothing of the function, yet would lower the noise.
NEGLIGIBLE = 1e-6


class BayesianNetworkRegressor(MultiOutputMixin, RegressorMixin, NetworkEstimator):
    """A Bayesian `MLP`. Inputs and labels are standardised, and the variances are in those units.

    A variance that is None is tuned by the NNGP's evidence. For "sample" and "cavity", a prior
    keeps each g moderate. "sample" infers the noise, and any variance with a hyperprior.

    Args:
        width: Neurons in each hidden layer, or a tuple with one number per layer.
        depth: Hidden layers. By default 1, or the length of the `width` tuple.
        activation: As for `MLP`.
        method: "sample", "nngp", "ntk", "scaling", "adaptation", "cavity", "mean_field" or "exact".
        g_in: See `MLP` for this and the next four. "by_input" chooses the variances as
            `bayesnet-fl fit` does, with a `g_in` for each input.
        g_hidden: Has no effect with one hidden layer.
        g_out: For "mean_field", it is tuned as in the standard parameterization.
        g_bias: For "exact", which has no biases, None means 0.
        noise: It is inferred or tuned down to 1e-4 of the labels' variance; for "sample" on labels
            of two values, down to 0.1. Each output has its own.
        chains: See `sample` for this and the next three.
        warmup: Tuning moves per chain.
        draws: Draws per chain.
        target_ess: The least effective sample size that counts as converged.
        max_seconds: Time limit of every method that draws samples, tuning included, or
            None. A fit that it cuts short warns, and depends on the machine's speed.
        random_state: A seed, a `RandomState`, or None for NumPy's global one.
        likelihood: As for `MLP`, with "sample". Counts are not standardised.
        log_target: Fit the logarithm of positive labels. Results stay in their own units.

    Attributes:
        fit_: The `Fit`, which takes and gives values in the data's own units.
    """

    def __init__(
        self,
        width: int | tuple[int, ...] = 50,
        *,
        depth: int | None = None,
        activation: str | Callable[..., Any] = "tanh",
        method: str = "sample",
        g_in: Any = None,
        g_hidden: Any = None,
        g_out: Any = None,
        g_bias: Any = None,
        noise: Any = None,
        chains: int = 4,
        warmup: int | None = None,
        draws: int | None = None,
        target_ess: float = 400,
        max_seconds: float | None = 300,
        random_state: Any = 0,
        likelihood: str | Likelihood = "normal",
        log_target: bool = False,
    ) -> None:
        self.width = width
        self.depth = depth
        self.activation = activation
        self.method = method
        self.g_in = g_in
        self.g_hidden = g_hidden
        self.g_out = g_out
        self.g_bias = g_bias
        self.noise = noise
        self.chains = chains
        self.warmup = warmup
        self.draws = draws
        self.target_ess = target_ess
        self.max_seconds = max_seconds
        self.random_state = random_state
        self.likelihood = likelihood
        self.log_target = log_target

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Warns with `bfl.ConvergenceWarning` if the method does not converge.

        Row i has the variance noise/weight_i. A weight of 0, or of under a millionth of the median,
        leaves it out. Unless `noise` is given, only the weights' ratios count, and predictions are
        for a row of median weight.
        """
        check_choice("method", self.method, FITTERS)
        if isinstance(likelihood := checked_likelihood(self.likelihood), Categorical):
            raise ValueError("For classes, use `BayesianNetworkClassifier`.")
        if self.method != "sample" and type(likelihood) is not Normal:
            raise ValueError(f'The {likelihood.title} likelihood needs `method="sample"`.')
        if self.noise is not None and not likelihood.HAS_NOISE:
            raise ValueError(f"The {likelihood.title} likelihood has no `noise`. Leave it out.")
        view = view_of(X, y)
        rows = validate_data(self, X, y, multi_output=True, y_numeric=True, ensure_min_samples=2)
        if sample_weight is not None:
            weights = _checked_weights(sample_weight, len(rows[0]))
            kept = weights > NEGLIGIBLE * np.median(weights[weights > 0])
            rows, weights = [values[kept] for values in rows], weights[kept]
            unit = float(np.median(weights)) if self.noise is None else 1.0
            are_even = np.allclose(weights, unit, rtol=1e-12, atol=0)
            view = replace(
                view, sample_weight=None if are_even else weights / unit, weight_unit=unit
            )
        log_target = as_flag("log_target", self.log_target)
        self._fit(Data(rows[0], rows[1]), view, self.method, self.likelihood, log_target=log_target)
        return self

    def predict(self, X: ArrayLike, return_std: bool = False, return_cov: bool = False) -> Any:
        """A label's mean. `fit_.outside(X)` tells where it rests on the prior alone.

        Args:
            X: New rows.
            return_std: Also give its deviation, noise included.
            return_cov: Also give the labels' covariance, (rows, rows) or (rows, rows, outputs).
                The noise is on its diagonal, and its correlations are within about 0.01.
        """
        if return_std and return_cov:
            raise ValueError("Ask for `return_std` or for `return_cov`, whose diagonal has both.")
        if return_cov:
            inputs = self._checked(X)
            covariance = label_covariance(self.fit_, inputs)
            return np.array(self.fit_.predict(inputs).label_mean), covariance
        blocks = ((block.label_mean, block.label_sd) for block in self._predictions(X))
        mean, deviation = map(np.concatenate, zip(*blocks, strict=True))
        return (mean, deviation) if return_std else mean

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """R², the share of the labels' variance that the predictions explain."""
        return float(super().score(X, self._scored_labels(y, sample_weight), sample_weight))

    def _choose(self, problem: Problem, free: list[str], deadline: Deadline) -> Tuned:
        """Outputs get a noise each, unless they are classes or the method cannot take that."""
        if self.method == "exact" and self.g_bias is None:
            problem, free = replace(problem, net=problem.net.replace(g_bias=0.0)), free.copy()
            free.remove("g_bias")
        if "noise" not in free or problem.outputs == 1 or are_classes(problem.y):
            return self._tuned(problem, free, deadline)
        own = replace(problem, net=problem.net.replace(noise=[problem.net.noise] * problem.outputs))
        if not (why := FITTERS[self.method].refusal(own)):
            return self._tuned(own, free, deadline)
        net, messages = self._tuned(problem, free, deadline)
        own = replace(problem, net=net.replace(noise=[net.noise] * problem.outputs))
        apart = maximise_evidence(own, ["noise"], LEAST_NOISE).net
        ratio = max(apart.noise) / min(apart.noise)
        if ratio > UNEQUAL and _evidence(own, apart) > _evidence(own, own.net) + DECISIVE:
            raise ValueError(
                f"The outputs' noise differs {ratio:,.0f}-fold, but this method gives them one: "
                f'{why}. Use `method="nngp"` or `"sample"`, fit each output alone, or give `noise`.'
            )
        return Tuned(net, messages)

    def _tuned(self, problem: Problem, free: list[str], deadline: Deadline) -> Tuned:
        if not (is_sampled := self.method == "sample"):
            problem.net.check_fixed("A theory")
        limit = deadline if FITTERS[self.method].takes("max_seconds") else None
        if is_by_input(self.g_in):
            net, messages = table_variances(problem, free, infer_noise=is_sampled, deadline=limit)
        elif is_sampled or self.method == "cavity":
            net, messages = default_variances(problem, free, infer_noise=is_sampled, deadline=limit)
        else:
            net, messages = maximise_evidence(problem, free, LEAST_NOISE, deadline=limit)
        if self.method == "mean_field":
            net = net.replace(parameterization="mean_field")
        return Tuned(net, messages)


def _checked_weights(given: ArrayLike, rows: int) -> np.ndarray:
    check_unmasked("sample_weight", given)
    weights = check_array(given, ensure_2d=False, dtype=float, input_name="sample_weight")
    if weights.shape != (rows,) or weights.min() < 0 or np.count_nonzero(weights) < 2:
        raise ValueError(
            f"`sample_weight` needs a number for each of the {rows:,} rows: no weight below "
            "zero, and two above it at least."
        )
    return weights


def _evidence(problem: Problem, net: Network) -> float:
    kernel = net.readout_gain * prior_kernel(net, problem.X, problem.X) + net.readout_bias
    return replace(problem, net=net).process(kernel).log_evidence()
