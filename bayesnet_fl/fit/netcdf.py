"""Groups of plain arrays in a netCDF file."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from bayesnet_fl.files import replacing


def write_groups(
    path: str | os.PathLike[str], header: dict[str, Any], groups: Mapping[str, Mapping[str, Any]]
) -> None:
    """Write atomically. `header` holds the file's attributes."""
    datasets = {name: _dataset(arrays) for name, arrays in groups.items()}
    tree = xr.DataTree.from_dict({"/": xr.Dataset(attrs=header), **datasets})
    with replacing(path) as scratch:
        tree.to_netcdf(scratch, engine="h5netcdf")


def has_format(path: Path, name: str) -> bool:
    try:
        with xr.open_dataset(path, engine="h5netcdf") as root:
            return root.attrs.get("format") == name
    except (OSError, ValueError):
        return False


def check_version(path: Path, header: Mapping[Any, Any], newest: int) -> None:
    if header["format_version"] > newest:
        raise ValueError(
            f"{path} has format version {header['format_version']}, and this release reads up to "
            f"{newest}. Upgrade bayesnet-fl."
        )


def arrays_of(group: Any) -> dict[str, np.ndarray]:
    return {name: variable.to_numpy() for name, variable in group.data_vars.items()}


def _dataset(arrays: Mapping[str, Any]) -> xr.Dataset:
    return xr.Dataset(
        {
            name: ([f"{name}_axis{axis}" for axis in range(np.ndim(values))], values)
            for name, values in arrays.items()
        }
    )
