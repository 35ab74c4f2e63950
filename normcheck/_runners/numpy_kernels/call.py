"""One call of a built-in kernel: its keywords, as tensors."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from normcheck._core.dtypes import Array
from normcheck._core.errors import NormcheckError, suggest
from normcheck._core.layouts import Layout, parse_layout
from normcheck._ops import get_op
from normcheck._runners.needs import PROMISES
from normcheck._runners.numpy_kernels.memory import Region, StoredArray

Kernel = Callable[..., None]

KERNELS: dict[str, Kernel] = {}
VARIANCE_FORMS = ("two-pass", "one-pass")
TILE_ELEMENTS = 1 << 17  # a few float32 temporaries of this size stay in the cache


def variance_form(options: Mapping[str, str]) -> str:
    if unknown := options.keys() - {"variance"}:
        name = min(unknown)
        raise NormcheckError(
            f"the numpy kernels have no option '{name}'. {suggest(name, ['variance'])}"
        )
    form = options.get("variance", VARIANCE_FORMS[0])
    if form not in VARIANCE_FORMS:
        raise NormcheckError(f"unknown variance '{form}'. Choose from: two-pass, one-pass.")
    return form


class Call:
    """The keywords and the outputs that a built-in kernel was given."""

    def __init__(self, op: str, out: Array | dict[str, Array], keywords: Mapping[str, Any]) -> None:
        self.like_x = get_op(op).like_x
        self.keywords = keywords
        self.outputs = out if isinstance(out, dict) else {get_op(op).outputs[0].name: out}
        self.sizes: dict[str, int] = keywords["shape"]
        self.layout = parse_layout(keywords["layout"])
        self.parameter_axes = keywords["param_axes"] or self.named_axes or "C"

    @property
    def named_axes(self) -> str:
        """The letters of the op's `axes`, in logical order; none if it has no such attribute."""
        positions = self.keywords.get("axes")
        if positions is None:
            return "".join(self.keywords.get("axis_names") or "")
        letters = {self.layout.order[position] for position in positions}
        return "".join(letter for letter in self.layout.axes if letter in letters)

    @property
    def scales_in_a_row(self) -> int:
        return math.ceil(self.sizes["C"] / (self.keywords["block"] or self.sizes["C"]))

    def input(self, name: str) -> StoredArray:
        layout = self._layout_of(name, self.layout)
        return StoredArray(self.keywords[name], layout, self.sizes, self._quantization(name))

    def output(self, name: str, sizes: Mapping[str, int] | None = None) -> StoredArray:
        layout = self._layout_of(name, parse_layout(self.keywords["output_layout"]))
        sizes = sizes or self.sizes
        if name == "scale":  # with an axis of size 1 for each that one scale spans
            shape = [1 if a in self.named_axes else self.sizes[a] for a in self.layout.order]
            shape[self.layout.order.index("C")] *= self.scales_in_a_row
            scales = self.outputs[name].reshape(shape)
            return StoredArray(scales, self.layout.restricted_to(self.layout.axes), sizes)
        return StoredArray(self.outputs[name], layout, sizes, self._quantization(name))

    def _layout_of(self, name: str, if_like_x: Layout) -> Layout:
        if name in self.like_x:
            return if_like_x
        axes = self.parameter_axes
        return Layout(axes, "".join(letter for letter in self.layout.order if letter in axes))

    def _quantization(self, name: str) -> Mapping[str, Any] | None:
        given = (self.keywords["quantization"] or {}).get(name)
        return given and {**given, "axis": self.keywords["scale_axes"].get(name)}


def kernel(function: Callable[[Call], None], name: str | None = None) -> Kernel:
    """Register a function of a `Call` as a Python kernel that supports every case."""

    def run(
        out: Array | dict[str, Array],
        *,
        scale_axes: Mapping[str, str],
        output_layout: str,
        output_dtype: str,
        beta: Any = None,
        gamma_offset: float = 0.0,
        param_axes: str | None = None,
        dtypes: object = None,  # the arrays tell these three
        strides: object = None,
        row_padding: object = None,
        **keywords: Any,
    ) -> None:
        keywords |= {"beta": beta, "gamma_offset": gamma_offset}
        keywords |= {"output_layout": output_layout, "output_dtype": output_dtype}
        keywords |= {"scale_axes": scale_axes, "param_axes": param_axes}
        with np.errstate(all="ignore"):
            function(Call(run.__name__, out, keywords))

    run.__name__ = run.__qualname__ = name or function.__name__
    vars(run)["promises"] = PROMISES
    KERNELS[run.__name__] = run
    return run


def tiles(sizes: Mapping[str, int], kept: str, channel_step: int = 1) -> Iterator[Region]:
    """Regions of about TILE_ELEMENTS that cut only `kept` axes, the first of them first."""
    elements = math.prod(sizes.values())
    cuts = []
    for letter in kept:
        size, unit = sizes[letter], channel_step if letter == "C" else 1
        elements //= size
        step = min(size, unit * max(1, TILE_ELEMENTS // (elements * unit)))
        elements *= step
        cuts.append([slice(start, min(start + step, size)) for start in range(0, size, step)])
    for slices in itertools.product(*cuts):
        yield dict(zip(kept, slices, strict=True))
