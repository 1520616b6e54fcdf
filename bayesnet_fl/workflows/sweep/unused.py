"""Refusing a setting that no cell would use, since its author believes that it acts."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from bayesnet_fl.data import Data
from bayesnet_fl.evaluation.classes import is_categorical
from bayesnet_fl.networks import Network
from bayesnet_fl.workflows.networks import takes_flat_rows
from bayesnet_fl.workflows.sweep.schema import DISTANCES, TEACHERS
from bayesnet_fl.workflows.sweep.sources import teacher_network
from bayesnet_fl.workflows.sweep.spec import Experiment, Settings

# --set cannot take a key out of a file. So these may go unused if an override made them so.
_DEPTH = "network.depth", "network.width", "network.architecture", "data.input_shape"
DEPENDS_ON = {
    "network.g_hidden": _DEPTH,
    "network.branch_scale": _DEPTH,
    "network.bias": (*_DEPTH, "network.g_bias"),
    "teacher.g_hidden": ("teacher.depth", "teacher.width", "teacher.architecture"),
    "teacher.branch_scale": ("teacher.depth", "teacher.width"),
    "data.input_shape": ("network.architecture", "data.source"),
}


def check_settings(experiment: Experiment, idle: Iterable[Mapping[str, str]]) -> None:
    """`idle` has, for each point of the grid, the keys that it has no use for, and why.

    A value must act at one point at least, of those that it is given to.
    """
    used, reasons = set(), {}
    for point, own in zip(experiment.points(), idle, strict=True):
        origins = {
            key: (axis, label)
            for axis, label in point.labels.items()
            for key in experiment.axes[axis][label]
        }
        for key in point.settings:
            value = (name := ".".join(key)), origins.get(key)
            if name in own and not _is_excused(experiment, name):
                reasons[value] = f"`{name}` {own[name]}"
            else:
                used.add(value)
    for value, reason in reasons.items():
        if value not in used:
            raise ValueError(f"{reason}, so it would go unused. Leave it out.")


def idle_in_cell(settings: Settings, net: Network, data: Data, source: str) -> dict[str, str]:
    """What shows only once the network is built and the data are read."""
    idle = _idle_in_network("network", settings, net, data.X.shape)
    if source == "network":
        shape = (1, *settings.get(("data", "input_shape"), data.X.shape[1:]))
        idle |= _idle_in_network("teacher", settings, teacher_network(settings), shape)
    elif source not in TEACHERS and takes_flat_rows(net):
        idle["data.input_shape"] = "is for a convnet or an rnn"
    for key, value in settings.items():
        if key[::2] == ("fits", "method") and value == "direct":
            idle[f"fits.{key[1]}.warmup"] = 'is not for `method = "direct"`'
    return idle


def _idle_in_network(
    section: str, settings: Settings, net: Network, shape: tuple[int, ...]
) -> dict[str, str]:
    """A value that is the default anyway misleads nobody."""
    idle, is_shallow = {}, net.unrolled_depth(shape) == 1
    for key in "g_hidden", "branch_scale":
        if is_shallow and settings.get((section, key), 1) != 1:
            idle[f"{section}.{key}"] = "is for networks with more than one hidden layer"
    if settings.get((section, "bias"), "shared") != "shared" and (is_shallow or not net.has_bias):
        idle[f"{section}.bias"] = "is for an RNN with biases and more than one step"
    return idle


def check_report(experiment: Experiment, pairs: Sequence[tuple[Network, Data]]) -> None:
    """Refuse a figure that would stay empty."""
    for key in "report.curves", "report.maps":
        for result, why in _never_computed(experiment, pairs):
            if result in experiment.get(key, ()):
                raise ValueError(f"`{result}` needs {why}. Take it out of `{key}`.")


def _never_computed(
    experiment: Experiment, pairs: Sequence[tuple[Network, Data]]
) -> Iterator[tuple[str, str]]:
    if experiment.reference is None or len(experiment.fitters) == 1:
        for name in DISTANCES:
            yield name, "a sampled fit or a `reference`, and another fit to measure against it"
    has_classes = any(data.classes or is_categorical(net) for net, data in pairs)
    if not has_classes and "data.source" not in experiment.overridden:
        yield "accuracy", "a target of classes, as with `data.classify = true`"


def _is_excused(experiment: Experiment, name: str) -> bool:
    overridden = experiment.overridden
    return name not in overridden and not overridden.isdisjoint(DEPENDS_ON.get(name, ()))
