"""The arguments of the Python API, as the types that flags have."""

import os
import reprlib
from collections.abc import Iterable, Mapping
from numbers import Real
from pathlib import Path
from typing import Any

from normcheck._core.errors import NormcheckError

_WANTED = {
    int: "a whole number",
    float: "a number",
    bool: "True or False",
    str: "a string",
    Path: "a path",
}


def one_value(name: str, value: Any, kind: type) -> Any:
    if kind in (str, Path) and isinstance(value, str | os.PathLike):
        return kind(os.fsdecode(value))
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if is_number and (kind is float or (kind is int and value % 1 == 0)):
        return kind(value)
    if kind is bool and not isinstance(value, Iterable):  # the string "false" is true
        return bool(value)
    raise NormcheckError(f"`{name}` takes {_WANTED[kind]}, not {reprlib.repr(value)}.")


def many_values(name: str, value: Any, kind: type) -> tuple[Any, ...]:
    return tuple(one_value(name, item, kind) for item in flattened(value))


def flattened(value: Any) -> list[Any]:
    """List the items of nested lists. A single value counts as a list of one."""
    if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
        return [] if value is None else [value]
    return [item for each in value for item in flattened(each)]
