"""The command line that repeats a run."""

import json
import shlex
from collections.abc import Mapping
from dataclasses import fields

from bayesnet_fl.networks.base import VARIANCES
from bayesnet_fl.workflows.dataset import DataRequest

# The network's settings that have flags of their own.
FLAGS = ("width", "depth", "activation", *VARIANCES)


def command_line(
    name: str,
    data: DataRequest,
    architecture: str,
    settings: Mapping[str, object],
    others: Mapping[str, object],
) -> str:
    flags = {field.name: getattr(data, field.name) for field in fields(DataRequest)}
    flags |= {"dim": None, "p": None, "architecture": architecture}
    flags["input_shape"] = ",".join(map(str, data.input_shape or ())) or None
    own = {key: v for key, v in settings.items() if key in FLAGS and not isinstance(v, list)}
    rest = {k: v if isinstance(v, str) else json.dumps(v) for k, v in settings.items()}
    flags |= {**own, "set": tuple(f"{k}={v}" for k, v in rest.items() if k not in own), **others}
    words = ["bayesnet-fl", name, flags.pop("source")]
    for flag, values in flags.items():
        for value in values if isinstance(values, tuple) else [values]:
            if value is not None and value is not False:
                words += [f"--{flag.replace('_', '-')}"] + ([] if value is True else [str(value)])
    return shlex.join(words)
