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
        self.quantization = quantization
        self.zero_point = quantization["zero_point"] if quantization else 0

    def read(self, region: Region) -> Array:
        """The stored values, in logical order. May be a view of the array."""
        if not self.layout.blocks:
            return self._plain_view(region)
        if not self.layout.is_channel_blocks:
            return np.asarray(self.array[self._tiled_index(region)])
        shape = [
            len(range(self.sizes[letter])[region.get(letter, ALL)]) for letter in self.layout.axes
        ]
        values = np.empty(shape, self.array.dtype)
        for channels, view in self._blocked_views(region):
            values[:, channels] = view
        return values

    def write(self, region: Region, values: Array) -> None:
        if not self.layout.blocks:
            self._plain_view(region)[...] = values
        elif not self.layout.is_channel_blocks:
            self.array[self._tiled_index(region)] = values
        else:
            for channels, view in self._blocked_views(region):
                view[...] = values[:, channels]

    def zero_padding(self) -> None:
        if self.layout.blocks and not self.layout.is_channel_blocks:
            values = self.read({})
            self.array[...] = 0
            self.write({}, values)
        elif self.layout.blocks and not self.layout.compact:
            used = self.sizes["C"] % self.layout.block or self.layout.block
            self.array[:, -1, ..., used:] = 0

    def decode(self, stored: Array, real: np.dtype[Any], region: Region, order: str) -> Array:
        """The real values that a region's stored ones stand for, as a new contiguous array."""
        values = stored.astype(real, order="C")
        if self.quantization:
            values -= self._quantization_part("zero_point", region, order)
            values *= self._quantization_part("scale", region, order)
        return values

    def encode(self, values: Array, region: Region, order: str) -> Array:
        """Real values as they are stored: codes are scaled, rounded and saturated."""
        if not self.quantization:
            return values.astype(self.array.dtype, copy=False)
        dtype = parse_dtype(self.array.dtype.name)
        codes = values / self._quantization_part("scale", region, order)
        if dtype.is_integer:
            codes = np.rint(np.nan_to_num(codes)) + self._quantization_part(
                "zero_point", region, order
            )
        return np.asarray(np.clip(codes, dtype.lowest, dtype.highest), self.array.dtype)

    def _quantization_part(self, part: str, region: Region, order: str) -> Any:
        """The scale or the zero point, shaped to broadcast over a region with axes in `order`."""
        assert self.quantization is not None
        value, axis = self.quantization[part], self.quantization["axis"]
        if axis is None:
            return value
        along = value[region.get(axis, ALL)].astype(np.float32)
        return along.reshape([-1 if letter == axis else 1 for letter in order])

    def _tiled_index(self, region: Region) -> tuple[Array, ...]:
        """The physical index of each element of a region.

        Each block, innermost first, divides the index along its axis by the block's size. The
        remainder is the place in the block, and the quotient is left for the outer dimensions.
        """
        axes = self.layout.axes
        grids = np.ix_(*(np.arange(self.sizes[a])[region.get(a, ALL)] for a in axes))
        rest, digits = dict(zip(axes, grids, strict=True)), list[Array]()
        for letter, size in reversed(self.layout.blocks if self.layout.is_split else ()):
            rest[letter], digit = np.divmod(rest[letter], size)
            digits.insert(0, digit)
        return (*(rest[letter] for letter in self.layout.order), *digits)

    def _plain_view(self, region: Region) -> Array:
        order = self.layout.order
        view = self.array[tuple(region.get(letter, ALL) for letter in order)]
        return view.transpose([order.index(letter) for letter in self.layout.axes])

    def _blocked_views(self, region: Region) -> Iterator[tuple[slice, Array]]:
        """The parts of a region: each one's channels within the region, and its view."""
        first, end, _ = region.get("C", ALL).indices(self.sizes["C"])
        batch, _, *spatial = (region.get(letter, ALL) for letter in self.layout.axes)
        for channels, view in self._strips():
            # These count the strip's channels that lie before the region's start and its end.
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
