"""Print pip constraints that pin every dependency to its declared lower bound."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
for requirement in project["dependencies"]:
    print(re.sub(r">=([\d.]+)[^;]*", r"==\1", requirement, count=1))
