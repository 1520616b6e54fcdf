"""The saved-fit format: netCDF arrays and one JSON attribute. docs/files.md describes it."""

import json
import os
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from bayesnet_fl.data.scaling import Scaling
from bayesnet_fl.fit.problem import Problem
from bayesnet_fl.fit.table_view import TableView
from bayesnet_fl.likelihoods.categorical import Categorical
from bayesnet_fl.mcmc.diagnostics import Diagnostics
from bayesnet_fl.netcdf import (
    arrays_of,
    check_version,
    has_format,
    restored,
    stored,
    stored_names,
    write_groups,
)
from bayesnet_fl.networks import Network
from bayesnet_fl.networks.description import describe, rebuild
from bayesnet_fl.tables.columns import Column

if TYPE_CHECKING:
    from bayesnet_fl.fit.base import Fit

FORMAT, FORMAT_VERSION = "bayesnet-fl fit", 7
SCALING = stored_names("x_mean", "x_scale", "y_mean", "y_scale", "log_labels")


def write(fit: "Fit", path: str | os.PathLike[str]) -> None:
    own, columns = stored(fit.STORED, fit), fit.view.columns
    groups: dict[str, Mapping[str, Any]] = {
        "data": {"X": fit.problem.X, "y": fit.problem.y},
        "state": {name: value for name, value in own.items() if not isinstance(value, Mapping)},
        **{f"state/{name}": value for name, value in own.items() if isinstance(value, Mapping)},
    }
    if fit.problem.sample_weight is not None:
        groups["data"] = {**groups["data"], "sample_weight": fit.problem.sample_weight}
    if fit.scaling is not None:
        groups["scaling"] = stored(SCALING, fit.scaling)
    description = {
        "kind": fit.KIND,
        "net": describe(fit.net),
        "outputs": fit.problem.outputs,
        "diagnostics": asdict(fit.diagnostics),
        "options": fit.options,
        "feature_names": fit.feature_names,
        "target_name": fit.target_name,
        "classes": fit.classes,
        "columns": columns and [column.stored() for column in columns],
    }
    header = {"format": FORMAT, "format_version": FORMAT_VERSION, "fit": json.dumps(description)}
    write_groups(path, header, groups)


def is_saved_fit(path: Path) -> bool:
    return has_format(path, FORMAT)


def read(path: Path, net: Network | None) -> tuple[str, dict[str, Any], dict[str, Any]]:
    """Return the fit's kind, the arguments that every fit has, and its own by stored name."""
    if not path.is_file():
        raise ValueError(f"There is no file {path}.")
    if not is_saved_fit(path):
        raise ValueError(f"{path} is not a fit saved by bayesnet-fl, or it is cut short.")
    with xr.open_datatree(path, engine="h5netcdf") as tree:
        check_version(path, tree.attrs, FORMAT_VERSION)
        description = json.loads(tree.attrs["fit"])
        checks, names = description["diagnostics"], description["feature_names"]
        data = arrays_of(tree["data"])
        classes, columns = description.get("classes"), description.get("columns")
        scaling = restored(SCALING, arrays_of(tree["scaling"])) if "scaling" in tree else None
        if scaling:
            scaling["log_labels"] = bool(scaling.get("log_labels"))
        view = TableView(
            scaling=Scaling(**scaling) if scaling else None,
            feature_names=None if names is None else tuple(names),
            target_name=description["target_name"],
            classes=classes and tuple(classes),
            columns=columns and tuple(map(Column.restored, columns)),
        )
        network = rebuild(description["net"], net)
        if isinstance(network.label_model, Categorical):
            # The training rows may lack the last classes.
            network = network.for_labels(np.arange(description["outputs"]))
        shared = {
            "problem": Problem(network, data["X"], data["y"], (), data.get("sample_weight")),
            "diagnostics": Diagnostics(**{**checks, "messages": tuple(checks["messages"])}),
            "options": description["options"],
            "view": view,
        }
        groups = {name: arrays_of(group) for name, group in tree["state"].children.items()}
        return description["kind"], shared, arrays_of(tree["state"]) | groups
