"""A fit as ArviZ's groups."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from bayesnet_fl.fit import arviz_adapter
from bayesnet_fl.fit.arviz_adapter import Group, Groups
from bayesnet_fl.fit.held_out import EXPORTED_DRAWS

if TYPE_CHECKING:
    from bayesnet_fl.fit.base import Fit

LAST_AXES = {"g_in": "feature", "noise": "output"}
LARGEST_LABEL = 1e300
LEFT_OUT_NOTE = (
    "Each label is drawn given the other labels and the sampled sites, as in `log_likelihood`, "
    "whose draws these share. So LOO-PIT does not use a label to predict itself."
)


def to_arviz(fit: "Fit") -> object:
    rng, notes = np.random.default_rng(0), {}
    groups = fit._arviz_groups(rng)
    if (left_out := fit._left_out(rng)) is not None:
        groups["posterior_predictive"] = at_points(fit, "train_point", y=left_out.labels)
        notes["posterior_predictive"] = LEFT_OUT_NOTE
        if fit._has_loo:
            terms = left_out.log_density - fit._units.log_jacobian(fit.problem.label_matrix)
            terms, note = arviz_adapter.with_tails(terms, is_integrated=fit._integrates_readout)
            if note:
                notes["log_likelihood"] = note
            groups["log_likelihood"] = {"y": (("chain", "draw", "train_point"), terms)}
    X = fit.view.original_inputs(fit.problem)
    y = _counted(fit, fit._as_labels(fit.problem.label_matrix))
    positions = [f"position_{axis}" for axis in range(X.ndim - 2)]
    groups["observed_data"] = {"y": (("train_point", "output")[: y.ndim], y)}
    groups["constant_data"] = {"X": (("train_point", *positions, "feature"), X)}
    if (weights := fit.problem.sample_weight) is not None:
        groups["constant_data"]["sample_weight"] = ("train_point",), weights
    return arviz_adapter.inference_data(groups, fit.diagnostics, notes)


def theory_groups(fit: "Fit", rng: np.random.Generator) -> Groups:
    """Without chains of its own, a fit offers independent draws at the training inputs."""
    outputs = {"posterior": fit._draw(fit.problem.X, EXPORTED_DRAWS, rng)[None]}
    # Its own stream, since how much of the other the posterior used up may depend on the labels.
    rng = np.random.default_rng(1)
    outputs["prior"] = fit._prior_outputs(rng)[None]
    groups = {}
    for name, f in outputs.items():
        labels = f + np.sqrt(fit.problem.noise) * rng.standard_normal(f.shape)
        groups[name] = at_points(fit, "train_point", f_train=f)
        groups[f"{name}_predictive"] = at_points(fit, "train_point", y=labels)
    return groups


def at_points(fit: "Fit", axis: str, **draws: np.ndarray) -> Group:
    """Arrays (chains, draws, points, outputs), in the labels' shape and units."""
    group: Group = {}
    for name, values in draws.items():
        is_labels = values.shape[-1] == fit.problem.label_matrix.shape[1]
        shaped = fit._as_labels(_within_range(fit, values))
        axes = "chain", "draw", axis, "output" if is_labels else "class"
        group[name] = axes[: shaped.ndim], _counted(fit, shaped) if name == "y" else shaped
    return group


def _within_range(fit: "Fit", values: np.ndarray) -> np.ndarray:
    """Among millions of draws from a heavy tail, the exponential of one may be no float."""
    if not fit._units.is_logarithmic:
        return values
    return np.minimum(values, fit._units.standardised(np.array(LARGEST_LABEL)))


def _counted(fit: "Fit", labels: np.ndarray) -> np.ndarray:
    """ArviZ tells discrete labels by their type."""
    return labels.astype(int) if fit.net.label_model.is_discrete else labels


def series(records: Mapping[str, np.ndarray], *names: str) -> Group:
    """Records of a number, or of one for each layer, feature or output."""
    axes = {name: ("chain", "draw", LAST_AXES.get(name, "layer")) for name in names}
    return {name: (axes[name][: records[name].ndim], records[name]) for name in names}
