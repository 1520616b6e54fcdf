"""Print pip constraints that pin every dependency to its declared lower bound.

Some packages only pass on the names of their parts, as arviz does for arviz-stats and jax for
jaxlib. Once such a package is installed, its parts are pinned too, to the lowest that it admits.
"""

import re
import tomllib
from contextlib import suppress
from importlib import metadata
from pathlib import Path


def name_of(requirement):
    return re.match(r"[\w.-]+", requirement)[0].replace("_", "-").lower()


project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
requirements = project["dependencies"] + project["optional-dependencies"]["dask"]
declared = set(map(name_of, requirements))
for name in sorted(declared):
    with suppress(metadata.PackageNotFoundError):
        own = (r for r in metadata.requires(name) or () if ";" not in r and ">=" in r)
        requirements += [
            r for r in own if name_of(r).startswith(name) and name_of(r) not in declared
        ]
for requirement in requirements:
    bound, marker = re.search(r">=\s*([\d.]+)[^;]*(.*)", requirement).groups()
    print(f"{name_of(requirement)}=={bound}{marker}")
