"""Importing a library, and checking the options that it is given."""

import importlib
import os
from collections.abc import Mapping
from typing import Any

from normcheck._core.errors import NormcheckError, squash


def import_onnxruntime() -> Any:
    """Import it without its telemetry, unless the user has set that variable."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    return import_library("onnxruntime", "onnxruntime")


def import_library(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise NormcheckError(
            f"--impl {extra} needs {module.partition('.')[0]}, which cannot be imported ({error}). "
            f"Install the extra, from normcheck's source folder: pip install '.[{extra}]'"
        ) from error


def only_option(library: str, name: str, options: Mapping[str, str], default: str) -> str:
    """Return the value of a library's one option. Any other would be ignored, so it is refused."""
    for other in options:
        if other != name:
            raise NormcheckError(f"{library} has no option '{other}'. Its only option is '{name}'.")
    return options.get(name, default)


def choose(option: str, value: str, choices: Mapping[str, str]) -> str:
    """Return the value of `choices` that `value` spells, in full or by its key."""
    for short, full in choices.items():
        if squash(value) in (squash(short), squash(full)):
            return full
    raise NormcheckError(f"{option} '{value}' is not available. Choose from: {', '.join(choices)}.")
