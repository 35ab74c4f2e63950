"""From a pair of tensors to the figures in its entry, and to its picture.

A pair is read in boxes, and each box is flattened in the order in which B is stored. The large ones
are screened. What is left of them, and small tensors whole, wait as pieces until there are enough
to be worth measuring. The figures of each piece then join those of its entry.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import NamedTuple, TypeAlias

import numpy as np

from normcheck._arrays.damage import guarded
from normcheck._arrays.nodes import FileTensor
from normcheck._core.boxes import Box, Shape, Sliceable, box_shape, split, to_absolute, whole
from normcheck._core.case import Tolerance
from normcheck._core.compare import Comparison
from normcheck._core.dtypes import INT8, Array
from normcheck._core.picture import Picture, Scale, candidates, picture_of
from normcheck._diff.measuring import (
    MEASURED_ELEMENTS,
    Criterion,
    Locate,
    figures_of,
    measure,
    mismatches,
)
from normcheck._diff.options import DiffOptions
from normcheck._diff.results import Figures, Side, TensorDiff
from normcheck._diff.screens import screen

Advance: TypeAlias = Callable[[float], None]  # is told of each further part of the work

_NUMERIC_KINDS = ("number", "lists")  # to which a tolerance applies
_BOX_BYTES = 2 << 20  # enough to outweigh the cost of a read, and little beside the interpreter
# Boxes grow up to this so that no chunk is read twice. One chunk is never too large.
_LARGEST_BOX_BYTES = 4 << 20
_SHORTEST_RUN = 512  # elements that lie side by side, for a read to be worth its call
_SCREENED_ELEMENTS = 1 << 17  # in one block, so that a screen's arrays stay in the cache
# From this many elements a second process saves more than its start costs. Chunks are slower to
# read, so of those a sixteenth will do.
_WORTH_A_PROCESS = 1 << 23


@dataclass(slots=True)
class Pair:
    """Two tensors that are to be compared. B is the expected side."""

    entry: TensorDiff  # of the report, which their comparison fills in
    a: FileTensor
    b: FileTensor
    allowed: Sequence[Sliceable] = ()  # the allowed errors that the files hold, if they apply

    def allowed_in(self, box: Box) -> Array | None:
        """Add up the allowed errors that the files hold for a box. None if they hold none."""
        if len(self.allowed) < 2:
            return np.asarray(self.allowed[0][box], np.float64) if self.allowed else None
        with np.errstate(over="ignore"):
            return np.asarray(np.add(*(each[box] for each in self.allowed), dtype=np.float64))

    def criterion(self, options: DiffOptions) -> Criterion:
        """Make the rule for these two. Between two float types, an ulp is the coarser one's."""
        a, b = self.a.element, self.b.element
        floats = filter(None, (a.precision, b.precision))
        coarser = min(floats, key=lambda dtype: dtype.precision, default=INT8)
        return Criterion(Tolerance(**options.tolerance), coarser, options.exact, a.name == b.name)


_side = lru_cache(Side)  # thousands of entries then share a few, and pass between processes sooner


def side_of(tensor: FileTensor) -> Side:
    """Describe a tensor for the report."""
    shape = None if tensor.is_null else tensor.values.shape
    return _side(tensor.element.name, shape, tensor.layout.name if tensor.layout else "")


class _Piece(NamedTuple):
    """Some elements of a pair, flattened. `locate` gives the logical index of each."""

    entry: TensorDiff
    a: Array
    b: Array
    allowed: Array | None
    locate: Locate

    def part(self, positions: slice | Array) -> "_Piece":
        allowed = None if self.allowed is None else self.allowed[positions]
        places = range(self.a.size)[positions] if isinstance(positions, slice) else positions
        a, b = self.a[positions], self.b[positions]
        return _Piece(self.entry, a, b, allowed, lambda at: self.locate(int(places[at])))

    def split(self, size: int) -> Iterator["_Piece"]:
        return (self.part(slice(first, first + size)) for first in range(0, self.a.size, size))


