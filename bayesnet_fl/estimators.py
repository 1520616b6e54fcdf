"""A scikit-learn regressor that scales its data and chooses its variances."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from bayesnet_fl.checks import as_time_limit, check_choice
from bayesnet_fl.data import Data
from bayesnet_fl.deadline import Deadline
from bayesnet_fl.fit import ConvergenceWarning
from bayesnet_fl.fit.base import predictions_in_blocks
from bayesnet_fl.fit.problem import Problem
from bayesnet_fl.networks import MLP
from bayesnet_fl.theory.default_variances import LEAST_NOISE, default_variances
from bayesnet_fl.theory.tuning import Tuned, maximise_evidence, tunable_variances
from bayesnet_fl.workflows.pipeline import Pipeline
from bayesnet_fl.workflows.registry import FITTERS

__all__ = ["BayesianNetworkRegressor"]


class BayesianNetworkRegressor(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """A Bayesian `MLP`. Inputs and labels are standardised, and the variances are in those units.

    A variance that is None is tuned by the NNGP's evidence. For "sample" and "cavity", a prior
    keeps each g moderate. "sample" infers the noise, and any variance with a hyperprior.

    Args:
        width: Neurons in each hidden layer, or a tuple with one number per layer.
        depth: Hidden layers. By default 1, or the length of the `width` tuple.
        activation: As for `MLP`.
        method: "sample", "nngp", "ntk", "scaling", "adaptation", "cavity", "mean_field" or "exact".
        g_in: See `MLP` for this and the next four.
        g_hidden: Has no effect with one hidden layer.
        g_out: For "mean_field", it is tuned as in the standard parameterization.
        g_bias: For "exact", which has no biases, None means 0.
        noise: It is inferred or tuned down to 1e-4 of the labels' variance; for "sample" on labels
            of two values, down to 0.1.
        chains: See `sample` for this and the next three.
        warmup: Tuning moves per chain.
        draws: Draws per chain.
        target_ess: The least effective sample size that counts as converged.
        max_seconds: Time limit of every method that draws samples, tuning included, or
            None. A fit that it cuts short warns, and depends on the machine's speed.
        random_state: A seed, a `RandomState`, or None for NumPy's global one.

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

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Warns with `bfl.ConvergenceWarning` if the method does not converge."""
        check_choice("method", self.method, FITTERS)
        rows = validate_data(self, X, y, multi_output=True, y_numeric=True, ensure_min_samples=2)
        names = tuple(getattr(self, "feature_names_in_", ()))
        deadline = Deadline(as_time_limit(self.max_seconds))
        net = MLP(self.width, depth=self.depth, activation=self.activation)
        choose = partial(self._variances, deadline=deadline)
        pipeline = Pipeline(net, Data(rows[0], rows[1], feature_names=names), choose)
        for message in pipeline.messages:
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        fit = pipeline.fit(
            FITTERS[self.method],
            seed=int(check_random_state(self.random_state).randint(2**31)),
            max_seconds=None if self.max_seconds is None else max(deadline.left, 1e-6),
            progress=False,
            **{name: getattr(self, name) for name in ("chains", "warmup", "draws", "target_ess")},
        )
        checks = replace(fit.diagnostics, messages=fit.diagnostics.messages + pipeline.messages)
        # A refit has no tuning to share the time with.
        limit = {"max_seconds": deadline.seconds} if fit.options.get("max_seconds") else {}
        self.fit_ = replace(fit, diagnostics=checks, options=fit.options | limit)
        return self

    def predict(self, X: ArrayLike, return_std: bool = False) -> Any:
        """The predictive mean; with `return_std`, also the deviation of a label, noise included."""
        check_is_fitted(self, "fit_")
        blocks = predictions_in_blocks(self.fit_, validate_data(self, X, reset=False))
        means, deviations = zip(*((block.mean, block.label_sd) for block in blocks), strict=True)
        mean = np.concatenate(means)
        return (mean, np.concatenate(deviations)) if return_std else mean

    def _variances(self, problem: Problem, deadline: Deadline) -> Tuned:
        given = {name: getattr(self, name) for name in tunable_variances(problem.net, problem.X)}
        if self.method == "exact" and self.g_bias is None:
            given["g_bias"] = 0.0
        free = [name for name, value in given.items() if value is None]
        net = problem.net.replace(**{name: given[name] for name in given if name not in free})
        problem = replace(problem, net=net)
        if self.method == "sample":
            return default_variances(problem, free, infer_noise=True, deadline=deadline)
        net.check_fixed("A theory")
        if self.method == "cavity":
            return default_variances(problem, free, infer_noise=False, deadline=deadline)
        limit = deadline if FITTERS[self.method].takes("max_seconds") else None
        net, messages = maximise_evidence(problem, free, LEAST_NOISE, deadline=limit)
        if self.method == "mean_field":
            net = net.replace(parameterization="mean_field")
        return Tuned(net, messages)
