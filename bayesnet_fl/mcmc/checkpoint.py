"""The checkpoint format: a `RunState` in netCDF. docs/files.md describes it."""

import hashlib
import json
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from bayesnet_fl.files import check_writable
from bayesnet_fl.mcmc.chain import Chain
from bayesnet_fl.mcmc.logs import Trace, Window
from bayesnet_fl.mcmc.run_state import Modes, RunState
from bayesnet_fl.netcdf import (
    arrays_of,
    check_version,
    has_format,
    reading,
    restored,
    stored,
    stored_names,
    write_groups,
)

FORMAT, FORMAT_VERSION = "bayesnet-fl checkpoint", 2
RUN = stored_names("frequency", "axes", "stage", "levels", "mixed", "too_coarse", "wanted")
_PATH = "before", "after", "step_sizes", "gradients", "moves"
_SUMS = "sums", "products", "coupled", "normal_size", "sums_wanted"
# Each group of the file that holds a list, with its items' class and names.
LISTS: dict[str, tuple[type, dict[str, str]]] = {
    "chains": (Chain, stored_names("position", "step_size", "key", "moves")),
    "windows": (Window, stored_names(*_PATH, *_SUMS)),
    "traces": (Trace, stored_names("legs", "keep", "kept", "stride", "gradients", "moves")),
}


class Checkpoint:
    """A file, and the state in it: a fresh one if there is no file yet.

    `identity` holds JSON values for all that decides the draws. A file of another is refused.
    """

    def __init__(self, path: str | os.PathLike[str], identity: Mapping[str, Any]) -> None:
        if not isinstance(path, str | os.PathLike):
            raise TypeError(f"`checkpoint` must be the path of a file, not {path!r}.")
        self._path, self._identity = check_writable(path), json.loads(json.dumps(identity))
        self.state = RunState()
        if self._path.exists():
            self.state = self._read()
        else:
            self.save()  # So that a folder that cannot be written shows before any work.

    def save(self) -> None:
        run, groups = self.state, {"run": stored(RUN, self.state)}
        for group, (_, names) in LISTS.items():
            for index, item in enumerate(getattr(run, group)):
                groups[f"{group}/{index}"] = stored(names, item)
        for index, trace in enumerate(run.traces):
            groups[f"traces/{index}"]["kept"] = trace.positions(trace.moves, trace.stride)
            groups[f"records/{index}"] = trace.draws(trace.moves)
        header = {
            "format": FORMAT,
            "format_version": FORMAT_VERSION,
            "identity": json.dumps(self._identity),
            "modes": json.dumps(run.modes and run.modes.value),
        }
        write_groups(self._path, header, groups)

    def _read(self) -> RunState:
        if not has_format(self._path, FORMAT):
            raise ValueError(
                f"{self._path} exists, but is not a checkpoint of bayesnet-fl or is damaged. It "
                "was left as it is. Give `checkpoint` another path."
            )
        with reading(self._path), xr.open_datatree(self._path, engine="h5netcdf") as tree:
            self._check(tree.attrs)
            return _state(tree)

    def _check(self, header: Mapping[Any, Any]) -> None:
        check_version(self._path, header, FORMAT_VERSION)
        saved = json.loads(header["identity"])
        if different := [key for key in saved if saved[key] != self._identity.get(key)]:
            raise ValueError(
                f"The checkpoint {self._path} belongs to another run: it differs in "
                f"`{'`, `'.join(different)}`. Repeat the original call, or give another path."
            )


def fingerprint(values: np.ndarray | None) -> str | None:
    if values is None:
        return None
    data = np.ascontiguousarray(values, "<f8")
    return f"{data.shape} {hashlib.sha256(data.data).hexdigest()}"


def _state(tree: xr.DataTree) -> RunState:
    def fields(names: Mapping[str, str], group: str) -> dict[str, Any]:
        arrays = arrays_of(tree[group])
        return restored(names, {name: v if v.ndim else v.item() for name, v in arrays.items()})

    lists: dict[str, Any] = {
        group: [kind(**fields(names, f"{group}/{i}")) for i in range(len(tree[group].children))]
        for group, (kind, names) in LISTS.items()
        if group in tree
    }
    for index, trace in enumerate(lists.get("traces", ())):
        trace.records = arrays_of(tree[f"records/{index}"])
    modes = json.loads(tree.attrs["modes"])
    return RunState(**fields(RUN, "run"), **lists, modes=modes and Modes(modes))
