"""Print pip constraints that pin every dependency to its declared lower bound."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
for requirement in project["dependencies"] + project["optional-dependencies"]["dask"]:
    print(re.sub(r"(?:\[\w+\])?>=([\d.]+)[^;]*", r"==\1", requirement, count=1))
