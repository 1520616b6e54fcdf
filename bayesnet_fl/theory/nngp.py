"""The neural network Gaussian process (Neal, 1996; Lee et al., 2018)."""

import time
import warnings
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from bayesnet_fl.fit import Estimate, Fit
from bayesnet_fl.fit.estimates import Effort
from bayesnet_fl.fit.held_out import HeldOut, LeftOut
from bayesnet_fl.fit.problem import Problem
from bayesnet_fl.gaussian.process import held_out_log_density
from bayesnet_fl.networks import Network
from bayesnet_fl.networks.infinite import batch_kernel, quadrature_warnings
from bayesnet_fl.networks.prior_average import BATCHES, draws_per_batch
from bayesnet_fl.posterior.kept_weights import Batch
from bayesnet_fl.theory.batched_fit import BatchedFit
from bayesnet_fl.theory.kernel_fit import KernelFit, check_processes_fit, finished, solved


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class NNGPFit(KernelFit):
    KIND = "nngp"

    def _log_evidence(self, effort: Effort) -> Estimate:
        return Estimate(self._process.log_evidence(), 0.0, "closed form")

    @property
    def _has_loo(self) -> bool:
        return True

    def _leave_one_out(self) -> HeldOut:
        a, precision = self._process.a, self._process.held_out_precision()
        return HeldOut(held_out_log_density(a, precision), a / precision)

    def _left_out(self, rng: np.random.Generator) -> LeftOut:
        a, precision = self._process.a, self._process.held_out_precision()
        return left_out(self.problem.label_matrix, a, precision, rng)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MonteCarloNNGPFit(BatchedFit, NNGPFit):
    """For a network whose kernel is a mean over draws from its prior."""

    KIND = "nngp_monte_carlo"

    @property
    def _n_draws(self) -> int:
        return BATCHES * draws_per_batch(self.net, self.problem.X)

    def _batches(self, X1: np.ndarray, X2: np.ndarray | None, layer: int = -1) -> Iterator[Batch]:
        for batch in range(BATCHES):
            yield 1 / BATCHES, *batch_kernel(self.net, X1, X1 if X2 is None else X2, layer, batch)


def nngp(
    net: Network, X: ArrayLike, y: ArrayLike, *, sample_weight: ArrayLike | None = None
) -> Fit:
    """The network at infinite width: the Gaussian process with kernel `net.kernel`.

    Row i has the variance noise/`sample_weight[i]`.
    """
    started = time.perf_counter()
    problem = Problem.checked(net, X, y, sample_weight=sample_weight)
    check_processes_fit(problem)
    messages = kernel_warnings(problem)
    kind = NNGPFit if net.has_kernel_formula else MonteCarloNNGPFit
    fit = kind(problem=problem, diagnostics=solved(*messages), fitter=nngp)
    return finished(fit, started)


def left_out(
    y: np.ndarray, a: np.ndarray, precision: np.ndarray, rng: np.random.Generator
) -> LeftOut:
    """From A⁻¹y and diag A⁻¹, which is (points, outputs or 1)."""
    columns = zip(*(np.hsplit(v, precision.shape[1]) for v in (y, a)), precision.T, strict=True)
    parts = [LeftOut.of_process(labels, own, diagonal, rng) for labels, own, diagonal in columns]
    log_densities, labels = zip(*parts, strict=True)
    return LeftOut(np.sum(log_densities, axis=0), np.concatenate(labels, axis=-1))


def kernel_warnings(problem: Problem) -> tuple[str, ...]:
    """Warn if the NNGP kernel is inaccurate, and return what a fit should say of it."""
    if not problem.net.has_kernel_formula:
        draws = BATCHES * draws_per_batch(problem.net, problem.X)
        return (f"The kernel is a Monte Carlo mean over {draws:,} networks from the prior.",)
    messages = quadrature_warnings(problem.net, problem.X)
    for message in messages:
        warnings.warn(message, RuntimeWarning, stacklevel=3)
    return messages
