"""Two tensors that are to be compared, the tasks that yield them, and the order of reading them."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TypeAlias

import numpy as np

from normcheck._arrays.nodes import FileTensor
from normcheck._core.boxes import Box, Shape, Sliceable, box_shape, split
from normcheck._core.dtypes import Array
from normcheck._diff.results import Change, Side, TensorDiff

_side = lru_cache(Side)  # thousands of entries then share a few, and pass between processes sooner


def side_of(tensor: FileTensor) -> Side:
    """Describe a tensor for the report."""
    shape = None if tensor.is_null else tensor.values.shape
    return _side(tensor.element.name, shape, tensor.layout.name if tensor.layout else "")


@dataclass
class Pair:
    name: str
    a: FileTensor
    b: FileTensor
    allowed: tuple[Sliceable, ...] = ()  # what the files hold, if no flag says otherwise
    conclusive: bool = True  # whether those allowed errors mean anything
    paired_with: str = ""

    def allowed_in(self, box: Box) -> Array | None:
        """Add up the allowed errors that the files hold for a box. None if they hold none."""
        if len(self.allowed) < 2:
            return np.asarray(self.allowed[0][box], np.float64) if self.allowed else None
        with np.errstate(over="ignore"):
            return np.asarray(np.add(*(each[box] for each in self.allowed), dtype=np.float64))

    @property
    def axes(self) -> str:
        """The letters of the logical axes, if either side knows them."""
        layout = self.b.layout or self.a.layout
        return layout.axes if layout else self.b.axes or self.a.axes


@dataclass(frozen=True)
class Unwritten:
    """A dataset with holes that is about to be read."""

    path: Path
    name: str
    declared: int  # bytes
    written: int
    passes_for_zeros: bool  # nobody chose a value for them, and the other side has no such holes


# What a task yields. Where there is nothing to measure, it yields the finished entry.
Step: TypeAlias = Pair | TensorDiff | Unwritten | Change


@dataclass
class DiffTask:
    """One object or one case. Nothing of it is read until `steps` is called."""

    name: str
    steps: Callable[[], Iterator[Step]]
    case: str = ""  # its id, in a golden or result file
    op: str = ""


def only_in(side: str, name: str) -> TensorDiff:
    return TensorDiff(name, "missing", f"only in {side}")


BOX_BYTES = 2 << 20
# Boxes grow up to this so that no chunk is read twice. One chunk is never too large.
LARGEST_BOX_BYTES = 4 << 20
_SHORTEST_RUN = 512  # elements that lie side by side, for a read to be worth its call


class Traversal:
    """The boxes in which two tensors are read: small, along the chunks of both, in B's order."""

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
        """Return the logical index of an element of `flat`."""
        within = np.unravel_index(position, self._in_order(box_shape(box)))
        by_axis = dict(zip(self._order, within, strict=True))
        return tuple(part.start + int(by_axis[axis]) for axis, part in enumerate(box))

    def _in_order(self, sizes: Shape) -> Shape:
        return tuple(sizes[axis] for axis in self._order)


def _common_grain(a: FileTensor, b: FileTensor, most: int) -> Shape:
    """Find the smallest box of whole chunks of both tensors, or a compromise within `most`."""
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
    """Return the least box that is worth reading. `crosswise` says that the orders differ."""
    shape = tensor.values.shape
    grain = list(map(min, shape, tensor.grain or [1] * len(shape)))
    if crosswise and math.prod(grain) == 1:
        for axis in reversed(tensor.order):
            grain[axis] = min(shape[axis], -(-_SHORTEST_RUN // math.prod(grain)))
    return tuple(grain)
