"""Groups of plain arrays in a netCDF file."""

import io
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from bayesnet_fl.files import replacing


def stored_names(*same: str, **renamed: str) -> dict[str, str]:
    """Each name in a file, with the attribute that holds its value. The former never change."""
    return dict(zip(same, same, strict=True)) | renamed


def stored(names: Mapping[str, str], holder: object) -> dict[str, Any]:
    return {name: getattr(holder, attribute) for name, attribute in names.items()}


def restored(names: Mapping[str, str], values: Mapping[str, Any]) -> dict[str, Any]:
    """The reverse of `stored`, as arguments. Files of older versions may lack some."""
    return {names[name]: value for name, value in values.items()}


def write_groups(
    path: str | os.PathLike[str], header: dict[str, Any], groups: Mapping[str, Mapping[str, Any]]
) -> None:
    """Write atomically. `header` holds the file's attributes."""
    datasets = {name: _dataset(arrays) for name, arrays in groups.items()}
    write_netcdf(path, xr.DataTree.from_dict({"/": xr.Dataset(attrs=header), **datasets}))


def write_netcdf(path: str | os.PathLike[str], data: xr.DataTree | xr.Dataset) -> None:
    # Built in memory, since HDF5 crashes the process if the disk fills under it.
    content = io.BytesIO()
    data.to_netcdf(content, engine="h5netcdf")
    with replacing(path) as scratch:
        scratch.write_bytes(content.getbuffer())


def has_format(path: Path, name: str) -> bool:
    try:
        with xr.open_dataset(path, engine="h5netcdf") as root:
            return root.attrs.get("format") == name
    except (KeyError, OSError, RuntimeError, ValueError):
        return False


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Name the file if its inside is not what its header promises."""
    try:
        yield
    except (KeyError, OSError, RuntimeError, TypeError, json.JSONDecodeError) as error:
        raise ValueError(f"{path} is damaged: {error}") from error


def check_version(path: Path, header: Mapping[Any, Any], newest: int) -> None:
    if not isinstance(header.get("format_version"), int | np.integer):
        raise ValueError(f"{path} is damaged: it has no format version.")
    if header["format_version"] > newest:
        raise ValueError(
            f"{path} has format version {header['format_version']}, and this release reads up to "
            f"{newest}. Upgrade bayesnet-fl."
        )


def arrays_of(group: Any) -> dict[str, np.ndarray]:
    # `to_numpy` would import Dask, which takes longer than reading a fit.
    return {name: variable.values for name, variable in group.data_vars.items()}


def _dataset(arrays: Mapping[str, Any]) -> xr.Dataset:
    return xr.Dataset(
        {
            name: ([f"{name}_axis{axis}" for axis in range(np.ndim(values))], values)
            for name, values in arrays.items()
        }
    )
