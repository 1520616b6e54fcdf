"""Turning a request to fit a table into rows and a network, before any slow work starts."""

from dataclasses import dataclass, field, replace

import numpy as np

from bayesnet_fl.data import Data
from bayesnet_fl.data.groups import has_repeats
from bayesnet_fl.data.scaling import is_constant, logarithms
from bayesnet_fl.fit.problem import Problem
from bayesnet_fl.likelihoods import Likelihood, StudentT
from bayesnet_fl.likelihoods.named import NAMED
from bayesnet_fl.names import listed
from bayesnet_fl.networks import Network
from bayesnet_fl.tables.keys import KeyRequest, Keys
from bayesnet_fl.theory.tuning import tunable_variances
from bayesnet_fl.workflows import dataset
from bayesnet_fl.workflows.dataset import DataRequest
from bayesnet_fl.workflows.fit.held_out_file import read_test_rows
from bayesnet_fl.workflows.fit.splits import Split, splits
from bayesnet_fl.workflows.fit.time_limits import LARGE_SECONDS, SMALL_ROWS, SMALL_SECONDS
from bayesnet_fl.workflows.networks import build_network, check_arranged, takes_flat_rows
from bayesnet_fl.workflows.pipeline import as_fitted
from bayesnet_fl.workflows.report.phrases import line_of, row_word
from bayesnet_fl.workflows.report.recipe import command_line

FEWEST_ROWS = 5
# With its bias, a readout of this width fills whole vector registers.
DEPTH, WIDTH, ACTIVATION = 2, 47, "tanh"
# Student's t samples a number for each row, which a larger table has not the time for.
MOST_ROWS_FOR_STUDENT = 5000
# Under heavier tails the network gives up hard rows: chains differ in which, and intervals narrow.
DEGREES = 10.0


@dataclass(frozen=True, kw_only=True)
class Request:
    """What to fit. All that is None, or is not among the `settings`, follows from the table."""

    data: DataRequest
    architecture: str = "mlp"
    settings: dict[str, object]
    likelihood: str | None = None
    log_target: bool = False
    seed: int = 0
    target_ess: int = 400
    max_seconds: float | None = None
    keys: KeyRequest = field(default_factory=KeyRequest)
    test_file: str | None = None


@dataclass(frozen=True)
class Plan:
    """All rows in their original units, a network, and those of its variances that are open.

    It is scored on `random` rows, and also on the `test` rows or by the table's `structures`.
    """

    request: Request
    data: Data
    net: Network
    to_choose: tuple[str, ...]
    seconds: float
    notes: tuple[str, ...]
    random: Split
    structures: list[Split]
    test: Data | None

    @property
    def has_open_layers(self) -> bool:
        """Whether the table may decide the widths. In the mean field, `g_out` depends on them."""
        given = self.request.settings.keys() & {"width", "depth", "parameterization"}
        return self.request.architecture.lower() == "mlp" and not given


def plan(request: Request, whole: Data, keys: Keys | None = None) -> Plan:
    settings = {"likelihood": _likelihood(request, whole), **_settings(request)}
    net = build_network(request.architecture, settings)
    data = dataset.shaped(whole, request.data, flat=takes_flat_rows(net))
    check_arranged(net, data)
    data = _all_rows(data, request.data.source)
    if net.noise == 0:
        raise ValueError("--noise must be above 0, or the network cannot be sampled.")
    if request.log_target and not data.classes and (rows := np.flatnonzero(data.y <= 0)).size:
        places = listed([line_of(data, row) for row in rows.tolist()], 6)
        raise ValueError(
            f"With --log-target, {data.target_name!r} must be above 0, but is not in "
            f"{row_word(data)}{'s' * (len(rows) > 1)} {places}. Correct or remove that, or leave "
            "out --log-target."
        )
    fitted = as_fitted(data, net.label_model, standardize=True, log_target=request.log_target)
    tunable = tunable_variances(Problem(net, fitted.X, fitted.y).net, data.X)
    idle = [name for name in ("g_hidden", "noise") if name in settings and name not in tunable]
    notes = [f"--{name.replace('_', '-')} has no effect on this network." for name in idle]
    if request.data.input_shape and takes_flat_rows(net):
        notes.append(f"--input-shape has no effect on the flat rows of {request.architecture}.")
    usual = SMALL_SECONDS if len(data.X) <= SMALL_ROWS else LARGE_SECONDS
    to_choose = tuple(name for name in tunable if name not in settings)
    random, structures, remarks = splits(data, keys or Keys(), request.keys, request.seed)
    notes = [*data.notes, *notes, *remarks, *[dataset.REPEATS] * has_repeats(random.clusters)]
    test = None
    if request.test_file is not None:
        test, structures = read_test_rows(request.test_file, data, request.data), []
        if not data.classes:
            net.label_model.check_labels(
                "--test", logarithms(test.y) if request.log_target else test.y
            )
        notes += test.notes
    seconds = request.max_seconds or usual
    return Plan(request, data, net, to_choose, seconds, tuple(notes), random, structures, test)


def command(plan: Plan) -> str:
    request = plan.request
    flags: dict[str, object] = {"likelihood": request.likelihood, "log_target": request.log_target}
    flags |= {"seed": request.seed, "target_ess": request.target_ess, "max_seconds": plan.seconds}
    flags |= request.keys._asdict() | {"test": request.test_file}
    return command_line("fit", request.data, request.architecture, request.settings, flags)


def _settings(request: Request) -> dict[str, object]:
    has_depth = isinstance(request.settings.get("width"), list)
    is_usual = request.architecture.lower() == "mlp" and not has_depth
    usual = {"width": WIDTH, "depth": DEPTH if is_usual else None, "activation": ACTIVATION}
    return usual | request.settings


def _all_rows(data: Data, source: object) -> Data:
    if data.X_test is not None and data.y_test is not None:
        X, y = np.concatenate([data.X, data.X_test]), np.concatenate([data.y, data.y_test])
        data = replace(data, X=X, y=y, X_test=None, y_test=None)
    if len(data.X) < FEWEST_ROWS:
        raise ValueError(f"{source} has {len(data.X)} rows, but `fit` needs {FEWEST_ROWS}.")
    if not data.classes and data.y[0].size > 1:
        raise ValueError(
            f"`fit` predicts one column, but the labels have {data.y[0].size}. Use `compare`, or "
            "--classify if they are one-hot classes."
        )
    if is_constant(data.y).all():
        raise ValueError(
            f"The target {data.target_name!r} is the same in every row, so there is nothing to "
            "learn. Choose another --target."
        )
    return data if data.classes else replace(data, y=data.y.ravel())


def _likelihood(request: Request, data: Data) -> str | Likelihood:
    if "likelihood" in request.settings:
        raise ValueError("Give the likelihood with --likelihood, not with --set.")
    if request.likelihood is None:
        by_size = StudentT(DEGREES) if len(data.X) <= MOST_ROWS_FOR_STUDENT else "normal"
        return "categorical" if data.classes else by_size
    if (name := request.likelihood.strip().lower().replace("-", "_")) not in NAMED:
        raise ValueError(f"--likelihood is one of {', '.join(NAMED)}; got {request.likelihood!r}.")
    if data.classes and name != "categorical":
        raise ValueError(
            f"The target {data.target_name!r} holds classes, whose likelihood is categorical. "
            "Leave out --likelihood, or choose another --target."
        )
    if name == "categorical" and not data.classes:
        raise ValueError(f"To take the numbers of {data.target_name!r} as classes, add --classify.")
    return name
