"""Where a tensor's elements lie in memory.

Everything else works on logical axes: N, C, then the spatial ones. A `Layout` maps those to the
dimensions of an array, and a `Spread` gives that array's strides if it is not dense and aligned.
"""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from normcheck._core.boxes import Box, Shape, Sliceable, box_shape, split, whole
from normcheck._core.dtypes import Array
from normcheck._core.errors import CaseError, NormcheckError, squash, suggest

Blocks: TypeAlias = tuple[tuple[str, int], ...]  # each an axis and a size, the innermost last

AXES_BY_RANK = {1: "C", 2: "NC", 3: "NCW", 4: "NCHW", 5: "NCDHW"}
COMMON_LAYOUTS = (
    *("NC", "NCW", "NWC", "NCHW", "NHWC", "NCDHW", "NDHWC"),
    *("NC4HW4", "NC4HW4-compact", "NC1HWC0", "NHWC4", "NCHW32h32w"),
)
_MOST_DIMENSIONS = 8  # NC_MAX_RANK in normcheck.h

_SIZE = r"[1-9]\d{0,3}"
# Each library's spelling, with its translation into the general one, which is oneDNN's: the order
# of the axes, then the blocks. So NC4HW4 becomes NCHW4C, and NHWC4 becomes NHWC4C.
_FORMS = {
    rf"NC({_SIZE})(DHW|HW|W|)\1": r"NC\g<2>\g<1>C",
    rf"([NDHW]{{2,4}}C{_SIZE})": r"\1C",
    r"N(D?)C1HWC0": r"N\1CHW{C0}C",
    r"FRACTALNZ": "CN16N{C0}C",
    r"PHWC4": "NCHW4C",
}
_GENERAL = re.compile(rf"([NCDHW]+)((?:{_SIZE}[NCDHW])*)")


class Dimension(NamedTuple):
    """One dimension of the array in memory. A position along it is `index // divisor % size`."""

    letter: str
    divisor: int
    size: int


