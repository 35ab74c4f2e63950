"""Print the lowest versions that pyproject.toml declares, as constraints for pip."""

import platform
import re
import sys
import tomllib
from pathlib import Path

settings = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text("utf-8"))
project = settings["project"]
python = project["requires-python"].removeprefix(">=")
if not f"{platform.python_version()}.".startswith(f"{python}."):
    sys.exit(f"The lowest Python is {python}. Name one, as in PYTHON=python{python}.")
extras = project["optional-dependencies"].values()
for requirements in (settings["build-system"]["requires"], project["dependencies"], *extras):
    for requirement in requirements:
        if bound := re.match(r"([\w-]+).*>=([\d.]+)", requirement):
            print(f"{bound[1]}=={bound[2]}")
