"""From a pair of tensors to its entry in the report, box by box."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from normcheck._arrays.nodes import FileTensor
from normcheck._core.boxes import Box, box_shape
from normcheck._core.case import Tolerance
from normcheck._core.dtypes import INT8, Array
from normcheck._diff.measuring import (
    MEASURED_ELEMENTS,
    Criterion,
    Locate,
    PairTally,
    figures,
    measure,
    mismatches,
)
from normcheck._diff.options import DiffOptions
from normcheck._diff.pairs import LARGEST_BOX_BYTES, Pair, Traversal, side_of
from normcheck._diff.results import Figures, TensorDiff, Verdict
from normcheck._diff.screens import IntegerScreen, Screen, can_screen
from normcheck._diff.sharing import ALONE, WorkShare

_SCREENED_ELEMENTS = 1 << 17  # in one block, so that a screen's arrays stay in the cache
# From this many elements a second process saves more than its start costs. Chunks are slower to
# read, so of those a sixteenth will do.
_WORTH_A_PROCESS = 1 << 23


def compare_pair(pair: Pair, options: DiffOptions, share: WorkShare = ALONE) -> TensorDiff:
    if entry := unmeasured_entry(pair):
        return entry
    comparison = PairComparison(pair, options)
    return entry_of(pair, comparison.run(share), comparison.is_numeric)


def unmeasured_entry(pair: Pair) -> TensorDiff | None:
    """Make the entry of a pair that cannot be compared or has no elements; else return None."""
    a, b = side_of(pair.a), side_of(pair.b)
    verdict: Verdict
    if a.shape != b.shape:
        verdict, reason = "shape", _why_shapes_differ(pair)
    elif a.shape is None or not math.prod(a.shape):
        return entry_of(pair, Figures())
    elif not _are_comparable(pair.a, pair.b):
        verdict, reason = "type", f"A holds {a.dtype}, B holds {b.dtype}"
    else:
        return None
    return TensorDiff(pair.name, verdict, reason, a, b, pair.axes, paired_with=pair.paired_with)


def entry_of(pair: Pair, found: Figures, numeric: bool = True) -> TensorDiff:
    verdict = _verdict(found, pair.conclusive)
    sides = side_of(pair.a), side_of(pair.b)
    return TensorDiff(pair.name, verdict, "", *sides, pair.axes, found, numeric, pair.paired_with)


def criterion_for(pair: Pair, options: DiffOptions) -> Criterion:
    """Between two float types, an ulp is that of the coarser one."""
    floats = [tensor.element.precision for tensor in (pair.a, pair.b) if tensor.element.precision]
    coarser = min(floats, key=lambda dtype: dtype.precision, default=INT8)
    return Criterion(Tolerance(**options.tolerance), coarser, options.exact)


def _verdict(found: Figures, conclusive: bool) -> Verdict:
    if found.over:
        return "differs"
    if not found.max_abs_error and not found.unjudged:
        return "equal"
    return "within" if conclusive and found.unjudged < found.elements else "inconclusive"


def _why_shapes_differ(pair: Pair) -> str:
    def describe(tensor: FileTensor) -> str:
        shape = side_of(tensor).shape
        return "null" if shape is None else f"{list(shape)}" if shape else "a scalar"

    reason = f"A is {describe(pair.a)}, B is {describe(pair.b)}"
    if pair.a.layout and pair.b.layout:
        return f"{reason}, in logical order"
    if pair.a.layout or pair.b.layout:
        side = "A" if pair.a.layout else "B"
        return f"{reason}; only {side} has a layout, and is in logical order"
    return reason


def _are_comparable(a: FileTensor, b: FileTensor) -> bool:
    kinds = {a.element.kind, b.element.kind}
    if "other" in kinds:
        return a.element.name == b.element.name
    return len(kinds) == 1 or kinds == {"number", "code"}


class PairComparison:
    """The comparison of one pair, box by box, which two processes may share."""

    def __init__(self, pair: Pair, options: DiffOptions) -> None:
        self.pair, self.a, self.b = pair, pair.a, pair.b
        self.is_numeric = all(t.element.kind in ("number", "lists") for t in (pair.a, pair.b))
        self.criterion = criterion_for(pair, options)
        self.traversal = Traversal(pair.a, pair.b)

    def run(self, share: WorkShare) -> Figures:
        elements = math.prod(self.traversal.shape)

        def work(own: WorkShare) -> PairTally:
            worker = _BoxWorker(self)
            for number, box in own.of(self.traversal.boxes()):
                worker.add(number, box)
                own.advance(math.prod(box_shape(box)) / elements)
            return worker.tally

        chunked = max(math.prod(self.a.grain), math.prod(self.b.grain)) > 1
        large = elements * (16 if chunked else 1) >= _WORTH_A_PROCESS
        return figures(share.run(work, large and self.traversal.box_bytes <= LARGEST_BOX_BYTES))


class _BoxWorker:
    """Adds the boxes of one process to its tally."""

    def __init__(self, comparison: PairComparison) -> None:
        self.tally = PairTally()
        self._comparison = comparison
        self._screen: Screen | IntegerScreen | None = None

    def add(self, number: int, box: Box) -> None:
        comparison, traversal = self._comparison, self._comparison.traversal
        self.tally.box = number
        a, b = traversal.flat(comparison.a.values[box]), traversal.flat(comparison.b.values[box])
        locate = partial(traversal.index, box)
        if comparison.b.element.kind == "lists":
            self._add_lists(a, b, locate)
        elif comparison.is_numeric:
            stored = comparison.pair.allowed_in(box)
            self._add_numbers(a, b, None if stored is None else traversal.flat(stored), locate)
        else:
            self._add_others(a, b, locate)

    def _add_numbers(self, a: Array, b: Array, stored: Array | None, locate: Locate) -> None:
        screen = self._screen_for(a, b)
        step = _SCREENED_ELEMENTS * (4 if isinstance(screen, IntegerScreen) else 1)
        for start, block in _blocks(0, a.size, step):
            allowed = None if stored is None else stored[block]
            if screen and screen.add(
                self.tally, a[block], b[block], _shifted(locate, start), allowed
            ):
                continue
            for first, part in _blocks(start, block.stop, MEASURED_ELEMENTS):
                allowed = None if stored is None else stored[part]
                errors = measure(a[part], b[part], self._comparison.criterion, allowed)
                self.tally.add_block(a[part], b[part], errors, _shifted(locate, first))

    def _screen_for(self, a: Array, b: Array) -> Screen | IntegerScreen | None:
        comparison, kinds = self._comparison, {a.dtype.kind, b.dtype.kind}
        if a.size < MEASURED_ELEMENTS or max(a.itemsize, b.itemsize) > 8:
            return None
        if self._screen is None and kinds <= {"i", "u"}:
            self._screen = IntegerScreen(comparison.criterion)
        elif self._screen is None and kinds == {"f"} and can_screen(comparison.criterion):
            wide = 8 in (a.itemsize, b.itemsize)
            same_type = comparison.a.element.name == comparison.b.element.name
            self._screen = Screen(comparison.criterion, wide, same_type, _SCREENED_ELEMENTS)
        return self._screen

    def _add_lists(self, a: Array, b: Array, locate: Locate) -> None:
        """Compare lists of one length value by value. Two of unequal lengths are one mismatch."""
        lengths = [np.array([values.size for values in lists]) for lists in (a, b)]
        uneven = np.flatnonzero(lengths[0] != lengths[1])
        words = [np.char.mod("a list of %d", each[uneven]) for each in lengths]
        unequal = mismatches(np.ones(uneven.size, bool))
        self.tally.add_block(words[0], words[1], unequal, lambda n: locate(int(uneven[n])))
        even = np.flatnonzero((lengths[0] == lengths[1]) & (lengths[0] > 0))
        if not even.size:
            return
        starts = np.cumsum(lengths[0][even]) - lengths[0][even]

        def locate_value(position: int) -> tuple[int, ...]:
            number = int(np.searchsorted(starts, position, "right")) - 1
            return *locate(int(even[number])), position - int(starts[number])

        self._add_numbers(
            np.concatenate(a[even], axis=None),
            np.concatenate(b[even], axis=None),
            None,
            locate_value,
        )

    def _add_others(self, a: Array, b: Array, locate: Locate) -> None:
        labels = [self._comparison.a.element.labels, self._comparison.b.element.labels]
        if all(labels):
            a, b = (
                np.array([names.get(code, code) for code in codes.tolist()], object)
                for names, codes in zip(labels, (a, b), strict=True)
            )
        if a.dtype.kind in "biufc":
            unequal = measure(a, b, Criterion(Tolerance(), INT8)).ratio > 1
        else:
            unequal = np.asarray(a != b)
        self.tally.add_block(a, b, mismatches(unequal), locate)


def _blocks(start: int, stop: int, step: int) -> Iterator[tuple[int, slice]]:
    return ((first, slice(first, min(first + step, stop))) for first in range(start, stop, step))


def _shifted(locate: Locate, start: int) -> Locate:
    return lambda position: locate(start + position)