@dataclass(frozen=True)
class Layout:
    """How logical axes lie in an array. NC4HW4 has the order NCHW, and the one block ("C", 4)."""

    axes: str  # in logical order
    order: str  # in memory order, of the blocks for an axis that has them
    blocks: Blocks = ()
    compact: bool = False  # the last block of channels is narrower, not padded

    def __str__(self) -> str:
        return self.name

    @cached_property
    def name(self) -> str:
        if self.is_channel_blocks:
            suffix = "-compact" if self.compact else ""
            return f"NC{self.block}{self.axes[2:]}{self.block}{suffix}"
        if self.blocks and not self.is_split:
            return f"{self.order}{self.block}"
        return self.order + "".join(f"{size}{letter.lower()}" for letter, size in self.blocks)

    @property
    def is_default(self) -> bool:
        return not self.blocks and self.order == self.axes

    @cached_property
    def steps(self) -> Shape:
        """For each logical axis, how many of its positions one block holds."""
        return tuple(math.prod(n for letter, n in self.blocks if letter == a) for a in self.axes)

    @cached_property
    def block(self) -> int:
        """The channels in a block; 0 if C has none."""
        return self.steps[self.axes.index("C")] if "C" in dict(self.blocks) else 0

    @cached_property
    def is_channel_blocks(self) -> bool:
        """Whether only C has blocks and the axes are in logical order, as in NC4HW4."""
        return self.order == self.axes and self.blocks == (("C", self.block),)

    @cached_property
    def is_split(self) -> bool:
        """Whether the blocks are dimensions of the array. In NHWC4 they only pad the last one."""
        only_pads = self.order[-1] == "C" and self.blocks == (("C", self.block),)
        return self.is_channel_blocks or bool(self.blocks and not only_pads)

    @property
    def stored(self) -> tuple[Any, ...]:
        """The values by which golden and result files hold a layout."""
        blocks = self.block if self.is_channel_blocks or not self.blocks else self.blocks
        return self.axes, self.order, blocks, self.compact

    @staticmethod
    def restore(axes: str, order: str, blocks: Any, compact: bool) -> "Layout":
        """Undo `stored`. Equal layouts are one object, which works out its properties once."""
        if isinstance(blocks, int):
            blocks = [("C", blocks)] if blocks else []
        return _shared_layout(axes, order, tuple(map(tuple, blocks)), compact)

    def restricted_to(self, axes: str) -> "Layout":
        """Give the layout of a tensor with only some of these axes. Groups (G) stand for C."""
        return _restricted(axes, self.order)

    def dimensions(self, shape: Shape) -> list[Dimension]:
        """List the dimensions of the array that holds a tensor of this logical shape."""
        if self.compact:
            return [Dimension("N", 1, shape[0]), Dimension("C", 1, math.prod(shape[1:]))]
        steps = dict(zip(self.axes, self.steps, strict=True))
        counts = {a: -(-size // steps[a]) for a, size in zip(self.axes, shape, strict=True)}
        if not self.is_split:
            return [Dimension(letter, 1, counts[letter] * steps[letter]) for letter in self.order]
        found = [Dimension(letter, steps[letter], counts[letter]) for letter in self.order]
        for letter, size in self.blocks:
            steps[letter] //= size
            found.append(Dimension(letter, steps[letter], size))
        return found

    def physical_shape(self, shape: Shape) -> Shape:
        if not self.blocks:
            return tuple(shape[axis] for axis in self.to_memory)
        return tuple(dimension.size for dimension in self.dimensions(shape))

    def has_padding(self, shape: Shape) -> bool:
        return bool(self.blocks) and math.prod(self.physical_shape(shape)) > math.prod(shape)

    def padding(self, shape: Shape) -> Array:
        """Mark the elements of the array that no logical index leads to."""
        return self.pack(np.broadcast_to(False, shape), padding=True)

    def offset(self, index: Shape, shape: Shape) -> int:
        """Return the row-major position in the array of the element at a logical index."""
        if self.compact:
            first = index[1] - index[1] % self.block
            within = (*index[2:], index[1] - first), (*shape[2:], min(self.block, shape[1] - first))
            start = (index[0] * shape[1] + first) * math.prod(shape[2:])
            return start + int(np.ravel_multi_index(*within))
        offset = 0
        for letter, divisor, size in self.dimensions(shape):
            offset = offset * size + index[self.axes.index(letter)] // divisor % size
        return offset

    def pack(self, logical: Sliceable, padding: float = 0, out: Array | None = None) -> Array:
        """Make the array that a kernel sees, or fill `out`. `logical` is read box by box."""
        shape = logical.shape
        for number, box in enumerate(split(shape, self.steps, limit=1 << 20)):
            values = logical[box]
            if out is None:
                out = np.empty(self.physical_shape(shape), values.dtype)
            if not number and self.has_padding(shape):
                out[...] = padding
            if self.compact:
                for channels, stored in self._compact_blocks(out, shape, box):
                    stored[...] = values[:, channels].reshape(stored.shape)
            elif self.is_split:
                stored, covered, inside = self._blocks_around(out, box)
                padded = np.full(covered, padding, values.dtype)
                padded[inside] = values
                stored[...] = padded.reshape(stored.shape)
            else:
                out[self._memory_box(box)] = values.transpose(self.to_memory)
        assert out is not None
        return out

    def unpack(self, physical: Sliceable, shape: Shape, box: Box | None = None) -> Array:
        """Read a box of the logical tensor, or all of it. It may be a view of `physical`."""
        box = box or whole(shape)
        if not self.is_split:
            values: Array = physical[self._memory_box(box)]
            return values.transpose(self._to_logical)
        if not self.compact:
            stored, covered, inside = self._blocks_around(physical, box)
            return stored.reshape(covered)[inside]
        parts = list(self._compact_blocks(physical, shape, box))
        values = np.empty(box_shape(box), parts[0][1].dtype)
        for channels, stored in parts:
            values[:, channels].reshape(stored.shape)[...] = stored
        return values

    def contiguous_run(self, reduced: str, sizes: dict[str, int], group_width: int) -> int:
        """Count the elements of one sum over the axes `reduced` that lie side by side.

        With a `group_width`, a sum takes only that many channels.
        """
        width = group_width or sizes["C"]
        letter, lanes = self.blocks[-1] if self.blocks else ("", 0)
        if lanes and letter not in reduced:  # neighbours in memory belong to different sums
            return 1
        extent = width if letter == "C" else sizes.get(letter, 0)
        if lanes and (extent % lanes or (self.is_split and not self.is_channel_blocks)):
            return math.gcd(extent, lanes)
        run = 1  # it grows from the innermost axis outward, while the sum takes each axis whole
        for letter in reversed(self.order):
            extent = (width if letter == "C" else sizes[letter]) if letter in reduced else 1
            run *= extent
            if extent < sizes[letter]:
                break
        return max(run, lanes)

    @cached_property
    def to_memory(self) -> Shape:
        """For each axis in memory order, its position in logical order."""
        return tuple(self.axes.index(letter) for letter in self.order)

    @cached_property
    def _to_logical(self) -> Shape:
        """The array's dimensions, by logical axis and from coarse to fine."""
        letters = self.order + "".join(letter for letter, _ in self.blocks if self.is_split)
        return tuple(sorted(range(len(letters)), key=lambda at: self.axes.index(letters[at])))

    def _memory_box(self, box: Box) -> Box:
        return tuple(box[axis] for axis in self.to_memory)

    def _blocks_around(self, physical: Sliceable, box: Box) -> tuple[Array, Shape, Box]:
        """Return a view of the blocks that meet `box`, the shape they cover, and `box` in it."""
        cuts = list(zip(box, self.steps, strict=True))
        numbers = tuple(slice(cut.start // step, -(-cut.stop // step)) for cut, step in cuts)
        stored = physical[(*self._memory_box(numbers), *(slice(0, n) for _, n in self.blocks))]
        covered = tuple(n * step for n, step in zip(box_shape(numbers), self.steps, strict=True))
        inside = tuple(slice(c.start % n, c.start % n + c.stop - c.start) for c, n in cuts)
        return stored.transpose(self._to_logical), covered, inside

    def _compact_blocks(
        self, physical: Sliceable, shape: Shape, box: Box
    ) -> Iterator[tuple[slice, Array]]:
        """Give each run of equally wide blocks that meets `box`: its channels in `box`, and a view.

        The view's axes are N, blocks, lanes and the spatial ones.
        """
        batch, channels, *spatial = box
        plane, start = math.prod(shape[2:]), channels.start
        while start < channels.stop:
            lane = start % self.block
            count = 1 if lane else max(1, (channels.stop - start) // self.block)
            lanes = slice(lane, min(self.block, lane + channels.stop - start))
            first = start - lane
            width = min(self.block, shape[1] - first)
            flat = physical[batch, slice(first * plane, (first + count * width) * plane)]
            stored = flat.reshape(-1, count, *shape[2:], width)[:, :, *spatial, lanes]
            stop = start + count * (lanes.stop - lane)
            lanes_first = (0, 1, len(shape), *range(2, len(shape)))
            within_box = slice(start - channels.start, stop - channels.start)
            yield within_box, stored.transpose(lanes_first)
            start = stop


_shared_layout = lru_cache(Layout)


@cache
def _restricted(axes: str, order: str) -> Layout:
    return Layout(axes, "".join(sorted(axes, key=order.replace("C", "CG").find)))


def default_layout(rank: int) -> Layout:
    if rank not in AXES_BY_RANK:
        raise NormcheckError(f"a tensor has 1 to 5 axes, not {rank}.")
    return Layout(AXES_BY_RANK[rank], AXES_BY_RANK[rank])


@lru_cache(maxsize=256)
def parse_layout(text: str, rank: int | None = None, itemsize: int = 2) -> Layout:
    """Read any spelling of a layout, for a tensor of `rank` logical axes if that is known."""
    spelling = squash(text).upper()
    if spelling in ("CHANNELSFIRST", "CHANNELSLAST", "CHANNELSLAST3D"):
        layout = default_layout(rank or (5 if spelling.endswith("3D") else 4))
        if spelling == "CHANNELSFIRST":
            return layout
        return Layout(layout.axes, layout.axes.replace("C", "") + "C")
    layout = _from_letters(spelling, text, lanes=32 if itemsize == 1 else 16)
    if rank is not None and len(layout.axes) != rank:
        raise NormcheckError(
            f"layout {layout} has {len(layout.axes)} axes, but the shape has {rank}. "
            f"Give one size for each of {', '.join(layout.order)}, "
            f"or use a layout such as {default_layout(rank)}."
        )
    return layout


@lru_cache(maxsize=256)
def meanings(spelling: str) -> tuple[str, ...]:
    """List the layouts that a spelling may mean: channels_last by rank, NC1HWC0 by dtype."""
    names = [parse_layout(spelling, None, itemsize).name for itemsize in (2, 1)]
    for rank in AXES_BY_RANK:
        with suppress(NormcheckError):
            names.append(parse_layout(spelling, rank).name)
    return tuple(dict.fromkeys(names))


def _from_letters(spelling: str, text: str, lanes: int) -> Layout:
    """Parse an upper-case spelling. `lanes` is the block size that Ascend calls C0."""
    letters, compact = spelling.removesuffix("COMPACT"), spelling.endswith("COMPACT")
    letters = letters if letters in _FORMS else letters.replace("B", "N").replace("L", "W")
    for form, general in _FORMS.items():
        if found := re.fullmatch(form, letters):
            letters = found.expand(general).format(C0=lanes)
            break
    if found := _GENERAL.fullmatch(letters):
        order, axes = found[1], AXES_BY_RANK.get(len(found[1]), "?")
        blocks = tuple((letter, int(size)) for size, letter in re.findall(r"(\d+)(.)", found[2]))
        layout = Layout(axes, order, blocks, compact)
        fits = sorted(order) == sorted(axes) and set(dict(blocks)) <= set(axes)
        if fits and not (blocks and len(axes) == 1) and (layout.is_channel_blocks or not compact):
            if len(order) + len(blocks) > _MOST_DIMENSIONS:
                raise NormcheckError(f"layout '{text}' has over {_MOST_DIMENSIONS} dimensions.")
            return layout
    raise NormcheckError(
        f"unknown layout '{text}': a layout is an order of the letters of "
        f"{', '.join(AXES_BY_RANK.values())}, with any blocks after it, as in NCHW8c. "
        f"{suggest(text, COMMON_LAYOUTS)}"
    )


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
        if letters.index(letter) == at:  # a letter's later dimensions lie within its blocks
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
