"""What a cell's likelihood asks of its settings, its labels and the report."""

from collections.abc import Mapping, Sequence

from bayesnet_fl.data import Data
from bayesnet_fl.data.classes import class_indices
from bayesnet_fl.evaluation.classes import is_categorical
from bayesnet_fl.fit.problem import Problem
from bayesnet_fl.likelihoods import StudentT
from bayesnet_fl.likelihoods.named import NAMED
from bayesnet_fl.networks import Network
from bayesnet_fl.networks.settings import check_columns
from bayesnet_fl.workflows.sweep.spec import Experiment, Settings, under

WITH_NOISE = [name for name, kind in NAMED.items() if kind.HAS_NOISE]
# The likelihoods that take a key of [network], and those under which a result exists.
TAKERS = {"noise": WITH_NOISE, "df": ["student_t"]}
GIVERS = {
    **dict.fromkeys(("loss", "discrepancy", "discrepancy_error"), WITH_NOISE),
    "coverage": [name for name in NAMED if name != "categorical"],
    "log_loss": ["categorical"],
}
CLASSIFY = "Set `data.classify = true` to take each value as a class."
MIXED = "`elpd` scores the same labels by probabilities in some cells, and by densities in others"


def idle(settings: Settings) -> dict[str, str]:
    """The keys that this likelihood has no use for, and why."""
    name = _name(under(settings, "network"))
    return {
        f"network.{key}": f"is for {_only(own)}" for key, own in TAKERS.items() if name not in own
    }


def check_report(experiment: Experiment) -> None:
    """One point of the grid that gives a result is enough to draw it."""
    points = [under(point.settings, "network") for point in experiment.points()]
    for key in "report.curves", "report.maps", "report.details":
        for result in filter(GIVERS.__contains__, experiment.get(key, ())):
            if not set(map(_name, points)) & set(GIVERS[result]):
                raise ValueError(
                    f"`{result}` is for {_only(GIVERS[result])}. Take it out of `{key}`."
                )


def network_settings(settings: Settings) -> dict[str, object]:
    """Those of [network] that its likelihood takes, as a network's arguments."""
    given = under(settings, "network")
    own = {key: v for key, v in given.items() if _name(given) in TAKERS.get(key, NAMED)}
    if "df" in own:
        own["likelihood"] = StudentT(df=own.pop("df"))
    return own


def checked_problem(net: Network, data: Data) -> Problem:
    """Refuse training and test labels that the network cannot give."""
    assert data.y_test is not None
    y, y_test, likelihood = data.y, data.y_test, net.label_model
    check_columns("network.g_in", net.g_in, data.X.shape[-1], "features")
    if data.classes and is_categorical(net):
        y, y_test = class_indices(y), class_indices(y_test)
    elif data.classes and (likelihood.is_discrete or (y.ndim > 1 and net.has_precisions)):
        raise ValueError(
            f"the {likelihood.title} likelihood gives these classes no probabilities. Set "
            '`network.likelihood = "categorical"`.'
        )
    try:
        for name, labels in ("y", y), ("y_test", y_test):
            likelihood.check_labels(name, labels)
    except ValueError:
        if not is_categorical(net):
            raise
        raise ValueError(
            f"`categorical` needs labels that are whole numbers from 0. {CLASSIFY}"
        ) from None
    if is_categorical(net) and not data.classes and y_test.max() > y.max():
        raise ValueError(f"the class {y_test.max():.0f} is in test rows only. {CLASSIFY}")
    return Problem(net, data.X, y)


def is_mixed(pairs: Sequence[tuple[Network, Data]]) -> bool:
    """Whether some labels get both a probability and a density."""
    kinds = {type(net.label_model): net.label_model for net, _ in pairs}
    is_discrete = {kind: likelihood.is_discrete for kind, likelihood in kinds.items()}
    found = {(_labels(data), is_discrete[type(net.label_model)]) for net, data in pairs}
    return len(found) > len({labels for labels, _ in found})


def check_same_scores(experiment: Experiment, pairs: Sequence[tuple[Network, Data]]) -> None:
    """Cells with the same labels stand side by side, so their scores must mean the same."""
    numbered = {_labels(data) for net, data in pairs if is_categorical(net) and not data.classes}
    if any(_labels(data) in numbered for net, data in pairs if not is_categorical(net)):
        raise ValueError(
            f"some cells take the labels as classes, and others as numbers. {CLASSIFY}"
        )
    if "elpd" in experiment.get("report.curves", ()) and is_mixed(pairs):
        raise ValueError(
            f"{MIXED}, so it cannot rank them. In `report.curves`, use `rmse` or `accuracy`."
        )


def _labels(data: Data) -> int:
    return hash((data.target_name, data.y.tobytes()))


def _name(network: Mapping[str, object]) -> object:
    return network.get("likelihood", "normal")


def _only(names: Sequence[str]) -> str:
    return f"`network.likelihood` = {' or '.join(f'{name!r}' for name in names)} only"
