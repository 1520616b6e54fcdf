"""The edge between order and chaos."""

import math
from typing import Any

import numpy as np
import xarray as xr
from scipy.optimize import brentq

from bayesnet_fl.checks import as_finite_array
from bayesnet_fl.networks import MLP
from bayesnet_fl.propagation.averages import VARIANCES, averages
from bayesnet_fl.propagation.fixed_points import fixed_point

NUMBERS = ("q_star", "c_star", "chi", "chi_c", "chi_q", "xi_q", "xi_c", "lyapunov")


def critical_g_hidden(activation: Any, g_bias: float) -> float:
    """The g_hidden at which chi = 1. `activation` is anything that `bfl.MLP` takes.

    Along that line g_hidden = 1/⟨φ′²⟩ and g_bias = q − ⟨φ²⟩/⟨φ′²⟩, for the fixed point q.
    """
    net = MLP(1, activation=activation, g_bias=g_bias)

    def excess(q: Any) -> Any:
        product, slope, _ = averages(net.phi, q)
        with np.errstate(divide="ignore", invalid="ignore"):
            return q - product / slope - net.g_bias

    scan, q = excess(VARIANCES), VARIANCES[0]
    if not (net.g_bias < VARIANCES[0] and scan[0] > -10 * VARIANCES[0]):
        above = np.flatnonzero(scan > 1e-12 * VARIANCES)
        if not above.size:
            slope = float(averages(net.phi, VARIANCES[-1]).slope)
            raise ValueError(
                f"With this activation and `g_bias` = {net.g_bias:g}, no fixed point has chi = 1. "
                "The ordered phase ends where the variance becomes unbounded, at g_hidden = "
                f"{1 / slope:.2g}."
            )
        ends = np.log(VARIANCES[[0, above[0]]])
        q = math.exp(brentq(lambda log_q: excess(math.exp(log_q)), *ends, xtol=1e-14))
    if (slope := float(averages(net.phi, q).slope)) < 1e-9:
        raise ValueError("This activation is flat at 0, so it is never critical without a bias.")
    return 1 / slope


def phase_diagram(activation: Any, g_hidden: Any, g_bias: Any) -> xr.Dataset:
    """`fixed_point` at every pair of these variances. Where it gives None, this holds NaN."""
    axes = {"g_hidden": g_hidden, "g_bias": g_bias}
    axes = {name: as_finite_array(name, np.ravel(values)) for name, values in axes.items()}
    net = MLP(1, activation=activation)
    points = [
        [fixed_point(net.replace(g_hidden=weights, g_bias=bias)) for bias in axes["g_bias"]]
        for weights in axes["g_hidden"]
    ]

    def table(name: str, kind: type) -> tuple[list[str], np.ndarray]:
        values: np.ndarray = np.array(
            [[getattr(point, name) for point in row] for row in points], kind
        )
        return list(axes), values.reshape([len(axis) for axis in axes.values()])

    return xr.Dataset({"phase": table("phase", str)} | {n: table(n, float) for n in NUMBERS}, axes)
