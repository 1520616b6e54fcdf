"""Kernel scaling (Li and Sompolinsky, 2021; Pacelli et al., 2023; Helias et al., 2026, ch. 9)."""

import time
from typing import Any

import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from bayesnet_fl.activations.named import Linear
from bayesnet_fl.checks import as_flag
from bayesnet_fl.fit import Fit
from bayesnet_fl.fit.problem import Problem
from bayesnet_fl.gaussian.scale import ScalePosterior
from bayesnet_fl.gaussian.scale_matrix import matrix_saddle
from bayesnet_fl.networks import Network
from bayesnet_fl.networks.infinite import prior_kernel
from bayesnet_fl.networks.mlp import is_gaussian_mlp
from bayesnet_fl.theory.kernel_fit import annotated, finished, has_noise_by_output, solved
from bayesnet_fl.theory.nngp import kernel_warnings
from bayesnet_fl.theory.scaling.fits import MatrixScalingFit, ScalingFit, scale_spectrum
from bayesnet_fl.theory.scaling.local import scale_locally


def kernel_scaling(
    net: Network,
    X: ArrayLike,
    y: ArrayLike,
    *,
    centered: bool = False,
    local: bool = False,
    sample_weight: ArrayLike | None = None,
) -> Fit:
    """The NNGP with its kernel scaled by one number per hidden layer.

        M = (∏ u_l) g_out⟨φφᵀ⟩,   A = M + g_bias + κI,   a = A⁻¹y
        N_l (1 − u_l) = tr(A⁻¹M) − aᵀMa

    This is (9.13) and (9.37) of Helias et al. (2026), with the trace's missing ½ restored. Of
    several solutions, the one of largest action is taken, and the fit's messages list the others.
    For several outputs each u_l is a matrix, and `readout_norm` is the mean over the outputs.
    For a deep MLP that is nonlinear or has biases, and for other architectures, the rule is a
    heuristic, and the fit says so. The fit also has `order_parameters` and `action`.

    With `centered`, only ⟨φφᵀ⟩ − μμᵀ is scaled, where μ = ⟨φ⟩. That is the consistent form for an
    activation with a mean, such as ReLU: μ couples to the sum of the readout weights, not to their
    norm. With `local`, for a `ConvNet` of one layer, a flat readout and one output, u is a matrix
    over the positions (Aiudi et al., 2023).

    Row i has the variance noise/`sample_weight[i]`. Several outputs must share one `noise`.
    """
    started = time.perf_counter()
    problem = Problem.checked(net, X, y, sample_weight=sample_weight)
    centered = as_flag("centered", centered)
    net.check_gaussian("Kernel scaling")
    if has_noise_by_output(problem):
        raise ValueError(
            "Kernel scaling mixes the outputs, so they must share one `noise`. Fit each by itself, "
            "or use `bfl.nngp`, `bfl.kernel_adaptation` or `bfl.sample`."
        )
    if centered and not is_gaussian_mlp(net):
        raise ValueError("`centered=True` takes an MLP. Leave it out, or use `bfl.sample`.")
    problem.check_kernels_fit(copies=5 + problem.outputs)
    if as_flag("local", local):
        localised = scale_locally(problem)
        localised.diagnostics.warn_if_unconverged("kernel_scaling")
        remarks = kernel_warnings(problem)
        return finished(annotated(localised, *remarks, fitter=kernel_scaling, local=True), started)
    messages = [*kernel_warnings(problem), *_heuristics(net, centered)]
    hidden = prior_kernel(net, problem.X, problem.X)
    spectrum = scale_spectrum(problem, hidden, centered=centered)
    shared: dict[str, Any] = {"problem": problem, "options": {"centered": centered}}
    shared["fitter"] = kernel_scaling
    if problem.outputs > 1:
        factors, axes, converged = matrix_saddle(spectrum, problem.y, net.widths)
        if not converged:
            messages.insert(0, "The search for the outputs' axes stopped short of a maximum.")
        diagnostics = solved(*messages, converged=converged)
        diagnostics.warn_if_unconverged("kernel_scaling")
        fit = MatrixScalingFit(**shared, diagnostics=diagnostics, factors=factors, axes=axes)
        return finished(fit, started)

    saddles = np.exp(ScalePosterior(spectrum, net.widths).saddles())
    if len(saddles) > 1:
        norms = ", ".join(f"{net.readout_gain * u:.3g}" for u in saddles[:, -1])
        messages.append(
            f"The action has maxima at Q = {norms}; the highest, listed first, is used."
        )
    single = ScalingFit(**shared, diagnostics=solved(*messages), factors=saddles[0])
    return finished(single._conditioned(hidden), started)


def _heuristics(net: Network, centered: bool) -> list[str]:
    messages = []
    if not is_gaussian_mlp(net):
        return ["Scaling is derived for MLPs, and is a heuristic for any other architecture."]
    if len(net.widths) > 1 and (net.has_bias or not isinstance(net.phi, Linear)):
        messages.append("Scaling is a heuristic for deep networks with a nonlinearity or biases.")
    is_odd = np.isclose(*np.asarray(net.phi(jnp.array([1.0, -1.0]))) * [1, -1])
    if not (is_odd or centered):
        messages.append(
            "Scaling is a heuristic for this activation, which is not odd and so has a mean. "
            "`centered=True` allows for the mean."
        )
    return messages
