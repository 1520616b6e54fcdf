"""What the regressor and the classifier share."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike
from sklearn import exceptions
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from bayesnet_fl.checks import as_time_limit, by_name, check_unmasked, column_names, label_names
from bayesnet_fl.data import Data
from bayesnet_fl.deadline import Deadline
from bayesnet_fl.fit import ConvergenceWarning, Prediction
from bayesnet_fl.fit.base import predictions_in_blocks
from bayesnet_fl.fit.problem import Problem
from bayesnet_fl.fit.table_view import TableView
from bayesnet_fl.likelihoods import Likelihood
from bayesnet_fl.networks import MLP
from bayesnet_fl.theory.tuning import Tuned, tunable_variances
from bayesnet_fl.workflows.pipeline import Pipeline
from bayesnet_fl.workflows.registry import FITTERS


class EstimatorConvergenceWarning(ConvergenceWarning, exceptions.ConvergenceWarning):
    """A filter for either library's warning catches it."""


class NetworkEstimator(BaseEstimator, ABC):
    """A subclass has the settings of an `MLP` and of `sample` among its parameters."""

    @abstractmethod
    def _choose(self, problem: Problem, free: list[str], deadline: Deadline) -> Tuned:
        """The problem's network, with the `free` variances chosen."""

    def _fit(
        self,
        data: Data,
        view: TableView,
        method: str,
        likelihood: str | Likelihood,
        *,
        log_target: bool = False,
    ) -> None:
        """`view` has the names and weights that the user gave."""
        deadline = Deadline(as_time_limit(self.max_seconds))

        def choose(problem: Problem) -> Tuned:
            given = {n: getattr(self, n) for n in tunable_variances(problem.net, problem.X)}
            given |= {"g_in": None} if is_by_input(self.g_in) else {}
            free = [name for name, value in given.items() if value is None]
            net = problem.net.replace(**{name: given[name] for name in given if name not in free})
            return self._choose(replace(problem, net=net), free, deadline)

        net = MLP(self.width, depth=self.depth, activation=self.activation, likelihood=likelihood)
        pipeline = Pipeline(
            net, data, choose, log_target=log_target, sample_weight=view.sample_weight, bounded=True
        )
        for message in pipeline.messages:
            warnings.warn(message, EstimatorConvergenceWarning, stacklevel=3)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            fit = pipeline.fit(
                FITTERS[method],
                seed=int(check_random_state(self.random_state).randint(2**31)),
                max_seconds=None if self.max_seconds is None else max(deadline.left, 1e-6),
                progress=False,
                **{
                    name: getattr(self, name)
                    for name in ("chains", "warmup", "draws", "target_ess")
                },
            )
        fit.diagnostics.warn_if_unconverged(method, EstimatorConvergenceWarning)
        view = replace(
            view,
            scaling=fit.scaling,
            target_name=fit.target_name,
            classes=fit.classes,
            bounds=fit.view.bounds,
        )
        checks = replace(fit.diagnostics, messages=fit.diagnostics.messages + pipeline.messages)
        # A refit has no tuning to share the time with.
        limit = {"max_seconds": deadline.seconds} if fit.options.get("max_seconds") else {}
        self.fit_ = replace(fit, diagnostics=checks, options=fit.options | limit, view=view)

    def _predictions(self, X: ArrayLike) -> Iterator[Prediction]:
        inputs = self._checked(X)
        return predictions_in_blocks(self.fit_, inputs)

    def _scored_labels(self, y: ArrayLike, sample_weight: ArrayLike | None) -> ArrayLike:
        check_is_fitted(self, "fit_")
        check_unmasked("y", y)
        check_unmasked("sample_weight", sample_weight)
        return by_name("y", y, self.fit_.view.label_names)

    def _checked(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self, "fit_")
        check_unmasked("X", X)
        # scikit-learn checks the names of columns only if they are text.
        if not hasattr(self, "feature_names_in_"):
            X = by_name("X", X, self.fit_.feature_names or ())
        elif not all(isinstance(name, str) for name in getattr(X, "columns", ())):
            X = by_name("X", X, self.feature_names_in_.tolist())
        return validate_data(self, X, reset=False)


def view_of(X: ArrayLike, y: ArrayLike) -> TableView:
    """What scikit-learn's validation would forget of the training data."""
    check_unmasked("X", X)
    check_unmasked("y", y)
    return TableView(feature_names=column_names(X) or None, label_names=label_names(y))


def is_by_input(variance: object) -> bool:
    return isinstance(variance, str) and variance == "by_input"
