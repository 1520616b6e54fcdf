"""Turning a user's request into split data and a network, before any slow work starts."""

import shlex
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from bayesnet_fl.data import Data
from bayesnet_fl.experiment import dataset
from bayesnet_fl.experiment.dataset import DataRequest
from bayesnet_fl.networks import Network
from bayesnet_fl.networks.base import VARIANCES
from bayesnet_fl.networks.description import ARCHITECTURES
from bayesnet_fl.theory.tuning import tunable_variances

BY_NAME = {name.lower(): kind for name, kind in ARCHITECTURES.items()}
TITLES = {
    "network": "the sampled network",
    "nngp": "the NNGP",
    "scaling": "kernel scaling",
    "adaptation": "kernel adaptation",
}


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


def plan(request: Request) -> Plan:
    net = build_network(request.architecture, request.settings)
    if net.noise == 0:
        raise ValueError("--noise must be above 0, or the network cannot be sampled.")
    _check_fits(request, net)
    data = data_for(net, request.data, request.seed)
    notes, tunable = list(data.notes), tunable_variances(net, data.X)
    if "g_hidden" in request.settings and "g_hidden" not in tunable:
        notes.append("--g-hidden has no effect with one hidden layer.")
    if request.data.input_shape and takes_flat_rows(net):
        notes.append(f"--input-shape has no effect on the flat rows of {request.architecture}.")
    to_tune = tuple(name for name in tunable if name not in request.settings)
    return Plan(request, data, net, to_tune, tuple(notes))


def _check_fits(request: Request, net: Network) -> None:
    if request.fits is None:
        return
    if not request.fits or set(request.fits) - set(TITLES):
        raise ValueError(
            f"--fits takes some of {', '.join(TITLES)}, separated by commas; got "
            f"{','.join(request.fits)!r}."
        )
    if request.infer_noise and "network" not in request.fits:
        raise ValueError("--noise infer samples the noise with the network. Add network to --fits.")
    if not net.is_gaussian and {"scaling", "adaptation"} & set(request.fits):
        raise ValueError("Scaling and adaptation need normal weights. Leave them out of --fits.")


def build_network(architecture: str, settings: dict[str, Any]) -> Network:
    if architecture.lower() not in BY_NAME:
        raise ValueError(
            f"The architecture must be one of {', '.join(BY_NAME)}; got {architecture!r}."
        )
    try:
        return BY_NAME[architecture.lower()](1).replace(**{"depth": None, **settings})
    except TypeError as error:
        raise ValueError(str(error)) from None


def data_for(net: Network, request: DataRequest, seed: int) -> Data:
    whole = dataset.load(request, seed, flat=takes_flat_rows(net))
    check_arranged(net, whole)
    return dataset.split(whole, request, seed)


def takes_flat_rows(net: Network) -> bool:
    try:
        net.check_inputs("X", (1, 1))
    except ValueError:
        return False
    return True


def check_arranged(net: Network, data: Data) -> None:
    if data.X.ndim == 2 and not takes_flat_rows(net):
        raise ValueError(
            f"A {type(net).__name__} needs each row's {data.X.shape[1]} numbers arranged, "
            "channels last. Give --input-shape, such as 8,8,1 for an image or 24,3 for a series."
        )
    net.check_inputs("X", data.X.shape)


def command(plan: Plan) -> str:
    """The command line that repeats a plan, with its defaults spelt out."""
    request = plan.request
    flags = {field.name: getattr(request.data, field.name) for field in fields(DataRequest)}
    flags |= {"train": len(plan.data.X), "test": len(plan.test[0]), "dim": None, "p": None}
    flags["input_shape"] = ",".join(map(str, flags["input_shape"] or ())) or None
    common = ("width", "depth", "activation", *VARIANCES)
    flags["architecture"] = request.architecture
    flags |= {name: value for name, value in request.settings.items() if name in common}
    flags["set"] = tuple(f"{k}={v}" for k, v in request.settings.items() if k not in common)
    flags |= {"noise": "infer"} if request.infer_noise else {}
    flags |= {name: getattr(request, name) for name in ("seed", "target_ess", "max_seconds")}
    flags["fits"] = request.fits and ",".join(request.fits)
    words = ["bayesnet-fl", "compare", flags.pop("source")]
    for name, values in flags.items():
        for value in values if isinstance(values, tuple) else [values]:
            if value is not None and value is not False:
                words += [f"--{name.replace('_', '-')}"] + ([] if value is True else [str(value)])
    return shlex.join(words)
