"""A theory that yields a kernel, and predicts with its Gaussian process."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from bayesnet_fl.deadline import Deadline
from bayesnet_fl.fit import Diagnostics, Fit
from bayesnet_fl.fit.estimates import KernelEstimate
from bayesnet_fl.fit.problem import Problem
from bayesnet_fl.gaussian.mixture import Mixture
from bayesnet_fl.gaussian.process import GaussianProcess
from bayesnet_fl.memory import check_memory
from bayesnet_fl.networks.finite import layer_sizes
from bayesnet_fl.networks.infinite import prior_diagonal, prior_kernel
from bayesnet_fl.networks.settings import shape_of

SomeFit = TypeVar("SomeFit", bound=Fit)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class KernelFit(Fit):
    """The output kernel is C = gain·H + g_bias. A theory overrides what differs from the NNGP's."""

    @property
    def _gain(self) -> float:
        return self.net.readout_gain

    @property
    def readout_norm(self) -> float:
        return self.net.readout_gain

    @property
    def _readout_growth(self) -> float:
        """The squared mean of a readout weight over its prior variance: aᵀ(C − g_bias)a/N."""
        a, net = self._process.a, self.net
        fitted = self.problem.label_matrix - self.problem.noise * a
        power = np.sum(a * (fitted - net.readout_bias * a.sum(axis=0)))
        return float(power) / (a.shape[1] * layer_sizes(net, self.problem.X)[-1])

    def _last_kernel(self, X1: np.ndarray, X2: np.ndarray) -> np.ndarray:
        return prior_kernel(self.net, X1, X2)

    def _last_diagonal(self, X: np.ndarray) -> np.ndarray:
        return prior_diagonal(self.net, X)

    def _hidden_kernel(self, layer: int, X1: np.ndarray, X2: np.ndarray | None) -> KernelEstimate:
        X2 = X1 if X2 is None else X2
        if layer == len(self.net.widths) - 1:
            return KernelEstimate(self._last_kernel(X1, X2))
        return KernelEstimate(prior_kernel(self.net, X1, X2, layer))

    def output_kernel(self) -> np.ndarray:
        return self._output(self.hidden_kernel())

    def _output(self, hidden: np.ndarray) -> np.ndarray:
        return self._gain * hidden + self.net.readout_bias

    def _kernel(self, X1: np.ndarray, X2: np.ndarray) -> np.ndarray:
        return self._output(self._last_kernel(X1, X2))

    def _diagonal(self, X: np.ndarray) -> np.ndarray:
        return self._output(self._last_diagonal(X))

    @cached_property
    def _process(self) -> GaussianProcess:
        return self.problem.process(self.output_kernel())

    def _mixture(self, X: np.ndarray) -> Mixture:
        self._check_cross_kernels_fit(X, copies=4)
        cross = self._kernel(X, self.problem.X)
        mean, variance = self._process.predict(cross, self._diagonal(X))
        return Mixture(mean[None], variance[None], np.ones(1))

    def _training_covariance(self) -> np.ndarray:
        return self._process.training_covariance()

    def _draw(self, X: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
        return self._process.draw(self._kernel(X, self.problem.X), self._kernel(X, X), n, rng)

    def _check_cross_kernels_fit(self, X: np.ndarray, copies: int) -> None:
        check_memory(
            8 * copies * len(X) * len(self.problem.X),
            f"Predicting {len(X):,} rows from {len(self.problem.X):,} training points",
            "Predict fewer rows at a time.",
        )


def unless_normal_labels(problem: Problem) -> str:
    """Why no theory covers the problem's likelihood, if none does."""
    if problem.net.has_normal_labels:
        return ""
    return f"it does not cover the {problem.net.label_model.title} likelihood"


def has_noise_by_output(problem: Problem) -> bool:
    return shape_of(problem.net.noise) not in ((), (1,))


def check_processes_fit(problem: Problem, copies: int = 6) -> None:
    """Each output with a noise of its own holds one more Cholesky factor."""
    problem.check_kernels_fit(copies + math.prod(shape_of(problem.net.noise)) - 1)


def solved(*messages: str, converged: bool = True) -> Diagnostics:
    """The diagnostics of a deterministic solver, whose time `finished` fills in."""
    return Diagnostics(converged=converged, messages=messages, seconds={})


def stopped_short(message: str, deadline: Deadline) -> Diagnostics:
    late = ["It stopped at the time limit."] if deadline.has_passed else []
    return solved(message, *late, converged=False)


def annotated(
    fit: SomeFit, *remarks: str, fitter: Callable[..., Fit] | None = None, **options: object
) -> SomeFit:
    diagnostics = replace(fit.diagnostics, messages=(*fit.diagnostics.messages, *remarks))
    return replace(fit, diagnostics=diagnostics, fitter=fitter, options=options)


def finished(fit: SomeFit, started: float) -> SomeFit:
    """Predict once, so that what a fit computes lazily fails, and is timed, in the fitter."""
    fit.predict(fit.problem.X[:1])
    warmup = fit.diagnostics.seconds.setdefault("warmup", 0.0)
    fit.diagnostics.seconds["sampling"] = time.perf_counter() - started - warmup
    return fit
