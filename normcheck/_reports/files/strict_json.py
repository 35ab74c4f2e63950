"""JSON that every parser reads."""

import json
import math
from collections.abc import Mapping
from typing import Any

_encode = json.JSONEncoder(allow_nan=False).encode


def dumps(document: Mapping[str, Any]) -> str:
    """A line for each key and for each item of a list, which suits grep, diff and the C encoder.

    Non-finite numbers become the strings "nan", "inf" and "-inf".
    """
    members = (f"{_encode(key)}: {_member(value)}" for key, value in document.items())
    return "{\n " + ",\n ".join(members) + "\n}\n"


def _member(value: Any) -> str:
    if isinstance(value, list | tuple) and value:
        return "[\n  " + ",\n  ".join(map(_line, value)) + "\n ]"
    return _line(value)


def _line(value: Any) -> str:
    try:
        return _encode(value)
    except (ValueError, TypeError):
        return _encode(_strict(value))


def _strict(value: Any) -> Any:
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else str(float(value))
    if isinstance(value, Mapping):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    return _strict(value.tolist())  # a NumPy number or array
