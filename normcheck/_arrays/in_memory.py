"""The NumPy arrays and torch tensors that the Python API is given, read without a cast."""

import sys
from typing import Any

import numpy as np

from normcheck._core.dtypes import Array, parse_dtype
from normcheck._core.errors import NormcheckError


def as_array(value: Any, name: str) -> Array:
    """Return an array with the same bits. For a tensor on the CPU it is a view, not a copy."""
    try:
        if not hasattr(value, "detach"):
            return np.asarray(value)
        import torch

        tensor = value.detach().cpu()
        if not dtype_name(tensor.dtype).startswith(("bfloat", "float8")):
            return np.asarray(tensor)
        bits = tensor.view(torch.int16 if tensor.element_size() == 2 else torch.uint8)
        return np.asarray(bits).view(parse_dtype(dtype_name(tensor.dtype)).numpy)
    except (NormcheckError, TypeError, ValueError, RuntimeError) as error:
        raise NormcheckError(
            f"{name} cannot be read as an array: {str(error).rstrip('.')}. "
            "Pass a NumPy array or a plain torch tensor."
        ) from None


def dtype_name(dtype: Any) -> str:
    """Return "float32" for `torch.float32`, `np.float32`, an array's `dtype`, or that string."""
    name: str = dtype.__name__ if isinstance(dtype, type) else str(dtype)
    return name.removeprefix("torch.")


def is_torch_module(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.nn.Module)


def share_memory(one: Any, other: Any) -> bool:
    if not all(getattr(value, "is_cpu", True) for value in (one, other)):
        return _address(one) == _address(other)
    return bool(np.shares_memory(as_array(one, "an output"), as_array(other, "an input")))


def _address(value: Any) -> object:
    return (value.device, value.data_ptr()) if hasattr(value, "data_ptr") else None
