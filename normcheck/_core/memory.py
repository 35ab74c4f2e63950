"""Where the array of a layout lies in memory, if it is not dense and aligned."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from normcheck._core.boxes import Shape
from normcheck._core.dtypes import Array
from normcheck._core.errors import CaseError
from normcheck._core.layouts import Dimension

ByAxis: TypeAlias = tuple[tuple[str, int], ...]


@dataclass(frozen=True)
class Memory:
    """A spec's `memory` for one tensor. Along an axis with blocks, a position is a whole block."""

    stride: ByAxis = ()  # elements from one position to the next
    gap: ByAxis = ()  # elements that are added to that
    align: ByAxis = ()  # bytes, to a multiple of which it is then raised
    offset: int = 0  # elements between an aligned address and the first one


class Spread(NamedTuple):
    """Where a tensor's elements lie in a flat buffer, counted in elements.

    Each stride covers all that lies within it, so no two elements meet.
    """

    strides: Shape
    offset: int
    size: int  # with the offset, and every gap

    def view(self, memory: Array, shape: Shape) -> Array:
        """Return the tensor as a view of a flat array of `size` elements."""
        strides = [stride * memory.itemsize for stride in self.strides]
        return np.lib.stride_tricks.as_strided(memory[self.offset :], shape, strides)


def spread_out(
    dimensions: Sequence[Dimension], itemsize: int, memory: Memory, row_padding: int
) -> Spread:
    """Work out the strides from the innermost dimension outwards, with the gaps that are asked."""
    letters = [dimension.letter for dimension in dimensions]
    strides, extent = [0] * len(letters), 1
    for at, letter in reversed(list(enumerate(letters))):
        stride = extent
        if letters.index(letter) == at:
            stride = dict(memory.stride).get(letter, extent)
            if stride < extent:
                raise CaseError(
                    "memory",
                    f"the stride of {letter} is {stride:,}, but each step along it holds "
                    f"{extent:,} elements. Give at least that many.",
                )
            stride += dict(memory.gap).get(letter, 0)
            stride += -stride % max(dict(memory.align).get(letter, 0) // itemsize, 1)
        strides[at] = stride
        extent = stride * dimensions[at].size + (row_padding if at == len(letters) - 1 else 0)
    return Spread(tuple(strides), memory.offset, memory.offset + extent)
