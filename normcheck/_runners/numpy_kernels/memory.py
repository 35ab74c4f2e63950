"""The tensors of one call: where their elements lie, and what their stored values mean."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from normcheck._core.dtypes import Array, parse_dtype
from normcheck._core.layouts import Layout, parse_layout
from normcheck._runners.worker import PROMISES

Kernel = Callable[..., None]
Sizes = Mapping[str, int]  # by axis letter
Region = Mapping[str, slice]  # by axis letter; an axis that is left out is whole

ALL = slice(None)
TILE_ELEMENTS = 1 << 17  # a few float32 temporaries of this size stay in the cache
# The tensors that have all of x's axes. The others are parameters and statistics.
LIKE_X = ("x", "y", "z", "residual", "residual_out", "dx", "dy", "dz", "dresidual", "dresidual_out")


@dataclass
class StoredArray:
    """A physical array, read and written in place by logical regions.

    The values of a region have the axes of `order`, with size 1 for each that the tensor lacks.
    """

    array: Array
    layout: Layout
    sizes: Sizes
    order: str
    quantization: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        self._lacking = [letter for letter in self.order if letter not in self.layout.axes]
        if not self.layout.blocks:
            letters = [*self.layout.order, *self._lacking]
            widened = self.array[(..., *[np.newaxis] * len(self._lacking))]
            self.array = widened.transpose([letters.index(letter) for letter in self.order])

    def __getitem__(self, region: Region) -> Array:
        return np.asarray(self.array[self._index(region)])

    def __setitem__(self, region: Region, values: Array | int) -> None:
        self.array[self._index(region)] = values

    def load(self, region: Region, real: type[np.floating]) -> Array:
        """The real values that a region's stored ones stand for, as a new contiguous array."""
        values = self[region].astype(real, order="C")
        if self.quantization:
            scale, zero_point = self._scale_and_zero_point(self.quantization, region)
            values -= zero_point
            values *= scale
        return values

    def store(self, region: Region, values: Array) -> None:
        """Write real values. Codes are scaled, rounded and saturated."""
        if self.quantization:
            dtype = parse_dtype(self.array.dtype.name)
            scale, zero_point = self._scale_and_zero_point(self.quantization, region)
            codes = values / scale
            codes = np.rint(np.nan_to_num(codes)) + zero_point if dtype.is_integer else codes
            values = np.clip(codes, dtype.lowest, dtype.highest)
        self[region] = values.astype(self.array.dtype, copy=False)

    def add_to(self, total: Array, region: Region, values: Array) -> None:
        """Add values to a total of this tensor's shape, summed over the axes that it lacks.

        NumPy sums pairwise only what is contiguous, so those axes are gathered first.
        """
        summed = [self.order.index(letter) for letter in self._lacking]
        gathered = np.ascontiguousarray(np.moveaxis(values, summed, range(-len(summed), 0)))
        part = total[self._index(region)]
        part += gathered.reshape(*part.shape, -1).sum(axis=-1)

    def zero_padding(self) -> None:
        """Clear the ends of the last blocks, by addressing them as part of a larger tensor."""
        if self.layout.blocks and not self.layout.compact:
            steps = zip(self.layout.axes, self.layout.steps, strict=True)
            sizes = {letter: self.sizes[letter] + -self.sizes[letter] % n for letter, n in steps}
            padded = StoredArray(self.array, self.layout, sizes, self.order)
            for letter, _ in self.layout.blocks:
                padded[{letter: slice(self.sizes[letter], None)}] = 0

    def _scale_and_zero_point(self, given: Mapping[str, Any], region: Region) -> list[Any]:
        """Two numbers, or two arrays that broadcast over the region."""
        parts, axis = [given["scale"], given["zero_point"]], given["axis"]
        if axis is None:
            return parts
        shape = [-1 if letter == axis else 1 for letter in self.order]
        return [part[region.get(axis, ALL)].astype(np.float32).reshape(shape) for part in parts]

    def _index(self, region: Region) -> tuple[Any, ...]:
        """A region as slices; or in a layout with blocks, as the position of each element.

        Each block, innermost first, divides the index along its axis by the block's size. The
        remainder is the place in the block, and the quotient is left for the outer dimensions.
        """
        layout = self.layout
        if not layout.blocks:
            return tuple(ALL if a in self._lacking else region.get(a, ALL) for a in self.order)
        grids = np.ix_(*(np.arange(self.sizes[a])[region.get(a, ALL)] for a in self.order))
        index = dict(zip(self.order, grids, strict=True))
        if layout.compact:
            return index["N"], self._place_in_compact_image(index)
        places: list[Array] = []
        for letter, size in reversed(layout.blocks if layout.is_split else ()):
            index[letter], place = np.divmod(index[letter], size)
            places.insert(0, place)
        return (*(index[letter] for letter in layout.order), *places)

    def _place_in_compact_image(self, index: Mapping[str, Array]) -> Any:
        """An image is one run of blocks, of which the last has only the channels that are left."""
        pixel: Any = 0
        pixels = 1
        for letter in self.layout.axes[2:]:
            pixel, pixels = pixel * self.sizes[letter] + index[letter], pixels * self.sizes[letter]
        lane = index["C"] % self.layout.block
        first = index["C"] - lane
        return (
            first * pixels + lane + pixel * np.minimum(self.layout.block, self.sizes["C"] - first)
        )


