"""JSON that every parser reads."""

import json
import math
from collections.abc import Mapping
from typing import Any


def dumps(document: Any) -> str:
    """Non-finite numbers become the strings "nan", "inf" and "-inf"."""
    return json.dumps(_strict(document), indent=1, allow_nan=False) + "\n"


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
