"""The checkpoint format: a `RunState` in netCDF. docs/files.md describes it."""

import hashlib
import json
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from bayesnet_fl.files import check_writable
from bayesnet_fl.fit.netcdf import arrays_of, check_version, has_format, reading, write_groups
from bayesnet_fl.sampling.chain import Chain
from bayesnet_fl.sampling.logs import Trace, Window
from bayesnet_fl.sampling.run_state import Modes, RunState

FORMAT, FORMAT_VERSION = "bayesnet-fl checkpoint", 2
_LISTS = {"chains": Chain, "windows": Window, "traces": Trace}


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
        fields = dict(vars(self.state))
        groups: dict[str, Mapping[str, Any]] = {}
        for name in _LISTS:
            for index, item in enumerate(fields.pop(name)):
                own = dict(vars(item))
                if isinstance(item, Trace):
                    del own["records"]
                    own["kept"] = item.positions(item.moves, item.stride)
                    groups[f"records/{index}"] = item.draws(item.moves)
                groups[f"{name}/{index}"] = own
        modes = fields.pop("modes")
        header = {
            "format": FORMAT,
            "format_version": FORMAT_VERSION,
            "identity": json.dumps(self._identity),
            "modes": json.dumps(modes and modes.value),
        }
        write_groups(self._path, header, {"run": fields, **groups})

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
        stored = json.loads(header["identity"])
        if different := [key for key in stored if stored[key] != self._identity.get(key)]:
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
    def fields(group: Any) -> dict[str, Any]:
        return {name: v if v.ndim else v.item() for name, v in arrays_of(group).items()}

    lists: dict[str, Any] = {
        name: [kind(**fields(tree[f"{name}/{i}"])) for i in range(len(tree[name].children))]
        for name, kind in _LISTS.items()
        if name in tree
    }
    for index, trace in enumerate(lists.get("traces", ())):
        trace.records = arrays_of(tree[f"records/{index}"])
    modes = json.loads(tree.attrs["modes"])
    return RunState(**fields(tree["run"]), **lists, modes=modes and Modes(modes))
