"""What the regressor and the classifier share."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from bayesnet_fl.checks import as_time_limit
from bayesnet_fl.data import Data
from bayesnet_fl.deadline import Deadline
from bayesnet_fl.fit import ConvergenceWarning, Prediction
from bayesnet_fl.fit.base import predictions_in_blocks
from bayesnet_fl.fit.problem import Problem
from bayesnet_fl.likelihoods import Likelihood
from bayesnet_fl.networks import MLP
from bayesnet_fl.theory.tuning import Tuned, tunable_variances
from bayesnet_fl.workflows.pipeline import Pipeline
from bayesnet_fl.workflows.registry import FITTERS


class NetworkEstimator(BaseEstimator, ABC):
    """A subclass has the settings of an `MLP` and of `sample` among its parameters."""

    @abstractmethod
    def _choose(self, problem: Problem, free: list[str], deadline: Deadline) -> Tuned:
        """The problem's network, with the `free` variances chosen."""

    def _fit(
        self,
        data: Data,
        method: str,
        likelihood: str | Likelihood,
        *,
        log_target: bool = False,
        sample_weight: np.ndarray | None = None,
    ) -> None:
        deadline = Deadline(as_time_limit(self.max_seconds))

        def choose(problem: Problem) -> Tuned:
            given = {n: getattr(self, n) for n in tunable_variances(problem.net, problem.X)}
            given |= {"g_in": None} if is_by_input(self.g_in) else {}
            free = [name for name, value in given.items() if value is None]
            net = problem.net.replace(**{name: given[name] for name in given if name not in free})
            return self._choose(replace(problem, net=net), free, deadline)

        net = MLP(self.width, depth=self.depth, activation=self.activation, likelihood=likelihood)
        names = tuple(getattr(self, "feature_names_in_", ()))
        data = replace(data, feature_names=names)
        pipeline = Pipeline(net, data, choose, log_target=log_target, sample_weight=sample_weight)
        for message in pipeline.messages:
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        fit = pipeline.fit(
            FITTERS[method],
            seed=int(check_random_state(self.random_state).randint(2**31)),
            max_seconds=None if self.max_seconds is None else max(deadline.left, 1e-6),
            progress=False,
            **{name: getattr(self, name) for name in ("chains", "warmup", "draws", "target_ess")},
        )
        checks = replace(fit.diagnostics, messages=fit.diagnostics.messages + pipeline.messages)
        # A refit has no tuning to share the time with.
        limit = {"max_seconds": deadline.seconds} if fit.options.get("max_seconds") else {}
        self.fit_ = replace(fit, diagnostics=checks, options=fit.options | limit)

    def _predictions(self, X: ArrayLike) -> Iterator[Prediction]:
        inputs = self._checked(X)
        return predictions_in_blocks(self.fit_, inputs)

    def _checked(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self, "fit_")
        return validate_data(self, X, reset=False)


def is_by_input(variance: object) -> bool:
    return isinstance(variance, str) and variance == "by_input"
