"""The boxes in which two tensors are read: small, and along the chunks of both."""

import math
from collections.abc import Iterator

import numpy as np

from normcheck._arrays.nodes import FileTensor
from normcheck._core.boxes import Box, Shape, box_shape, split
from normcheck._core.dtypes import Array

BOX_BYTES = 2 << 20
# Boxes grow up to this so that no chunk is read twice. One chunk is never too large.
LARGEST_BOX_BYTES = 4 << 20
_SHORTEST_RUN = 512  # elements that lie side by side, for a read to be worth its call


class Traversal:
    """Goes through the logical tensor in the order in which B is stored."""

    def __init__(self, a: FileTensor, b: FileTensor) -> None:
        self.shape, self._order = b.values.shape, b.order
        self._element_bytes = max(a.element_bytes, b.element_bytes, 4)
        granules = _common_grain(a, b, LARGEST_BOX_BYTES // self._element_bytes)
        self._granules = self._in_order(granules)
        self._limit = max(1, BOX_BYTES // self._element_bytes)
        self.box_bytes = max(self._limit, math.prod(granules)) * self._element_bytes

    def boxes(self) -> Iterator[Box]:
        places = [self._order.index(axis) for axis in range(len(self.shape))]
        for box in split(self._in_order(self.shape), self._granules, self._limit):
            yield tuple(box[place] for place in places)

    def flat(self, values: Array) -> Array:
        return np.asarray(values).transpose(self._order).ravel()

    def index(self, box: Box, position: int) -> Shape:
        """The logical index of an element of `flat`."""
        within = np.unravel_index(position, self._in_order(box_shape(box)))
        by_axis = dict(zip(self._order, within, strict=True))
        return tuple(part.start + int(by_axis[axis]) for axis, part in enumerate(box))

    def _in_order(self, sizes: Shape) -> Shape:
        return tuple(sizes[axis] for axis in self._order)


def _common_grain(a: FileTensor, b: FileTensor, most: int) -> Shape:
    shape = b.values.shape
    grains = [_grain(a, a.order != b.order), _grain(b, a.order != b.order)]
    aligned = tuple(min(size, math.lcm(x, y)) for size, x, y in zip(shape, *grains, strict=True))
    most = max(most, *map(math.prod, grains))
    if math.prod(aligned) <= most:
        return aligned
    # Rows against columns, say: some chunks must be read again, and both sides share that cost.
    least, sizes = list(map(min, *grains)), list(map(max, *grains))
    while math.prod(sizes) > most:
        axis = max(range(len(sizes)), key=lambda n: sizes[n] / least[n])
        sizes[axis] = max(least[axis], sizes[axis] // 2)
    return tuple(sizes)


def _grain(tensor: FileTensor, crosswise: bool) -> Shape:
    shape = tensor.values.shape
    grain = list(map(min, shape, tensor.grain or [1] * len(shape)))
    if crosswise and math.prod(grain) == 1:
        for axis in reversed(tensor.order):
            grain[axis] = min(shape[axis], -(-_SHORTEST_RUN // math.prod(grain)))
    return tuple(grain)
