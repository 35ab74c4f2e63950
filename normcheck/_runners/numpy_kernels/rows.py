"""Running a formula over a tensor, a cache-sized tile of whole rows at a time.

A row is what one statistic is taken over. A tile is gathered with its rows contiguous, so that
NumPy sums them pairwise whatever the layout.
"""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from normcheck._core.dtypes import Array
from normcheck._runners.numpy_kernels.call import Call, Kernel, kernel, tiles, variance_form
from normcheck._runners.numpy_kernels.memory import Region, StoredArray

Formula = Callable[..., Array | Mapping[str, Array]]


class Rows:
    """How one call's tiles are arranged: the kept axes first, then the reduced ones."""

    def __init__(self, call: Call, reduced: str) -> None:
        self.kept = "".join(letter for letter in call.layout.order if letter not in reduced)
        along_rows = "".join(letter for letter in call.layout.order if letter in reduced)
        self.order = self.kept + along_rows
        self.keywords = call.keywords
        groups = call.keywords.get("groups")
        self.group_width = call.sizes["C"] // groups if groups else 1
        if self.group_width > 1:
            self.kept = "NC"  # a group's channels must lie next to the reduced axes
            self.order = self.kept + self.order[2:]
        self.length = self.group_width * math.prod(
            call.sizes[letter] for letter in self.order[len(self.kept) :]
        )
        self.one_pass = variance_form(call.keywords["options"]) == "one-pass"
        arrays = [*call.keywords.values(), *call.outputs.values()]
        wide = any(isinstance(array, np.ndarray) and array.itemsize == 8 for array in arrays)
        self.real: np.dtype[Any] = np.dtype(np.float64 if wide else np.float32)

    def sum(self, values: Array) -> Array:
        """Each row's sum, shaped to broadcast against the tile."""
        sums: Array = np.ascontiguousarray(values).reshape(-1, self.length).sum(axis=1)
        kept = values.shape[: len(self.kept)]
        return sums.repeat(self.group_width).reshape(kept + (1,) * (values.ndim - len(kept)))

    def max(self, values: Array) -> Array:
        return np.asarray(values.max(tuple(range(len(self.kept), values.ndim)), keepdims=True))

    def mean(self, values: Array) -> Array:
        return self.sum(values) / self.length

    def load(self, tensor: StoredArray, region: Region) -> Array:
        """A region's real values in the tile's order, with size 1 for the axes that it lacks."""
        stored = tensor.read(region)
        axes = tensor.layout.axes + self._lacking(tensor)
        stored = stored.reshape(stored.shape + (1,) * (len(axes) - stored.ndim))
        return tensor.decode(_reorder(stored, axes, self.order), self.real, region, self.order)

    def store(self, tensor: StoredArray, region: Region, values: Array) -> None:
        stored = tensor.encode(values, region, self.order)
        tensor.write(region, _reorder(stored, self.order, tensor.layout.axes))

    def accumulate(self, tensor: StoredArray, region: Region, values: Array) -> None:
        """Add a tile to a parameter's total, summed over the axes that the parameter lacks."""
        axes = tensor.layout.axes
        gathered = np.ascontiguousarray(_reorder(values, self.order, axes + self._lacking(tensor)))
        sums = gathered.reshape(*gathered.shape[: len(axes)], -1).sum(axis=-1)
        tensor.write(region, tensor.read(region) + sums)

    def _lacking(self, tensor: StoredArray) -> str:
        return "".join(letter for letter in self.order if letter not in tensor.layout.axes)


def _reorder(values: Array, old: str, new: str) -> Array:
    return values.transpose([old.index(letter) for letter in new])


def by_rows(
    reduced: str | None = None,
    name: str | None = None,
    parameter_axes: Callable[[Call], str] | None = None,
) -> Callable[[Formula], Kernel]:
    """Make a kernel of a formula whose rows run along `reduced` (by default the op's `axes`).

    The formula takes `rows`, then the inputs and attributes that it names. Its inputs are its own
    to overwrite. Outputs that are shaped as parameters are summed over the other axes for it.
    """

    def register(formula: Formula) -> Kernel:
        names = list(inspect.signature(formula).parameters)[1:]

        def run(call: Call) -> None:
            if parameter_axes:
                call.parameter_axes = parameter_axes(call)
            _run(formula, names, call, reduced)

        return kernel(run, name or formula.__name__)

    return register


def _run(formula: Formula, names: Sequence[str], call: Call, reduced: str | None) -> None:
    rows = Rows(call, call.named_axes if reduced is None else reduced)
    arguments = {name: call.keywords[name] for name in names}
    inputs = {name: call.input(name) for name in names if isinstance(arguments[name], np.ndarray)}
    outputs = {name: call.output(name) for name in call.outputs}
    totals = {
        name: StoredArray(np.zeros(tensor.array.shape, rows.real), tensor.layout, tensor.sizes)
        for name, tensor in outputs.items()
        if name not in call.like_x and name != "scale"
    }
    for region in tiles(call.sizes, rows.kept, rows.group_width):
        arguments |= {name: rows.load(tensor, region) for name, tensor in inputs.items()}
        result = formula(rows, **arguments)
        if not isinstance(result, Mapping):
            activation = call.keywords.get("activation"), call.keywords.get("activation_args")
            result = {"y": activate(result, *activation)}
        for name, tensor in outputs.items():
            if name in totals:
                rows.accumulate(totals[name], region, result[name])
            else:
                rows.store(tensor, region, result[name])
    for name, tensor in outputs.items():
        tensor.zero_padding()
        if name in totals:
            tensor.array[...] = totals[name].array


def activate(x: Array, activation: str | None, arguments: Any) -> Array:
    if activation == "relu":
        np.maximum(x, 0, out=x)
    elif activation == "clamp":
        np.clip(x, arguments[0], arguments[1], out=x)
    elif activation == "leaky_relu":
        np.multiply(x, arguments[0], out=x, where=x < 0)
    elif activation == "silu":
        x *= sigmoid(x)
    elif activation is not None:
        raise ValueError(f"no activation {activation} with arguments {arguments}")
    return x


def sigmoid(x: Array) -> Array:
    small = np.exp(-np.abs(x))  # taking exp of -|x| alone keeps it from overflowing
    return np.asarray(np.where(x < 0, small, 1) / (1 + small))
