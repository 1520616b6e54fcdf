"""The saved-fit format: netCDF arrays and one JSON attribute. docs/files.md describes it."""

import json
import os
from dataclasses import asdict, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from bayesnet_fl.data.scaling import Scaling
from bayesnet_fl.files import replacing
from bayesnet_fl.fit.diagnostics import Diagnostics
from bayesnet_fl.fit.problem import Problem
from bayesnet_fl.networks import Network
from bayesnet_fl.networks.description import describe, rebuild

if TYPE_CHECKING:
    from bayesnet_fl.fit.base import Fit

FORMAT, FORMAT_VERSION = "bayesnet-fl fit", 1
_SHARED_FIELDS = ("problem", "diagnostics", "options", "scaling", "feature_names", "target_name")


def write(fit: "Fit", path: str | os.PathLike[str]) -> None:
    own = {f.name: getattr(fit, f.name) for f in fields(fit) if f.name not in _SHARED_FIELDS}
    groups = {
        "data": {"X": fit.problem.X, "y": fit.problem.y},
        "state": {name: value for name, value in own.items() if not isinstance(value, dict)},
        **{f"state/{name}": value for name, value in own.items() if isinstance(value, dict)},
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
    }
    header = {"format": FORMAT, "format_version": FORMAT_VERSION, "fit": json.dumps(description)}
    datasets = {name: _dataset(arrays) for name, arrays in groups.items()}
    tree = xr.DataTree.from_dict({"/": xr.Dataset(attrs=header), **datasets})
    with replacing(path) as scratch:
        tree.to_netcdf(scratch, engine="h5netcdf")


def is_saved_fit(path: Path) -> bool:
    try:
        with xr.open_dataset(path, engine="h5netcdf") as root:
            return root.attrs.get("format") == FORMAT
    except (OSError, ValueError):
        return False


def read(path: Path, net: Network | None) -> tuple[str, dict[str, Any]]:
    """Return the fit's kind, and the arguments of its class."""
    if not path.is_file():
        raise ValueError(f"There is no file {path}.")
    if not is_saved_fit(path):
        raise ValueError(f"{path} is not a fit saved by bayesnet-fl, or it is cut short.")
    with xr.open_datatree(path, engine="h5netcdf") as tree:
        if (version := tree.attrs["format_version"]) > FORMAT_VERSION:
            raise ValueError(
                f"{path} has format version {version}, and this release reads up to "
                f"{FORMAT_VERSION}. Upgrade bayesnet-fl."
            )
        description = json.loads(tree.attrs["fit"])
        checks, names = description["diagnostics"], description["feature_names"]
        return description["kind"], {
            "problem": Problem(rebuild(description["net"], net), **_arrays(tree["data"])),
            "diagnostics": Diagnostics(**{**checks, "messages": tuple(checks["messages"])}),
            "options": description["options"],
            "scaling": Scaling(**_arrays(tree["scaling"])) if "scaling" in tree else None,
            "feature_names": None if names is None else tuple(names),
            "target_name": description["target_name"],
            **_arrays(tree["state"]),
            **{name: _arrays(group) for name, group in tree["state"].children.items()},
        }


def _dataset(arrays: dict[str, np.ndarray]) -> xr.Dataset:
    return xr.Dataset(
        {
            name: ([f"{name}_axis{axis}" for axis in range(np.ndim(values))], values)
            for name, values in arrays.items()
        }
    )


def _arrays(group: Any) -> dict[str, np.ndarray]:
    return {name: variable.to_numpy() for name, variable in group.data_vars.items()}
