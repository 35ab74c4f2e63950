"""A recipe, and the lazy tensor that it makes."""

import math
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from normcheck._core.boxes import BOX_ELEMENTS, Box, Shape, box_shape, split, whole, within
from normcheck._core.dtypes import Array, DType
from normcheck._spec.fills.sources import NOTHING, Extent, Placement, Source

# For each axis letter, numbers that repeat along that axis.
AxisPattern: TypeAlias = tuple[tuple[str, tuple[float, ...]], ...]


@dataclass(frozen=True)
class Overwrite:
    at: tuple[tuple[str, int], ...]  # axes left out are whole; negative counts from the end
    value: float


@dataclass(frozen=True)
class Recipe:
    """A source, and the changes that are made to its values, in this order."""

    source: Source
    scale: AxisPattern = ()
    shift: AxisPattern = ()
    clip: tuple[float, ...] = ()  # low and high, or nothing
    overwrites: tuple[Overwrite, ...] = ()

    def read(self, tensor: Placement, box: Box) -> Array:
        values = self.source.read(tensor, box)
        axes = tensor.written.axes
        self._adjust(values, axes, box)
        for overwrite in self.overwrites:
            index = [slice(None)] * len(box)
            for letter, position in overwrite.at:
                axis = axes.index(letter)
                local = position % tensor.shape[axis] - box[axis].start
                index[axis] = slice(local, local + 1) if local >= 0 else slice(0)
            values[tuple(index)] = overwrite.value
        return values

    def extent(self, axes: str, shape: Shape) -> Extent:
        extent = self.source.extent
        if self.scale or self.shift or self.clip:
            extent = self._adjusted_extent(extent, axes, shape)
        if self.overwrites:
            extent |= Extent.of(np.array([overwrite.value for overwrite in self.overwrites]))
        return extent

    def _adjusted_extent(self, source: Extent, axes: str, shape: Shape) -> Extent:
        """Each change is monotonic, so the source's ends, over one period, give the new ends."""
        period = tuple(
            min(size, math.lcm(*(len(p) for a, p in self.scale + self.shift if a == letter)))
            for letter, size in zip(axes, shape, strict=True)
        )
        ends = (source.low, source.high) if source.low <= source.high else ()
        extent = NOTHING
        for end in ends + source.non_finite:
            for box in split(period):
                values = np.full(box_shape(box), end, np.float64)
                self._adjust(values, axes, box)
                if end in ends and np.isinf(values).any():
                    return Extent(-math.inf, math.inf)
                extent |= Extent.of(values)
        return Extent(extent.low, extent.high, source.whole_numbers, extent.non_finite)

    def _adjust(self, values: Array, axes: str, box: Box) -> None:
        for pattern, combine in ((self.scale, np.multiply), (self.shift, np.add)):
            for letter, numbers in pattern:
                axis = axes.index(letter)
                along = np.array(numbers)[np.arange(box[axis].start, box[axis].stop) % len(numbers)]
                with np.errstate(over="ignore", invalid="ignore"):
                    combine(values, along.reshape(-1, *[1] * (len(box) - axis - 1)), out=values)
        if self.clip:
            # np.clip's choice between 0 and -0 differs from one processor to another.
            low, high = self.clip
            values[values < low] = low
            values[values > high] = high


@dataclass(frozen=True)
class Fill:
    """A tensor in logical order whose boxes are computed when they are read. Thread-safe."""

    recipe: Recipe
    placement: Placement
    format: DType

    @property
    def shape(self) -> Shape:
        return self.placement.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.format.numpy

    def __getitem__(self, box: Box, /) -> Array:
        sizes = box_shape(box)
        if 0 < math.prod(sizes) <= BOX_ELEMENTS:
            return self.format.round(self.recipe.read(self.placement, box))
        values = np.empty(sizes, self.dtype)
        for part in split(sizes) if values.size else ():
            values[part] = self[within(box, part)]
        return values

    def array(self) -> Array:
        return self[whole(self.shape)]
