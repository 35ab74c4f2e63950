"""Between a case's memory layout and the order of axes that a library takes."""

import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from normcheck._core.dtypes import Array
from normcheck._core.layouts import parse_layout
from normcheck._ops import all_ops

Keywords = Mapping[str, Any]
Kernel = Callable[..., Any]

LIKE_X = frozenset().union(*(op.like_x for op in all_ops().values()))


def require(condition: object, reason: str) -> None:
    """Decline the case as unsupported unless the condition holds."""
    if not condition:
        raise NotImplementedError(reason)


def call_in_library_order(
    function: Kernel,
    keywords: Keywords,
    transpose: Callable[[Any, list[int]], Any] = np.transpose,
    channels_last: bool = False,
) -> dict[str, Any]:
    """Call `function` with the axes in the library's order, and put its outputs in the case's.

    If the op has `axes`, those come last, and the function gets their sizes as `normalized_shape`.
    Otherwise the order is N, C, spatial, or with `channels_last` N, spatial, C. The function gets
    the keywords that it names, and all of them as `case`.
    """
    layout = parse_layout(keywords["layout"])
    require(not layout.blocks, "the library has no blocked layouts")
    require(keywords["output_layout"] == layout.name, "the library's output is in x's layout")
    x, axes = keywords["x"], keywords.get("axes") or ()
    require(keywords["output_dtype"] == dtype_name(x), "the library's output is in x's dtype")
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

    normalized_shape = tuple(x.shape[axis] for axis in axes)
    arguments = permuted(keywords, order) | {"normalized_shape": normalized_shape}
    arguments["case"] = dict(arguments)
    result = function(**{name: arguments[name] for name in inspect.signature(function).parameters})
    outputs = result if isinstance(result, dict) else {"y": result}
    return permuted(outputs, np.argsort(order).tolist())


def dtype_name(tensor: Any) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def as_rows(x: Array, normalized_shape: tuple[int, ...]) -> Array:
    return x.reshape(-1, math.prod(normalized_shape))


def floor_under_norm(epsilon: float, epsilon_mode: str) -> float:
    """Return the floor that l2_norm's epsilon puts under the norm."""
    require(epsilon_mode != "add" or epsilon == 0, "the library adds no epsilon to the squares")
    return math.sqrt(epsilon) if epsilon_mode == "max_square" else epsilon


def require_same_floor(rows: Array, wanted: float, fixed: float) -> None:
    """Refuse a case whose answer would change with the library's `fixed` floor under the norm."""
    with np.errstate(all="ignore"):
        norms = np.linalg.norm(rows.astype(np.float64), axis=-1)
    same = np.maximum(norms, wanted) == np.maximum(norms, fixed)
    require(
        np.all(same | np.isnan(norms) | ((norms == 0) & (wanted > 0))),
        f"the answer depends on epsilon, which the library fixes at {fixed:g}",
    )