class Comparer:
    """Fills in the entries of pairs. They are complete once `flush` has been called."""

    def __init__(self, options: DiffOptions, may_fork: bool = False) -> None:
        self._options, self._may_fork = options, may_fork
        # Pieces of the same types are measured together.
        self._waiting: dict[object, tuple[Criterion, list[_Piece]]] = {}
        self._waiting_elements = 0

    def add(self, pair: Pair, advance: Advance = lambda _: None) -> None:
        entry, a, b = pair.entry, pair.a, pair.b
        entry.a, entry.b, entry.has_bound = side_of(a), side_of(b), bool(pair.allowed)
        layout = b.layout or a.layout
        entry.axes = layout.axes if layout else b.axes or a.axes
        size = math.prod(b.values.shape)
        if entry.a.shape != entry.b.shape:
            entry.verdict, entry.reason = "shape", _why_shapes_differ(entry.a, entry.b)
        elif not size:
            entry.figures = Figures()
        elif not _are_comparable(a, b):
            entry.verdict = "type"
            entry.reason = f"A holds {a.element.name}, B holds {b.element.name}"
        else:
            entry.numeric = a.element.kind == b.element.kind and b.element.kind in _NUMERIC_KINDS
            if size * _element_bytes(a, b) <= _BOX_BYTES:
                self._add_box(pair, whole(b.values.shape))
            else:
                self._add_large(pair, advance)

    def flush(self) -> None:
        """Measure the pieces that wait."""
        groups, self._waiting, self._waiting_elements = self._waiting, {}, 0
        for criterion, pieces in groups.values():
            entries, firsts, seconds, allowed, locates = zip(*pieces, strict=True)
            a, b = np.concatenate(firsts), np.concatenate(seconds)
            sizes = [values.size for values in seconds]
            is_plain = a.dtype == b.dtype and a.dtype.kind in "iuf"
            # Equal bits leave nothing to measure, unless there are NaNs or infinities to count.
            if is_plain and a.tobytes() == b.tobytes() and np.isfinite(b).all():
                figures = list(map(Figures, sizes))
            else:
                stored = None if allowed[0] is None else np.concatenate(allowed)
                figures = figures_of(a, b, measure(a, b, criterion, stored), sizes, locates)
            for entry, found in zip(entries, figures, strict=True):
                entry.add(found)

    def _add_large(self, pair: Pair, advance: Advance) -> None:
        """Go through a pair's boxes. A second process may measure the later half of them."""
        boxes, box_bytes = boxes_of(pair.a, pair.b)

        def add_boxes(some: list[Box], advance: Advance = lambda _: None) -> Figures | None:
            for box in some:
                self._add_box(pair, box)
                advance(1 / len(some))
            self.flush()
            return pair.entry.figures

        is_chunked = max(math.prod(pair.a.grain), math.prod(pair.b.grain)) > 1
        pays = math.prod(pair.b.values.shape) * (16 if is_chunked else 1) >= _WORTH_A_PROCESS
        if not (self._may_fork and pays and box_bytes <= _LARGEST_BOX_BYTES):
            add_boxes(boxes, advance)
            return
        middle = len(boxes) // 2
        with guarded(partial(add_boxes, boxes[middle:])) as later_half:
            add_boxes(boxes[:middle], advance)
            pair.entry.add(later_half() or Figures())

    def _add_box(self, pair: Pair, box: Box) -> None:
        order = pair.b.order
        a, b = _flat(pair.a.values, box, order), _flat(pair.b.values, box, order)
        allowed = pair.allowed_in(box)
        allowed = None if allowed is None else allowed.transpose(order).ravel()
        piece = _Piece(pair.entry, a, b, allowed, partial(_index, box, order))
        if pair.a.element.kind == pair.b.element.kind == "number":
            self._add_numbers(pair, piece)
        elif pair.b.element.kind == "lists":
            self._add_lists(pair, piece)
        else:
            a, b, unequal = _unequal(pair, a, b)
            _add_mismatches(piece._replace(a=a, b=b), unequal)

    def _add_numbers(self, pair: Pair, piece: _Piece) -> None:
        """Screen a large piece block by block, and let what is left of it wait for measuring."""
        if piece.a.size < MEASURED_ELEMENTS:
            self._let_wait(pair, piece)
            return
        criterion, entry = pair.criterion(self._options), pair.entry
        # The screen for integers has fewer arrays, and narrower ones.
        for block in piece.split(_SCREENED_ELEMENTS * (4 if criterion.unit.is_integer else 1)):
            so_far = entry.figures or Figures()
            if found := screen(block.a, block.b, block.allowed, criterion, so_far):
                suspects, over = found
                entry.add(Figures(block.a.size - suspects.size, over))
                if not suspects.size:
                    continue
                block = block.part(suspects)
            for part in block.split(MEASURED_ELEMENTS):
                self._let_wait(pair, part)
        # Waiting parts would keep the whole box in memory. And the next box's screens set more
        # aside if they know the largest errors of this one.
        self.flush()

    def _let_wait(self, pair: Pair, piece: _Piece) -> None:
        names = pair.a.element.name, pair.b.element.name
        types = names, piece.a.dtype, piece.b.dtype, piece.allowed is None
        if types not in self._waiting:
            self._waiting[types] = pair.criterion(self._options), []
        self._waiting[types][1].append(piece)
        self._waiting_elements += piece.a.size
        if self._waiting_elements >= MEASURED_ELEMENTS:
            self.flush()

    def _add_lists(self, pair: Pair, piece: _Piece) -> None:
        """Compare lists of one length value by value. Two of unequal lengths are one mismatch."""
        lengths = [np.array([values.size for values in lists]) for lists in (piece.a, piece.b)]
        uneven = np.flatnonzero(lengths[0] != lengths[1])
        a, b = (np.char.mod("a list of %d", each[uneven]) for each in lengths)
        _add_mismatches(piece.part(uneven)._replace(a=a, b=b), np.ones(uneven.size, bool))
        even = piece.part(np.flatnonzero((lengths[0] == lengths[1]) & (lengths[0] > 0)))
        starts = np.cumsum([0, *(values.size for values in even.b)])

        def locate(position: int) -> tuple[int, ...]:
            number = int(np.searchsorted(starts, position, "right")) - 1
            return *even.locate(number), position - int(starts[number])

        if even.a.size:
            a, b = np.concatenate(even.a, axis=None), np.concatenate(even.b, axis=None)
            self._add_numbers(pair, _Piece(pair.entry, a, b, None, locate))


