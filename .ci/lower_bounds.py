"""Print pip constraints that pin every dependency to its declared lower bound.

Some packages only pass on the names of their parts, as arviz does for arviz-stats and jax for
jaxlib. Once such a package is installed, its parts are pinned too, to the lowest that it admits.
"""

import re
import tomllib
from contextlib import suppress
from importlib import metadata
from pathlib import Path


def pin(requirement):
    """Its name, lower bound and marker."""
    name, bound, marker = re.match(r"([\w.-]+).*?>=\s*([\d.]+)[^;]*(.*)", requirement).groups()
    return name.replace("_", "-").lower(), bound, marker


project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
declared = list(map(pin, project["dependencies"] + project["optional-dependencies"]["dask"]))
names, parts = {name for name, _, _ in declared}, []
for name, bound, _ in declared:
    with suppress(metadata.PackageNotFoundError):
        if metadata.version(name).startswith(bound):
            own = [pin(r) for r in metadata.requires(name) or () if ";" not in r and ">=" in r]
            parts += [part for part in own if part[0].startswith(name) and part[0] not in names]
for name, bound, marker in declared + parts:
    print(f"{name}=={bound}{marker}")
