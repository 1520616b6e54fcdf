"""The neural network Gaussian process (Neal, 1996; Lee et al., 2018)."""

import time
import warnings
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from bayesnet_fl.fit import Estimate, Fit
from bayesnet_fl.fit.estimates import Effort
from bayesnet_fl.fit.held_out import HeldOut
from bayesnet_fl.fit.problem import Problem
from bayesnet_fl.networks import Network
from bayesnet_fl.networks.infinite import quadrature_warnings
from bayesnet_fl.theory.kernel_fit import KernelFit, finished, solved


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class NNGPFit(KernelFit):
    KIND = "nngp"

    def _log_evidence(self, effort: Effort) -> Estimate:
        return Estimate(self._process.log_evidence(), 0.0, "closed form")

    @property
    def _has_loo(self) -> bool:
        return True

    def _leave_one_out(self) -> HeldOut:
        return HeldOut.of_process(self._process.a, np.diag(self._process.precision()))


def nngp(net: Network, X: ArrayLike, y: ArrayLike) -> Fit:
    """The network at infinite width: the Gaussian process with kernel `net.kernel`."""
    started = time.perf_counter()
    problem = Problem.checked(net, X, y)
    problem.check_kernels_fit()
    messages = kernel_warnings(problem)
    fit = NNGPFit(problem=problem, diagnostics=solved(*messages), fitter=nngp)
    return finished(fit, started)


def kernel_warnings(problem: Problem) -> tuple[str, ...]:
    """Warn if the NNGP kernel is inaccurate, and return the same words for the fit to keep."""
    messages = quadrature_warnings(problem.net, problem.X)
    for message in messages:
        warnings.warn(message, RuntimeWarning, stacklevel=3)
    return messages
