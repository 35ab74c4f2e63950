"""Pictures of a tensor's errors: a heat map of where they lie, and a histogram of their sizes.

They are built box by box, and are small enough to keep when the tensor is gone.
"""

import math
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from normcheck._core.boxes import Box, box_shape
from normcheck._core.compare import Comparison
from normcheck._core.dtypes import Array, DType


@dataclass(frozen=True)
class Scale:
    """One side of a heat map."""

    name: str
    size: int  # in elements
    step: int = 1  # elements in a cell
    edge: int = 0  # elements in a block or a group; 0 if the axis has none
    edge_name: str = "block"

    @property
    def cells(self) -> int:
        return -(-self.size // self.step)

    def has_edge_before(self, cell: int) -> bool:
        return cell > 0 and self.step < self.edge and cell * self.step % self.edge == 0

    def span(self, first: int, last: int) -> str:
        """Name the indices in these cells, as in C=3 or C=4..7."""
        start, stop = first * self.step, min((last + 1) * self.step, self.size) - 1
        return f"{self.name}={start}..{stop}" if stop > start else f"{self.name}={start}"


@dataclass(frozen=True)
class HeatMap:
    down: Scale | None  # None for a tensor with one axis
    across: Scale
    others: tuple[str, ...]  # the axes that are not drawn
    ratios: tuple[tuple[float, ...], ...]  # the largest error over allowed error; NaN: not judged


@dataclass(frozen=True)
class Bin:
    label: str
    elements: int
    wrong: int  # of them, beyond their allowed error


@dataclass(frozen=True)
class Histogram:
    unit: str  # "ulps" or "steps"
    bins: tuple[Bin, ...]


@dataclass(frozen=True)
class Picture:
    tensor: str
    heat_map: HeatMap
    histogram: Histogram


MOST_CELLS = (32, 96)  # rows and columns of a heat map, where no terminal limits them
# These are the edges of the histogram's bins, in its unit of error.
_EDGES = ("0", "0.5", "1", "2", "4", "8", "16", "100", "1000", "1e4", "1e6")
_LABELS = ("0", *map(" to ".join, pairwise(_EDGES)), f"over {_EDGES[-1]}", "not finite")
_UPPER_ENDS = (*map(float, _EDGES), sys.float_info.max)  # each belongs to the bin below it


class HeatMapBuilder:
    """Builds a heat map. A cell shows its worst element, so that a single one stays visible."""

    def __init__(
        self, axes: Sequence[Scale], down: int | None, across: int, limits: tuple[int, int]
    ) -> None:
        """`down` and `across` are positions in `axes`; `limits` are the most rows and columns."""
        self.axes, self.down, self.across = axes, down, across
        self.drawn = {across: _pooled(axes[across], limits[1])}
        if down is not None:
            self.drawn[down] = _pooled(axes[down], limits[0])
        shape = [self.drawn[n].cells if n in self.drawn else 1 for n in range(len(axes))]
        self.grid = np.full(shape, np.nan)

    def add(self, box: Box, ratio: Array) -> None:
        """`ratio` is error over allowed error in `box`, and NaN where nothing is judged."""
        others = tuple(axis for axis in range(len(self.axes)) if axis not in self.drawn)
        pooled = np.fmax.reduce(ratio, axis=others, keepdims=True)
        cells = [slice(0, 1)] * len(self.axes)
        for axis, scale in self.drawn.items():
            start, stop = box[axis].start, box[axis].stop
            first, last = start // scale.step, (stop - 1) // scale.step
            starts = np.maximum(np.arange(first, last + 1) * scale.step - start, 0)
            pooled = np.fmax.reduceat(pooled, starts, axis=axis)
            cells[axis] = slice(first, last + 1)
        np.fmax(self.grid[tuple(cells)], pooled, out=self.grid[tuple(cells)])

    def build(self) -> HeatMap:
        across = self.drawn[self.across]
        rows = np.moveaxis(self.grid, self.across, -1).reshape(-1, across.cells)
        return HeatMap(
            None if self.down is None else self.drawn[self.down],
            across,
            tuple(axis.name for n, axis in enumerate(self.axes) if n not in self.drawn),
            tuple(map(tuple, rows.tolist())),
        )


def candidates(axes: Sequence[Scale], limits: tuple[int, int] = MOST_CELLS) -> list[HeatMapBuilder]:
    """Start a map for each axis that may run downwards. C runs across, or else the longest."""
    longest_first = sorted(range(len(axes)), key=lambda n: -axes[n].size)
    varying = [n for n in longest_first if axes[n].size > 1] or longest_first[:1]
    across = next((n for n in varying if axes[n].name == "C"), varying[0])
    builders = [HeatMapBuilder(axes, down, across, limits) for down in varying if down != across]
    return builders or [HeatMapBuilder(axes, None, across, limits)]


def most_telling(builders: Sequence[HeatMapBuilder]) -> HeatMap:
    """Choose the map that confines the wrong elements to its smallest part."""
    return min(builders, key=lambda builder: float((builder.grid > 1).mean())).build()


def _pooled(scale: Scale, limit: int) -> Scale:
    """Choose how many elements a cell holds, such that none straddles the edge of a block."""
    step = math.ceil(scale.size / limit)
    # `edge` is the length of a block or a group, or 0. It must divide `step`, or `step` divide it.
    while scale.edge % step and step % scale.edge:
        step += 1
    return replace(scale, step=step)


class HistogramBuilder:
    """Counts the elements by the size of their errors, box by box."""

    def __init__(self, unit: str) -> None:
        self.unit = unit
        self.elements = np.zeros(len(_LABELS), np.int64)
        self.wrong = np.zeros(len(_LABELS), np.int64)

    def add(self, ulps: Array, ratio: Array) -> None:
        """Elements whose ratio is NaN are not judged, and not counted."""
        bins = np.searchsorted(_UPPER_ENDS, ulps)
        self.elements += np.bincount(bins[~np.isnan(ratio)], minlength=len(_LABELS))
        self.wrong += np.bincount(bins[ratio > 1], minlength=len(_LABELS))

    def build(self) -> Histogram:
        bins = map(Bin, _LABELS, self.elements.tolist(), self.wrong.tolist())
        return Histogram(self.unit, tuple(bin for bin in bins if bin.elements))


def picture_of(
    tensor: str,
    unit: DType,
    heat_maps: Sequence[HeatMapBuilder],
    parts: Iterable[tuple[Box, Comparison]],
) -> Picture:
    """Draw a tensor from the comparisons of its boxes, on the most telling of these maps."""
    histogram = HistogramBuilder("steps" if unit.is_integer else "ulps")
    for box, found in parts:
        ratio = np.where(np.isnan(found.allowed), np.nan, found.ratio)
        histogram.add(found.ulps, ratio)
        for heat_map in heat_maps:
            heat_map.add(box, ratio.reshape(box_shape(box)))
    return Picture(tensor, most_telling(heat_maps), histogram.build())
