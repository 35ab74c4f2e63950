"""Rectangular pieces of a tensor, so that no step needs a whole one in memory."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

Shape: TypeAlias = tuple[int, ...]
Box: TypeAlias = tuple[slice, ...]  # one slice for each axis, with a start and a stop

# Small enough that a handful of float64 temporaries stay in the processor's cache.
BOX_ELEMENTS = 1 << 16


class Sliceable(Protocol):
    """An array, or a dataset that is read on demand. Indexing with a box gives an array."""

    @property
    def shape(self) -> Shape: ...

    def __getitem__(self, box: Box, /) -> Any: ...


@dataclass(frozen=True)
class LazyTensor:
    """A tensor that is never held whole: `read` gives each box when it is asked for."""

    shape: Shape
    read: Callable[[Box], Any]

    def __getitem__(self, box: Box, /) -> Any:
        return self.read(box)


def whole(shape: Shape) -> Box:
    return tuple(slice(0, size) for size in shape)


def box_shape(box: Box) -> Shape:
    return tuple(part.stop - part.start for part in box)


def starts_of(axes: str, box: Box) -> dict[str, int]:
    return {letter: part.start for letter, part in zip(axes, box, strict=True)}


def to_absolute(outer: Box, inner: Box) -> Box:
    """Convert a box that counts from the start of `outer` to a box of the whole tensor."""
    return tuple(
        slice(base.start + part.start, base.start + part.stop)
        for base, part in zip(outer, inner, strict=True)
    )


def overlap_in(outer: Box, other: Box) -> Box:
    """Return what two boxes share, counted from the start of `outer`. It may be empty."""
    return tuple(
        slice(*(min(max(at, base.start), base.stop) - base.start for at in (part.start, part.stop)))
        for base, part in zip(outer, other, strict=True)
    )


def holds(box: Box, index: Sequence[int]) -> bool:
    return all(part.start <= at < part.stop for part, at in zip(box, index, strict=True))


def row_major_positions(shape: Shape, box: Box) -> NDArray[np.int64]:
    """Return the position of each of a box's elements in the whole, flattened tensor."""
    positions = np.zeros((), np.int64)
    for part, size in zip(box, shape, strict=True):
        positions = positions[..., None] * size + np.arange(part.start, part.stop)
    return positions


def start_of_run(shape: Shape, box: Box) -> int | None:
    """Return the flat position of a box's first element, if the others follow without a gap."""
    first = last = 0
    for size, part in zip(shape, box, strict=True):
        first, last = first * size + part.start, last * size + part.stop - 1
    return first if last - first + 1 == math.prod(box_shape(box)) else None


def split(
    shape: Shape, granules: Sequence[int] | None = None, limit: int = BOX_ELEMENTS
) -> Iterator[Box]:
    """Cover `shape` with boxes of at most `limit` elements, cutting outer axes first.

    An axis is cut only at multiples of its granule, which may leave a box above the limit.
    Without granules the boxes follow one another in row-major order.
    """
    if 0 < math.prod(shape) <= limit:
        return iter([whole(shape)])
    steps = list(shape)
    for axis, granule in enumerate(granules or [1] * len(shape)):
        elements = math.prod(steps)
        if elements <= limit:
            break
        fitting = limit // (elements // shape[axis])
        steps[axis] = max(granule, fitting - fitting % granule)
    cuts = (
        [slice(start, min(start + step, size)) for start in range(0, size, max(step, 1))]
        for size, step in zip(shape, steps, strict=True)
    )
    return itertools.product(*cuts)
