"""Where a tensor's elements lie, and what its stored values mean."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from normcheck._core.dtypes import Array, parse_dtype
from normcheck._core.layouts import Layout

Region = Mapping[str, slice]  # by axis letter; an axis left out is whole
Strip = tuple[range, Array]  # some channels, and a view of them in logical order

ALL = slice(None)


class StoredArray:
    """A physical array, read and written in place by logical regions."""

    def __init__(
        self,
        array: Array,
        layout: Layout,
        sizes: Mapping[str, int],
        quantization: Mapping[str, Any] | None = None,
    ) -> None:
        self.array = array
        self.layout = layout
        self.sizes = sizes
        self.scale = quantization["scale"] if quantization else 1.0
        self.zero_point = quantization["zero_point"] if quantization else 0

    def read(self, region: Region) -> Array:
        """The stored values, in logical order. May be a view of the array."""
        if not self.layout.block:
            return self._plain_view(region)
        shape = [
            len(range(self.sizes[letter])[region.get(letter, ALL)]) for letter in self.layout.axes
        ]
        values = np.empty(shape, self.array.dtype)
        for channels, view in self._blocked_views(region):
            values[:, channels] = view
        return values

    def write(self, region: Region, values: Array) -> None:
        if not self.layout.block:
            self._plain_view(region)[...] = values
            return
        for channels, view in self._blocked_views(region):
            view[...] = values[:, channels]

    def zero_padding(self) -> None:
        if self.layout.block and not self.layout.compact:
            used = self.sizes["C"] % self.layout.block or self.layout.block
            self.array[:, -1, ..., used:] = 0

    def decode(self, stored: Array, real: np.dtype[Any]) -> Array:
        """The real values that stored ones stand for, as a new contiguous array."""
        values = stored.astype(real, order="C")
        if stored.itemsize == 1:
            values -= self.zero_point
            values *= self.scale
        return values

    def encode(self, values: Array) -> Array:
        """Real values as they are stored: 8-bit codes are scaled, rounded and saturated."""
        if self.array.itemsize > 1:
            return values.astype(self.array.dtype, copy=False)
        dtype = parse_dtype(self.array.dtype.name)
        codes = values / self.scale
        if dtype.is_integer:
            codes = np.rint(np.nan_to_num(codes)) + self.zero_point
        return np.asarray(np.clip(codes, dtype.lowest, dtype.highest), self.array.dtype)

    def _plain_view(self, region: Region) -> Array:
        order = self.layout.order
        view = self.array[tuple(region.get(letter, ALL) for letter in order)]
        return view.transpose([order.index(letter) for letter in self.layout.axes])

    def _blocked_views(self, region: Region) -> Iterator[tuple[slice, Array]]:
        """The parts of a region: each one's channels within the region, and its view."""
        first, end, _ = region.get("C", ALL).indices(self.sizes["C"])
        batch, _, *spatial = (region.get(letter, ALL) for letter in self.layout.axes)
        for channels, view in self._strips():
            low, high = (len(range(channels.start, edge, channels.step)) for edge in (first, end))
            if inside := channels[low:high]:
                place = slice(inside[0] - first, inside[-1] - first + 1, inside.step)
                yield place, view[(batch, slice(low, low + len(inside)), *spatial)]

    def _strips(self) -> Iterator[Strip]:
        """One strip for each lane, running through the blocks, and one for a compact tail."""
        batch, channels, *spatial = (self.sizes[letter] for letter in self.layout.axes)
        width, blocks = self.layout.block, self.array
        if self.layout.compact:
            count, tail = divmod(channels, width)
            edge = count * width * math.prod(spatial)
            blocks = self.array[:, :edge].reshape(batch, count, *spatial, width)
            last = self.array[:, edge:].reshape(batch, *spatial, tail)
            yield range(channels - tail, channels), np.moveaxis(last, -1, 1)
            channels -= tail
        for lane in range(min(width, channels)):
            yield range(lane, channels, width), blocks[..., lane]
