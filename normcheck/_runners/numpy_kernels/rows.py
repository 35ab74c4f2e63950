"""Running a NumPy function over a tensor, a cache-sized tile of whole rows at a time.

A row is what one statistic is taken over. A tile is gathered with its rows contiguous, so that
NumPy sums them pairwise whatever the layout.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from normcheck._core.dtypes import Array
from normcheck._runners.numpy_kernels.memory import LIKE_X, Call, Kernel, Region, kernel, tiles


class Rows:
    """The present tile of a call. Its axes are the kept ones, and then the reduced ones."""

    def __init__(self, call: Call, reduced: str) -> None:
        self.call = call
        self.region: Region = {}
        groups = call.keywords.get("groups")
        self.group_width = call.sizes["C"] // groups if groups else 1
        kept = "".join(letter for letter in call.layout.order if letter not in reduced)
        self.kept = "NC" if self.group_width > 1 else kept  # a group's channels belong to its row
        along = "".join(letter for letter in call.layout.order if letter in reduced)
        self.order = self.kept + along
        self.length = self.group_width * math.prod(call.sizes[letter] for letter in along)
        inputs = {name: a for name, a in call.keywords.items() if isinstance(a, np.ndarray)}
        is_wide = any(array.itemsize == 8 for array in (*inputs.values(), *call.outputs.values()))
        self.real: type[np.floating] = np.float64 if is_wide else np.float32

    def __getitem__(self, name: str) -> Any:
        """An attribute, or a new copy of an input's real values; None if the call has no such."""
        value = self.call.keywords.get(name)
        if isinstance(value, np.ndarray):
            return self.call.tensor(name, self.order).load(self.region, self.real)
        return value

    def sum(self, values: Array) -> Array:
        """Each row's sum, shaped to broadcast against the tile."""
        sums: Array = np.ascontiguousarray(values).reshape(-1, self.length).sum(axis=1)
        kept = values.shape[: len(self.kept)]
        return sums.repeat(self.group_width).reshape(kept + (1,) * (values.ndim - len(kept)))

    def max(self, values: Array) -> Array:
        return np.asarray(values.max(tuple(range(len(self.kept), values.ndim)), keepdims=True))

    def mean(self, values: Array) -> Array:
        return self.sum(values) / self.length


def by_rows(compute: Callable[[Rows], Mapping[str, Array]], reduced: str | None = None) -> Kernel:
    """Make a kernel of a function whose rows run along `reduced`, or else along the op's `axes`.

    The function may give more outputs than a case has. Those that are shaped as parameters are
    summed over the other axes for it, and rounded only at the end.
    """

    def run(call: Call) -> None:
        rows = Rows(call, call.axes if reduced is None else reduced)
        outputs = {name: call.tensor(name, rows.order) for name in call.outputs}
        totals = {
            name: np.zeros(tensor.array.shape, rows.real)
            for name, tensor in outputs.items()
            if name not in (*LIKE_X, "scale")
        }
        for region in tiles(call.sizes, rows.kept, rows.group_width):
            rows.region = region
            results = compute(rows)
            for name, tensor in outputs.items():
                if name in totals:
                    tensor.add_to(totals[name], region, results[name])
                else:
                    tensor.store(region, results[name])
        for name, tensor in outputs.items():
            tensor.zero_padding()
            if name in totals:
                tensor[{}] = totals[name]

    return kernel(run)
