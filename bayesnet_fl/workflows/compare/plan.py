"""Turning a user's request into split data and a network, before any slow work starts."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesnet_fl.data import Data
from bayesnet_fl.fit.problem import Problem
from bayesnet_fl.networks import Network
from bayesnet_fl.theory.tuning import tunable_variances
from bayesnet_fl.workflows.dataset import DataRequest
from bayesnet_fl.workflows.networks import build_network, data_for, takes_flat_rows
from bayesnet_fl.workflows.registry import compared
from bayesnet_fl.workflows.report.recipe import command_line


@dataclass(frozen=True, kw_only=True)
class Request:
    """What to compare. Variances that are not among the network's `settings` are tuned.

    `fits` is None for all those that are within reach.
    """

    data: DataRequest
    architecture: str
    settings: dict[str, Any]
    infer_noise: bool
    seed: int
    target_ess: int
    max_seconds: float
    fits: tuple[str, ...] | None = None


@dataclass(frozen=True)
class Plan:
    """Split data in their original units, an untuned network, and the variances to tune."""

    request: Request
    data: Data
    net: Network
    to_tune: tuple[str, ...]
    notes: tuple[str, ...]

    @property
    def test(self) -> tuple[np.ndarray, np.ndarray]:
        assert self.data.X_test is not None
        assert self.data.y_test is not None
        return self.data.X_test, self.data.y_test


def plan(request: Request, whole: Data) -> Plan:
    """`whole` has all the rows of `request.data`."""
    net = build_network(request.architecture, request.settings)
    if net.noise == 0:
        raise ValueError("--noise must be above 0, or the network cannot be sampled.")
    data = data_for(net, whole, request.data, request.seed)
    _check_fits(request, Problem(net, data.X, data.y))
    notes, tunable = list(data.notes), tunable_variances(net, data.X)
    if "g_hidden" in request.settings and "g_hidden" not in tunable:
        notes.append("--g-hidden has no effect with one hidden layer.")
    if request.data.input_shape and takes_flat_rows(net):
        notes.append(f"--input-shape has no effect on the flat rows of {request.architecture}.")
    to_tune = tuple(name for name in tunable if name not in request.settings)
    return Plan(request, data, net, to_tune, tuple(notes))


def _check_fits(request: Request, problem: Problem) -> None:
    if request.fits is None:
        return
    if not request.fits or set(request.fits) - set(compared()):
        raise ValueError(
            f"--fits takes some of {', '.join(compared())}, separated by commas; got "
            f"{','.join(request.fits)!r}."
        )
    if request.infer_noise and "network" not in request.fits:
        raise ValueError("--noise infer samples the noise with the network. Add network to --fits.")
    for name in request.fits:
        if why := compared()[name].refusal(problem):
            raise ValueError(f"The fit {name} does not apply: {why}. Leave it out of --fits.")


def command(plan: Plan) -> str:
    """The command line that repeats a plan, with its defaults spelt out."""
    request = plan.request
    data = replace(request.data, train=len(plan.data.X), test=len(plan.test[0]))
    flags: dict[str, object] = {"noise": "infer"} if request.infer_noise else {}
    flags |= {name: getattr(request, name) for name in ("seed", "target_ess", "max_seconds")}
    flags["fits"] = request.fits and ",".join(request.fits)
    return command_line("compare", data, request.architecture, request.settings, flags)
