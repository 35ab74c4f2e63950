"""Memory layouts. Everything else works on logical axes: N, C, then the spatial ones."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache

import numpy as np

from normcheck._core.boxes import Box, Shape, Sliceable, box_shape, split, whole
from normcheck._core.dtypes import Array
from normcheck._core.errors import NormcheckError, squash, suggest

AXES_BY_RANK = {1: "C", 2: "NC", 3: "NCW", 4: "NCHW", 5: "NCDHW"}
COMMON_LAYOUTS = ("NC", "NCW", "NWC", "NCHW", "NHWC", "NCDHW", "NDHWC", "NC4HW4", "NC4HW4-compact")

_BLOCKED = (
    re.compile(r"NC(?P<block>[1-9]\d{0,3})(?P<spatial>DHW|HW|W|)(?P=block)(?P<compact>COMPACT)?"),
    re.compile(r"NC(?P<spatial>DHW|HW|W|)(?P<block>[1-9]\d{0,3})C(?P<compact>COMPACT)?"),
)


@dataclass(frozen=True)
class Layout:
    axes: str  # in logical order
    order: str  # in memory order; equal to `axes` if blocked
    block: int = 0  # channels in a block; 0 for a plain layout
    compact: bool = False

    def __str__(self) -> str:
        return self.name

    @cached_property
    def name(self) -> str:
        if not self.block:
            return self.order
        return f"NC{self.block}{self.axes[2:]}{self.block}" + ("-compact" if self.compact else "")

    @property
    def is_default(self) -> bool:
        return not self.block and self.order == self.axes

    def restricted_to(self, axes: str) -> "Layout":
        """The layout of a tensor that has only some of these axes. Groups (G) stand for C."""
        return _restricted(axes, self.order)

    def physical_shape(self, shape: Shape) -> Shape:
        if not self.block:
            return tuple(shape[axis] for axis in self.to_memory)
        if self.compact:
            return (shape[0], math.prod(shape[1:]))
        return (shape[0], -(-shape[1] // self.block), *shape[2:], self.block)

    def offset(self, index: Shape, shape: Shape) -> int:
        """The position in memory, in elements, of the element at a logical index."""
        if not self.block:
            return int(np.ravel_multi_index(self.physical_shape(index), self.physical_shape(shape)))
        number, lane = divmod(index[1], self.block)
        if not self.compact:
            physical = (index[0], number, *index[2:], lane)
            return int(np.ravel_multi_index(physical, self.physical_shape(shape)))
        first = number * self.block
        width = min(self.block, shape[1] - first)
        start = (index[0] * shape[1] + first) * math.prod(shape[2:])
        return start + int(np.ravel_multi_index((*index[2:], lane), (*shape[2:], width)))

    def pack(self, logical: Sliceable, padding: float = 0, out: Array | None = None) -> Array:
        """The array that a kernel sees: a new one, or `out`. `logical` is read box by box."""
        shape = logical.shape
        for box in split(shape, limit=1 << 20):
            values = logical[box]
            if out is None:
                out = np.empty(self.physical_shape(shape), values.dtype)
            if not self.block:
                out[self._memory_box(box)] = values.transpose(self.to_memory)
                continue
            for channels, stored in self._channel_blocks(out, shape, box):
                stored[...] = values[:, channels].reshape(stored.shape)
        assert out is not None
        self.padding(out, shape)[...] = padding
        return out

    def unpack(self, physical: Sliceable, shape: Shape, box: Box | None = None) -> Array:
        """A box of the logical tensor (all of it by default). May be a view of `physical`."""
        box = box or whole(shape)
        if not self.block:
            values: Array = physical[self._memory_box(box)]
            return values.transpose(self._to_logical)
        parts = list(self._channel_blocks(physical, shape, box))
        values = np.empty(box_shape(box), parts[0][1].dtype)
        for channels, stored in parts:
            values[:, channels].reshape(stored.shape)[...] = stored
        return values

    def padding(self, physical: Array, shape: Shape) -> Array:
        """A view of the elements that belong to no channel; empty if there are none."""
        if not self.block or self.compact or shape[1] % self.block == 0:
            return physical[:0]
        return physical[:, -1, ..., shape[1] % self.block :]

    def contiguous_run(self, reduced: str, sizes: dict[str, int], group_width: int = 0) -> int:
        """How many elements of one reduction, or of one group of channels, lie side by side."""
        width = group_width or sizes["C"]
        if self.block and "C" not in reduced:
            return 1
        if self.block and width % self.block:
            return math.gcd(width, self.block)
        run = 1
        for letter in reversed(self.order):
            extent = (width if letter == "C" else sizes[letter]) if letter in reduced else 1
            run *= extent
            if extent < sizes[letter]:
                break
        return max(run, self.block)

    @cached_property
    def to_memory(self) -> Shape:
        return tuple(self.axes.index(letter) for letter in self.order)

    @cached_property
    def _to_logical(self) -> Shape:
        return tuple(self.order.index(letter) for letter in self.axes)

    def _memory_box(self, box: Box) -> Box:
        return tuple(box[axis] for axis in self.to_memory)

    def _channel_blocks(
        self, physical: Sliceable, shape: Shape, box: Box
    ) -> Iterator[tuple[slice, Array]]:
        """Runs of like blocks that meet `box`: their channels within it, and a view of them.

        The view's axes are N, blocks, lanes and the spatial ones.
        """
        batch, channels, *spatial = box
        plane, start = math.prod(shape[2:]), channels.start
        while start < channels.stop:
            number, lane = divmod(start, self.block)
            count = 1 if lane else max(1, (channels.stop - start) // self.block)
            lanes = slice(lane, min(self.block, lane + channels.stop - start))
            if self.compact:
                first = number * self.block
                width = min(self.block, shape[1] - first)
                flat = physical[batch, slice(first * plane, (first + count * width) * plane)]
                stored = flat.reshape(-1, count, *shape[2:], width)[:, :, *spatial, lanes]
            else:
                stored = physical[batch, slice(number, number + count), *spatial, lanes]
            stop = start + count * (lanes.stop - lane)
            lanes_first = (0, 1, len(shape), *range(2, len(shape)))
            within_box = slice(start - channels.start, stop - channels.start)
            yield within_box, stored.transpose(lanes_first)
            start = stop


@cache
def _restricted(axes: str, order: str) -> Layout:
    return Layout(axes, "".join(sorted(axes, key=order.replace("C", "CG").find)))


def default_layout(rank: int) -> Layout:
    if rank not in AXES_BY_RANK:
        raise NormcheckError(f"a tensor has 1 to 5 axes, not {rank}.")
    return Layout(AXES_BY_RANK[rank], AXES_BY_RANK[rank])


@lru_cache(maxsize=256)
def parse_layout(text: str, rank: int | None = None) -> Layout:
    """Read any spelling of a layout, for a tensor of `rank` logical axes if that is known."""
    spelling = squash(text).upper()
    if spelling in ("CHANNELSFIRST", "CHANNELSLAST", "CHANNELSLAST3D"):
        layout = default_layout(rank or (5 if spelling.endswith("3D") else 4))
        if spelling == "CHANNELSFIRST":
            return layout
        return Layout(layout.axes, layout.axes.replace("C", "") + "C")
    layout = _from_letters(spelling.replace("B", "N").replace("L", "W"), text)
    if rank is not None and len(layout.axes) != rank:
        raise NormcheckError(
            f"layout {layout} has {len(layout.axes)} axes, but the shape has {rank}. "
            f"Give one size for each of {', '.join(layout.order)}, "
            f"or use a layout such as {default_layout(rank)}."
        )
    return layout


def _from_letters(letters: str, text: str) -> Layout:
    for pattern in _BLOCKED:
        if match := pattern.fullmatch(letters):
            axes = "NC" + match["spatial"]
            return Layout(axes, axes, int(match["block"]), bool(match["compact"]))
    axes = AXES_BY_RANK.get(len(letters), "?")
    if sorted(letters) != sorted(axes):
        raise NormcheckError(
            f"unknown layout '{text}': a layout is an order of the letters of "
            f"{', '.join(AXES_BY_RANK.values())}, or a blocked one. {suggest(text, COMMON_LAYOUTS)}"
        )
    return Layout(axes, letters)
