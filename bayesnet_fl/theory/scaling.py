"""Kernel scaling (Li and Sompolinsky, 2021; Pacelli et al., 2023; Helias et al., 2026, ch. 9)."""

import time
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np

from bayesnet_fl.activations.named import Linear
from bayesnet_fl.fit import Estimate, Fit
from bayesnet_fl.fit.base import Effort
from bayesnet_fl.fit.problem import Problem
from bayesnet_fl.gaussian.scale import ScalePosterior
from bayesnet_fl.gaussian.spectrum import ScaleSpectrum
from bayesnet_fl.networks import Network
from bayesnet_fl.networks.infinite import prior_kernel
from bayesnet_fl.theory.infinite_width import kernel_warnings
from bayesnet_fl.theory.kernel_fit import KernelFit, finished, solved


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ScalingFit(KernelFit):
    """`factors` holds u_l, each hidden layer's order parameter over its prior value."""

    KIND = "kernel_scaling"

    factors: np.ndarray

    @property
    def _gain(self) -> float:
        return self.net.readout_gain * float(np.prod(self.factors))

    @property
    def readout_norm(self) -> float:
        return self.net.readout_gain * float(self.factors[-1])

    def _log_evidence(self, effort: Effort) -> Estimate:
        grid = ScalePosterior(scale_spectrum(self.problem), self.net.widths).quadrature()
        return Estimate(grid.log_evidence, 0.0, "quadrature")


def kernel_scaling(net: Network, X: Any, y: Any) -> Fit:
    """The NNGP with its kernel scaled by one number per hidden layer, for one output.

        M = (∏ u_l) g_out⟨φφᵀ⟩,   A = M + g_bias + κI,   a = A⁻¹y
        N_l (1 − u_l) = tr(A⁻¹M) − aᵀMa

    Of several solutions, the one of largest action is taken. This is (9.13) and (9.37) of Helias
    et al. (2026), with the trace's missing ½ restored. For a deep network that is nonlinear or has
    biases the rule is a heuristic, and the fit says so.
    """
    started = time.perf_counter()
    problem = Problem.checked(net, X, y)
    if problem.outputs > 1:
        raise ValueError(
            f"`kernel_scaling` takes one output, but `y` has {problem.outputs}. Use `bfl.nngp`, "
            "`bfl.kernel_adaptation` or `bfl.sample`."
        )
    problem.check_kernels_fit()
    messages = list(kernel_warnings(problem))
    saddles = ScalePosterior(scale_spectrum(problem), net.widths).saddles()
    if len(saddles) > 1:
        norms = ", ".join(f"{net.readout_gain * u:.3g}" for u in saddles[:, -1])
        messages.append(f"The action has maxima at Q = {norms}; the first is the highest.")
    if len(net.widths) > 1 and (net.has_bias or not isinstance(net.phi, Linear)):
        messages.append("Scaling is a heuristic for deep networks with a nonlinearity or biases.")
    if not np.isclose(*np.asarray(net.phi(jnp.array([1.0, -1.0]))) * [1, -1]):
        messages.append("Scaling is a heuristic for an activation that is not odd, so has a mean.")
    fit = ScalingFit(problem=problem, diagnostics=solved(*messages), factors=saddles[0])
    return finished(fit, started)


def scale_spectrum(problem: Problem) -> ScaleSpectrum:
    net = problem.net
    kernel = net.readout_gain * prior_kernel(net, problem.X, problem.X)
    return ScaleSpectrum(kernel, problem.y.ravel(), net.g_bias, net.noise)
