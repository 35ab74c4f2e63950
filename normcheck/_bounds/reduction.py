"""Which elements are summed together, and how deep their sum may be."""

import math
from dataclasses import dataclass

import numpy as np

from normcheck._core.case import Case
from normcheck._core.dtypes import Array
from normcheck._core.lazy import lazy

_LANES = 8
_TAIL_ADDITIONS = 16  # a scalar tail, and the merging of unrolled accumulators


@dataclass(frozen=True)
class Reduction:
    """A sum over some axes of x. Its results keep x's rank, so that they broadcast."""

    case: Case
    letters: str
    group_width: int = 0  # if set, C is reduced only within groups of this many channels

    @lazy
    def positions(self) -> tuple[int, ...]:
        return tuple(self.case.layout.axes.index(letter) for letter in self.letters)

    @lazy
    def count(self) -> int:
        sizes = {**self.case.sizes, "C": self.group_width or self.case.sizes["C"]}
        return math.prod(sizes[letter] for letter in self.letters)

    @property
    def vector_depth(self) -> float:
        """The most additions that an addend goes through if contiguous runs are vectorized."""
        layout = self.case.layout
        run = layout.contiguous_run(self.letters, self.case.sizes, self.group_width)
        lanes = min(_LANES, layout.block or _LANES)
        return min(self.count, self.count / run * (run / lanes + _TAIL_ADDITIONS + math.log2(run)))

    def sum(self, values: Array) -> Array:
        return self._reduce(np.add, values)

    def mean(self, values: Array) -> Array:
        return self.sum(values) / self.count

    def max(self, values: Array) -> Array:
        return self._reduce(np.maximum, values)

    def per_group(self, statistic: Array) -> Array:
        """Drop the copies that a statistic has for the channels of one group."""
        return statistic[:, :: self.group_width] if self.group_width else statistic

    def _reduce(self, operation: np.ufunc, values: Array) -> Array:
        positions = self.positions
        if not self.group_width:
            return np.asarray(operation.reduce(values, positions, keepdims=True))
        by_channel = operation.reduce(values, positions[1:], keepdims=True)
        starts = np.arange(0, values.shape[1], self.group_width)
        return np.repeat(operation.reduceat(by_channel, starts, axis=1), self.group_width, axis=1)