def _unequal(pair: Pair, a: Array, b: Array) -> tuple[Array, Array, Array]:
    """Mark the unequal among values that no tolerance applies to. Enums come back as names."""
    labels = pair.a.element.labels, pair.b.element.labels
    if all(labels):
        a, b = (
            np.array([names.get(code, code) for code in codes.tolist()], object)
            for names, codes in zip(labels, (a, b), strict=True)
        )
    if a.dtype.kind in "biufc":
        return a, b, measure(a, b, Criterion(Tolerance(), INT8)).ratio > 1
    return a, b, np.asarray(a != b)


def _add_mismatches(piece: _Piece, unequal: Array) -> None:
    entry, a, b, _, locate = piece
    if unequal.any():
        entry.add(*figures_of(a, b, mismatches(unequal), [a.size], [locate]))
    else:
        entry.add(Figures(a.size))


def _why_shapes_differ(a: Side, b: Side) -> str:
    def describe(side: Side) -> str:
        return "null" if side.shape is None else str(list(side.shape) or "a scalar")

    reason = f"A is {describe(a)}, B is {describe(b)}"
    if a.layout and b.layout:
        return f"{reason}, in logical order"
    if a.layout or b.layout:
        return f"{reason}; only {'A' if a.layout else 'B'} has a layout, and is in logical order"
    return reason


def _are_comparable(a: FileTensor, b: FileTensor) -> bool:
    first, second = a.element, b.element
    if first.kind == second.kind:
        return first.kind != "other" or first.name == second.name
    return {first.kind, second.kind} == {"number", "code"}


def _element_bytes(a: FileTensor, b: FileTensor) -> int:
    """Give the memory that an element takes. Narrow floats are decoded to four bytes."""
    return max(a.element_bytes, b.element_bytes, 4)


def _flat(tensor: Sliceable, box: Box, order: Shape) -> Array:
    is_scalar = not box and isinstance(tensor, np.ndarray)  # indexing would give its bare element
    return np.asarray(tensor if is_scalar else tensor[box]).transpose(order).ravel()


def _index(box: Box, order: Shape, position: int) -> Shape:
    """Return the logical index of an element of a box that was flattened in this order."""
    index = [part.start for part in box]
    for axis in reversed(order):
        position, offset = divmod(position, box[axis].stop - box[axis].start)
        index[axis] += offset
    return tuple(index)


def boxes_of(a: FileTensor, b: FileTensor) -> tuple[list[Box], int]:
    """Cut two tensors along the chunks of both, in B's order. Also give the bytes of a box."""
    shape, order = b.values.shape, b.order
    element_bytes = _element_bytes(a, b)
    grain = _common_grain(a, b, _LARGEST_BOX_BYTES // element_bytes)
    limit = max(1, _BOX_BYTES // element_bytes)
    stored = split(tuple(shape[axis] for axis in order), [grain[axis] for axis in order], limit)
    boxes = [tuple(box[order.index(axis)] for axis in range(len(shape))) for box in stored]
    return boxes, max(limit, math.prod(grain)) * element_bytes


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
    """Return the least box that is worth reading.

    `crosswise` says that the two tensors are stored in different orders. A box that is one run of
    bytes in one of them is then scattered in the other, so each asks for runs of its own.
    """
    shape = tensor.values.shape
    grain = list(map(min, shape, tensor.grain or [1] * len(shape)))
    if crosswise and math.prod(grain) == 1:
        for axis in reversed(tensor.order):
            grain[axis] = min(shape[axis], -(-_SHORTEST_RUN // math.prod(grain)))
    return tuple(grain)


def draw(pair: Pair, axes: str, options: DiffOptions) -> Picture | None:
    """Make a pair's heat map and histogram, in a pass of its own over the values."""
    shape = pair.b.values.shape
    if math.prod(shape) < 2 or {pair.a.element.kind, pair.b.element.kind} != {"number"}:
        return None
    criterion = pair.criterion(options)
    block = next((t.layout.block for t in (pair.b, pair.a) if t.layout and t.layout.block), 0)
    sizes = zip(axes or [f"axis{number}" for number in range(len(shape))], shape, strict=True)
    maps = candidates([Scale(name, size, edge=block if name == "C" else 0) for name, size in sizes])

    def comparisons() -> Iterator[tuple[Box, Comparison]]:
        for box in boxes_of(pair.a, pair.b)[0]:
            a, b, stored = pair.a.values[box], pair.b.values[box], pair.allowed_in(box)
            for part in split(box_shape(box)):
                allowed = None if stored is None else stored[part].ravel()
                found = measure(a[part].ravel(), b[part].ravel(), criterion, allowed)
                yield to_absolute(box, part), found

    return picture_of(pair.entry.name.rpartition("/")[2], criterion.unit, maps, comparisons())
