"""Kernel adaptation (Seroussi, Naveh and Ringel, 2023; Helias et al., 2026, ch. 9)."""

from dataclasses import replace
from typing import Any

from bayesnet_fl.activations.named import Linear
from bayesnet_fl.checks import as_seed, as_time_limit
from bayesnet_fl.fit import Fit
from bayesnet_fl.fit.problem import Problem
from bayesnet_fl.networks import Network
from bayesnet_fl.theory.adaptation_linear import adapt_linear
from bayesnet_fl.theory.adaptation_particles import adapt_particles


def kernel_adaptation(
    net: Network, X: Any, y: Any, *, seed: int = 0, max_seconds: float | None = None
) -> Fit:
    """The Gaussian process whose hidden kernel has adapted to the labels, for one hidden layer.

    Each neuron's prior is tilted by the data, self-consistently:

        C = g_out ⟨φφᵀ e^q⟩/⟨e^q⟩,   q = g_out φᵀBφ/(2N)
        A = C + g_bias + κI,   a = A⁻¹y,   B = aaᵀ − outputs·A⁻¹

    A linear network is solved deterministically. Any other is solved with particles drawn from
    `seed`, and its predictions carry a Monte Carlo error. `max_seconds` limits their time, as it
    does for `sample`.
    """
    problem, seed = Problem.checked(net, X, y), as_seed(seed)
    limit = as_time_limit(max_seconds)
    if len(net.widths) > 1:
        raise ValueError(
            f"`kernel_adaptation` takes one hidden layer, but `net` has {len(net.widths)}. Use "
            "`bfl.kernel_scaling` or `bfl.sample`."
        )
    fit = (
        adapt_linear(problem)
        if isinstance(net.phi, Linear)
        else adapt_particles(problem, seed, limit)
    )
    fit.diagnostics.warn_if_unconverged("kernel_adaptation")
    if 2 * (size := min(problem.X.shape)) > net.widths[0]:
        remark = (
            f"Adaptation assumes far more neurons ({net.widths[0]}) than the lesser of points and "
            f"features ({size})."
        )
        messages = (*fit.diagnostics.messages, remark)
        return replace(fit, diagnostics=replace(fit.diagnostics, messages=messages))
    return fit
