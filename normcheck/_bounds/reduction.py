"""Which elements are summed together, and how deep their sum may be."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from normcheck._bounds.ledger import PENDING, Visit, current_visit
from normcheck._core.boxes import Box, Shape, box_shape
from normcheck._core.case import Case
from normcheck._core.dtypes import Array
from normcheck._core.lazy import lazy

Amount: TypeAlias = Array | float  # one number for each element, or one for all

_MANY_ELEMENTS = 1 << 11  # from here on, einsum gains more than it costs to set up
_LANES = 8  # of a vector unit, in float32
_TAIL_ADDITIONS = 16  # a scalar tail, and the merging of unrolled accumulators


@dataclass(eq=False)
class Reduction:
    """A sum over some axes of x. Its results keep x's rank, so that they broadcast.

    The values may be one box of a sum that spans several. The result is then PENDING until a pass
    has seen them all. So every box must take the same sums in the same order, whatever its own
    values, and of arrays that have its full size along the axes that are summed.
    """

    case: Case
    letters: str
    group_width: int = 0  # if set, C is reduced only within groups of this many channels
    # The axes along which `case` has been given the lengths of a step that is no longer like x.
    # No box cuts them.
    resized: str = ""

    def __post_init__(self) -> None:
        self.positions = tuple(map(self.case.layout.axes.index, self.letters))
        self._whole_axes = self.positions[1:] if self.group_width else self.positions
        sizes = {**self.case.sizes, "C": self.group_width or self.case.sizes["C"]}
        self.sizes = {letter: sizes[letter] for letter in self.letters}  # of one sum
        self.count = math.prod(self.sizes.values())

    def over(self, letters: str) -> "Reduction":
        return replace(self, letters=letters, group_width=0)

    def with_lengths(self, lengths: Mapping[str, int]) -> "Reduction":
        shape = tuple((self.case.sizes | dict(lengths)).values())
        return replace(self, case=replace(self.case, shape=shape), resized="".join(lengths))

    @lazy
    def vector_depth(self) -> float:
        """The most additions that an addend goes through if contiguous runs are vectorized."""
        layout = self.case.layout
        # A kernel that strides over an axis does so too when that has size 1.
        strided = set(layout.axes) - set(self.letters) | set("C" if self.group_width else "")
        sizes = {a: max(size, 2) if a in strided else size for a, size in self.case.sizes.items()}
        run = layout.contiguous_run(self.letters, sizes, self.group_width)
        lanes = min(_LANES, layout.blocks[-1][1] if layout.blocks else _LANES)
        return min(self.count, self.count / run * (run / lanes + _TAIL_ADDITIONS + math.log2(run)))

    def locate(self, box: Box) -> tuple[Array, Array]:
        """The number of each element's sum, and its place in that. Both broadcast to the box."""
        indices = np.ix_(*(np.arange(cut.start, cut.stop) for cut in box))
        sums = places = np.zeros([1] * len(box), np.int64)
        for (letter, size), index in zip(self.case.sizes.items(), indices, strict=True):
            if letter not in self.letters:
                sums = sums * size + index
            elif letter == "C" and self.group_width:
                sums = sums * -(-size // self.group_width) + index // self.group_width
                places = places * self.group_width + index % self.group_width
            else:
                places = places * size + index
        return sums, places

    def rivals(self) -> list["Reduction"]:
        """The sums over other axes that a kernel may take by mistake."""
        axes = self.case.layout.axes
        toggled = ("".join(a for a in axes if (a in self.letters) != (a == b)) for b in axes)
        others = dict.fromkeys([*toggled, *axes, axes[1:], axes])
        found = (self.over(letters) for letters in others if letters)
        return [other for other in found if other.letters != self.letters or self.group_width]

    def places(self) -> Array:
        """Each element's place within its group, in memory order."""
        case = self.case
        indices = dict(zip(case.layout.axes, np.indices(case.shape, sparse=True), strict=True))
        place = np.zeros([1] * len(case.shape), int)
        for letter in case.layout.order:
            if letter in self.letters:
                place = place * self.sizes[letter] + indices[letter] % self.sizes[letter]
        return place

    def sum(self, values: Array, weights: Amount | None = None) -> Array:
        """Sum `values`, or their products with `weights`, over each group."""
        return self._over_boxes(np.add, self.sum_in_box, values, weights)

    def mean(self, values: Array) -> Array:
        return self.sum(values) / self.count

    def max(self, values: Array) -> Array:
        return self._over_boxes(np.maximum, self._max_in_box, values)

    def sum_of_shares(self, share: Callable[[], Array]) -> Array:
        """Add up what `share` gives in each box: results of `sum_in_box`, which may be stacked."""
        return self._over_boxes(np.add, share)

    def sum_in_box(self, values: Array, weights: Amount | None = None) -> Array:
        """Sum these values alone, even if their groups go on in other boxes."""
        positions = self._whole_axes
        if values.size < _MANY_ELEMENTS or not positions:
            addends = values if weights is None else values * weights
            return self._by_group(np.add, np.add.reduce(addends, positions, keepdims=True))
        # einsum needs no array for the products, and is several times as fast along short axes.
        axes = list(range(values.ndim))
        factors = [values] if weights is None else np.broadcast_arrays(values, weights)
        operands: list[Any] = [part for factor in factors for part in (factor, axes)]
        sums = np.einsum(*operands, [axis for axis in axes if axis not in positions])
        return self._by_group(np.add, sums.reshape(self.shape_of_sums(factors[0].shape)))

    def additions(self, nonzero: Array) -> Amount:
        """How many additions of each sum can round, if only the `nonzero` addends are not zero."""
        if not current_visit.get() and nonzero.all():
            return float(self.count - 1)
        return np.maximum(self.sum(np.where(nonzero, 1.0, 0.0)), 1) - 1

    def after_leading_zeros(self, nonzero: Array) -> Amount:
        """How many elements can follow a group's first `nonzero` one, in any order of the axes."""
        visit = current_visit.get()
        if not visit and nonzero.all():
            return float(self.count - 1)
        # For each element, the most elements of its group that can come after it.
        following = np.zeros([1] * nonzero.ndim, np.float32)
        for axis, size in zip(self.positions, self.sizes.values(), strict=True):
            places = np.arange(nonzero.shape[axis]) + (self._box(visit)[axis].start if visit else 0)
            # If this is the outermost axis, each step along it skips count / size elements.
            skipped = (size - 1 - places % size) * (self.count / size)
            along = [-1 if other == axis else 1 for other in range(nonzero.ndim)]
            following = following + skipped.astype(np.float32).reshape(along)
        return np.float64(1) * self.max(following * nonzero)

    def everywhere(self, mask: Array | bool, shape: Shape) -> Array | bool:
        """For each group, whether `mask` holds for all of its elements in an array of `shape`."""
        if mask is True and not current_visit.get():
            return True
        return ~self.max(~(mask & np.ones(shape, bool)))

    def shape_of_sums(self, shape: Shape) -> Shape:
        return tuple(1 if axis in self._whole_axes else size for axis, size in enumerate(shape))

    def _max_in_box(self, values: Array) -> Array:
        largest = np.maximum.reduce(values, self._whole_axes, keepdims=True)
        return self._by_group(np.maximum, largest)

    def _by_group(self, operation: np.ufunc, by_channel: Array) -> Array:
        if not self.group_width:
            return np.asarray(by_channel)
        channels = by_channel.shape[1]
        by_group = operation.reduceat(by_channel, np.arange(0, channels, self.group_width), axis=1)
        if channels < self.group_width:
            return by_group
        return by_group.repeat(self.group_width, 1)[:, :channels]  # the last group may be partial

    def _box(self, visit: Visit) -> Box:
        axes = zip(self.case.sizes.items(), visit.box, strict=True)
        return tuple(slice(0, n) if letter in self.resized else cut for (letter, n), cut in axes)

    def _over_boxes(
        self, operation: np.ufunc, in_box: Callable[..., Array], *factors: Any
    ) -> Array:
        """Combine what `in_box(*factors)` gives in all the boxes that hold parts of these sums."""
        if (visit := current_visit.get()) is None:
            return in_box(*factors)
        box = self._box(visit)

        def share() -> Array:
            if any(factor is PENDING for factor in factors):
                return PENDING
            if shape := np.broadcast_shapes(*map(np.shape, factors)):
                assert all(shape[axis] == box_shape(box)[axis] for axis in self.positions)
            return in_box(*factors)

        cuts, sizes = dict(zip(self.case.sizes, box, strict=True)), dict(self.sizes)
        first = tuple(cut.start // sizes.get(letter, 1) for letter, cut in cuts.items())
        if self.group_width:  # the last group may be partial
            sizes["C"] = min(self.group_width, self.case.sizes["C"] - first[1] * self.group_width)
        addends = math.prod(min(cuts[a].stop - cuts[a].start, n) for a, n in sizes.items())
        count = math.prod(sizes.values())
        if addends == count:
            return share()
        sums = (self.letters, self.group_width, first, operation)
        return visit.total(sums, operation, share, addends, count)