class Call:
    """The keywords and the outputs that a built-in kernel was given."""

    def __init__(self, keywords: Mapping[str, Any], out: Array | dict[str, Array]) -> None:
        self.keywords = keywords
        self.outputs = out if isinstance(out, dict) else {"dx" if "dy" in keywords else "y": out}
        self.sizes: dict[str, int] = keywords["shape"]
        self.layout = parse_layout(keywords["layout"])
        self.axes: str = keywords.get("axis_names", "")  # those of the op's attribute `axes`

    def tensor(self, name: str, order: str, sizes: Sizes | None = None) -> StoredArray:
        """An input or an output, which has x's sizes unless others are given."""
        given, is_output = self.keywords, name in self.outputs
        array = self.outputs[name] if is_output else given[name]
        if name in LIKE_X:
            layout = parse_layout(given["output_layout"]) if is_output else self.layout
        elif is_output and name == "scale":
            # It gets an axis of size 1 for each that one scale spans. C counts a row's blocks.
            lengths = {a: 1 if a in self.axes else size for a, size in self.sizes.items()}
            lengths["C"] *= math.ceil(self.sizes["C"] / (given["block"] or self.sizes["C"]))
            array = array.reshape([lengths[letter] for letter in self.layout.order])
            layout = self._plain_layout(self.layout.axes)
        else:
            modulated = {"token": self.layout.axes, "sample": f"N{self.axes}"}
            axes = modulated.get(given.get("modulation", ""), given["param_axes"])
            layout = self._plain_layout(axes or self.axes or "C")
        scaled = (given["quantization"] or {}).get(name)
        scaled = scaled and {**scaled, "axis": given["scale_axes"].get(name)}
        return StoredArray(array, layout, sizes or self.sizes, order, scaled)

    def _plain_layout(self, axes: str) -> Layout:
        return Layout(axes, "".join(letter for letter in self.layout.order if letter in axes))


def kernel(function: Callable[[Call], None]) -> Kernel:
    """Make a Python kernel that supports every case, from a function of a `Call`."""

    def run(
        out: Array | dict[str, Array],
        scale_axes: Mapping[str, str],
        output_layout: str,
        beta: Any = None,
        gamma_offset: float = 0.0,
        param_axes: str | None = None,
        output_dtype: object = None,  # the arrays tell these four, which are named only to opt in
        dtypes: object = None,
        strides: object = None,
        row_padding: object = None,
        **keywords: Any,
    ) -> None:
        keywords |= {"scale_axes": scale_axes, "output_layout": output_layout}
        keywords |= {"beta": beta, "gamma_offset": gamma_offset, "param_axes": param_axes}
        with np.errstate(all="ignore"):
            function(Call(keywords, out))

    vars(run)["promises"] = PROMISES
    return run


def tiles(sizes: Sizes, kept: str, channel_step: int = 1) -> Iterator[Region]:
    """Regions of about TILE_ELEMENTS that cut only `kept` axes, the first of them first."""
    elements = math.prod(sizes.values())
    cuts = []
    for letter in kept:
        size, unit = sizes[letter], channel_step if letter == "C" else 1
        elements //= size
        step = min(size, unit * max(1, TILE_ELEMENTS // (elements * unit)))
        elements *= step
        cuts.append([slice(start, min(start + step, size)) for start in range(0, size, step)])
    for slices in itertools.product(*cuts):
        yield dict(zip(kept, slices, strict=True))
