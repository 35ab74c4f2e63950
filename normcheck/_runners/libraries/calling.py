"""What the kernels of all libraries share: the import, the options, and the order of the axes."""

import importlib
import math
import os
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

from normcheck._core.dtypes import Array
from normcheck._core.errors import NormcheckError, squash
from normcheck._core.layouts import parse_layout
from normcheck._ops import all_ops

Keywords = Mapping[str, Any]
Kernel = Callable[..., Any]
Arguments = SimpleNamespace  # a kernel's keywords, with the tensors as the library takes them
Function = Callable[[Arguments], Any]  # gives y, or a dict of the outputs

LIKE_X = frozenset().union(*(op.like_x for op in all_ops().values()))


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


def require(condition: object, reason: str) -> None:
    """Decline the case as unsupported unless the condition holds."""
    if not condition:
        raise NotImplementedError(reason)


def call_in_library_order(
    function: Function,
    keywords: Keywords,
    transpose: Callable[[Any, list[int]], Any] = np.transpose,
    channels_last: bool = False,
) -> dict[str, Any]:
    """Call `function` with the axes in the library's order, and put its outputs in the case's.

    If the op has `axes`, those come last, and the function gets their sizes as `normalized_shape`.
    Otherwise the order is N, C, spatial, or with `channels_last` N, spatial, C.
    """
    layout = parse_layout(keywords["layout"])
    require(not layout.blocks, "the library has no blocked layouts")
    require(keywords["output_layout"] == layout.name, "the library's output is in x's layout")
    x, axes = keywords["x"], keywords.get("axes") or ()
    require(keywords["output_dtype"] == dtype_name(x), "the library's output is in x's dtype")
    is_offset = keywords.get("gamma_offset") and keywords["gamma"] is not None
    require(not is_offset, "the library has no gamma_offset")
    if axes:
        order = [axis for axis in range(x.ndim) if axis not in axes] + list(axes)
    else:
        letters = layout.axes.replace("C", "") + "C" if channels_last else layout.axes
        order = [layout.order.index(letter) for letter in letters]

    def permuted(tensors: Keywords, order: list[int]) -> dict[str, Any]:
        return {
            name: transpose(value, order) if name in LIKE_X else value
            for name, value in tensors.items()
        }

    sizes = tuple(x.shape[axis] for axis in axes)
    result = function(Arguments(**permuted(keywords, order), normalized_shape=sizes))
    outputs = result if isinstance(result, dict) else {"y": result}
    return permuted(outputs, np.argsort(order).tolist())


def dtype_name(tensor: Any) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def as_rows(x: Array, case: Arguments) -> Array:
    return x.reshape(-1, math.prod(case.normalized_shape))


def floor_under_norm(case: Arguments) -> float:
    """Return the floor that l2_norm's epsilon puts under the norm."""
    epsilon, mode = float(case.epsilon), case.epsilon_mode
    require(mode != "add" or epsilon == 0, "the library adds no epsilon to the squares")
    return math.sqrt(epsilon) if mode == "max_square" else epsilon


def require_same_floor(rows: Array, wanted: float, fixed: float) -> None:
    """Refuse a case whose answer would change with the library's `fixed` floor under the norm."""
    with np.errstate(all="ignore"):
        norms = np.linalg.norm(rows.astype(np.float64), axis=-1)
    same = np.maximum(norms, wanted) == np.maximum(norms, fixed)
    require(
        np.all(same | np.isnan(norms) | ((norms == 0) & (wanted > 0))),
        f"the answer depends on epsilon, which the library fixes at {fixed:g}",
    )
