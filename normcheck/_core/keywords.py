"""The keywords of the Python API: checking their values, and naming them in advice."""

import json
import os
import reprlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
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
    """Convert the argument `name` to the type that its flag has, or refuse it."""
    if kind in (str, Path) and isinstance(value, str | os.PathLike):
        return kind(os.fsdecode(value))
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if is_number and (kind is float or (kind is int and value % 1 == 0)):
        return kind(value)
    if kind is bool and not isinstance(value, Iterable):  # the string "false" is true
        return bool(value)
    raise NormcheckError(f"`{name}` takes {_WANTED[kind]}, not {reprlib.repr(value)}.")


def many_values(name: str, value: Any, kind: type) -> tuple[Any, ...]:
    """Convert the argument of a flag that repeats: a list, one value, or None."""
    return tuple(one_value(name, item, kind) for item in flattened(value))


def flattened(value: Any) -> list[Any]:
    """List the items of nested lists. A single value counts as a list of one."""
    if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
        return [] if value is None else [value]
    return [item for each in value for item in flattened(each)]


_is_in_python = ContextVar("is_in_python", default=False)


@contextmanager
def advising_keywords() -> Iterator[None]:
    """Within the block, advice names the keywords of the Python API, and not flags."""
    token = _is_in_python.set(True)
    try:
        yield
    finally:
        _is_in_python.reset(token)


def as_typed(name: str, *values: object) -> str:
    """Spell a setting for advice: `--allow x --allow y`, or in Python `allow=["x", "y"]`.

    Without values, the setting is a switch.
    """
    words = list(map(str, values))
    if _is_in_python.get():
        return f"{name}={json.dumps(words if len(words) > 1 else words[0]) if words else True}"
    flag = "--" + name.replace("_", "-")
    return " ".join(f"{flag} {word}" for word in words) or flag
