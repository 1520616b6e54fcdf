"""Turning a user's request into split data and a network, before any slow work starts."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bayesnet_fl import data as datasets
from bayesnet_fl.data import Data
from bayesnet_fl.networks import MLP, Network
from bayesnet_fl.theory.tuning import tunable_variances

DEFAULT_TRAIN, DEFAULT_TEST = 300, 2000
BUILT_IN = ("digits", "diabetes", "ising")


@dataclass(frozen=True, kw_only=True)
class Request:
    """What to compare. `variances` holds those that were given; the others are tuned."""

    source: str
    target: str | None
    train: int | None
    test: int | None
    width: int
    depth: int
    activation: str
    variances: dict[str, float]
    infer_noise: bool
    seed: int
    target_ess: int
    max_seconds: float


@dataclass(frozen=True)
class Plan:
    """Split data in their original units, an untuned network, and the variances to tune."""

    request: Request
    data: Data
    test_rows: int
    net: Network
    to_tune: tuple[str, ...]
    notes: tuple[str, ...]


def plan(request: Request) -> Plan:
    net = MLP(request.width, depth=request.depth, activation=request.activation)
    net = net.replace(**request.variances)
    if net.noise == 0:
        raise ValueError("--noise must be above 0, or the network cannot be sampled.")
    whole = _load(request)
    rows = len(whole.X)
    if rows < 3:
        raise ValueError(f"{request.source} has {rows} rows, but training and testing need 3.")
    train = request.train or min(DEFAULT_TRAIN, int(0.8 * rows))
    test = request.test or max(min(DEFAULT_TEST, rows - train), 1)
    if train + test > rows:
        raise ValueError(
            f"{request.source} has {rows:,} rows: too few for {train:,} to train on and {test:,} "
            "to test on. Lower --train or --test."
        )
    data = whole.split(train, test, request.seed)
    if np.ptp(data.y) == 0:
        raise ValueError(
            f"The target {data.target_name!r} is {data.y[0]:g} in every training row, so there is "
            "nothing to learn. Choose another --target, or raise --train."
        )

    notes = list(data.notes)
    if request.train is None and train == DEFAULT_TRAIN:
        notes.append(f"Training takes {train} rows by default; --train changes that.")
    if unused := rows - train - test:
        notes.append(f"{unused:,} of {rows:,} rows are unused; --train and --test take more.")
    if "g_hidden" in request.variances and request.depth == 1:
        notes.append("--g-hidden has no effect with one hidden layer.")
    to_tune = tuple(
        name for name in tunable_variances(net, data.X) if name not in request.variances
    )
    return Plan(request, data, test, net, to_tune, tuple(notes))


def _load(request: Request) -> Data:
    source = request.source
    if source not in BUILT_IN:
        if not Path(source).expanduser().exists():
            raise ValueError(
                f"There is no file {source}. Give a table, or one of {', '.join(BUILT_IN)}."
            )
        return datasets.read_table(source, request.target)
    if request.target is not None:
        raise ValueError(f"--target is for tables; the built-in {source} has its own.")
    if source == "ising":
        rows = (request.train or DEFAULT_TRAIN) + (request.test or 500)
        return datasets.ising(rows, 0, seed=request.seed)
    return datasets.digits() if source == "digits" else datasets.diabetes()
