"""The saved-fit format: netCDF arrays and one JSON attribute. docs/files.md describes it."""

import json
import os
from collections.abc import Mapping
from dataclasses import asdict, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import xarray as xr

from bayesnet_fl.data.columns import Column
from bayesnet_fl.data.scaling import Scaling
from bayesnet_fl.fit.diagnostics import Diagnostics
from bayesnet_fl.fit.netcdf import arrays_of, check_version, has_format, write_groups
from bayesnet_fl.fit.problem import Problem
from bayesnet_fl.networks import Network
from bayesnet_fl.networks.description import describe, rebuild

if TYPE_CHECKING:
    from bayesnet_fl.fit.base import Fit

FORMAT, FORMAT_VERSION = "bayesnet-fl fit", 4
TABLE_FIELDS = ("scaling", "feature_names", "target_name", "classes", "columns")
_SHARED_FIELDS = ("problem", "diagnostics", "options", *TABLE_FIELDS)


def write(fit: "Fit", path: str | os.PathLike[str]) -> None:
    own = {f.name: getattr(fit, f.name) for f in fields(fit) if f.name not in _SHARED_FIELDS}
    groups: dict[str, Mapping[str, Any]] = {
        "data": {"X": fit.problem.X, "y": fit.problem.y},
        "state": {name: value for name, value in own.items() if not isinstance(value, Mapping)},
        **{f"state/{name}": value for name, value in own.items() if isinstance(value, Mapping)},
    }
    if fit.scaling is not None:
        groups["scaling"] = asdict(fit.scaling)
    description = {
        "kind": fit.KIND,
        "net": describe(fit.net),
        "diagnostics": asdict(fit.diagnostics),
        "options": fit.options,
        "feature_names": fit.feature_names,
        "target_name": fit.target_name,
        "classes": fit.classes,
        "columns": fit.columns and [asdict(column) for column in fit.columns],
    }
    header = {"format": FORMAT, "format_version": FORMAT_VERSION, "fit": json.dumps(description)}
    write_groups(path, header, groups)


def is_saved_fit(path: Path) -> bool:
    return has_format(path, FORMAT)


def read(path: Path, net: Network | None) -> tuple[str, dict[str, Any]]:
    """Return the fit's kind, and the arguments of its class."""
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
        return description["kind"], {
            "problem": Problem(rebuild(description["net"], net), data["X"], data["y"]),
            "diagnostics": Diagnostics(**{**checks, "messages": tuple(checks["messages"])}),
            "options": description["options"],
            "scaling": Scaling(**arrays_of(tree["scaling"])) if "scaling" in tree else None,
            "feature_names": None if names is None else tuple(names),
            "target_name": description["target_name"],
            "classes": classes and tuple(classes),
            "columns": columns
            and tuple(Column(c["name"], tuple(c["categories"])) for c in columns),
            **arrays_of(tree["state"]),
            **{name: arrays_of(group) for name, group in tree["state"].children.items()},
        }
