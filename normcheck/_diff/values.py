"""One pair of tensors, compared block by block."""

import math
import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from normcheck._core.boxes import Box, box_shape
from normcheck._core.case import Tolerance
from normcheck._core.dtypes import INT8, Array
from normcheck._diff.measure import MEASURED_ELEMENTS, Criterion, measure, mismatches
from normcheck._diff.options import Options
from normcheck._diff.results import Figures, TensorDiff, Verdict
from normcheck._diff.screen import Screen, can_screen
from normcheck._diff.tally import Locate, PairTally, figures
from normcheck._diff.tensors import Comparand, Pair
from normcheck._diff.traversal import LARGEST_BOX_BYTES, Traversal

_SCREENED_ELEMENTS = 1 << 17
_WORTH_A_THREAD = 1 << 21  # elements


def compare_pair(pair: Pair, options: Options, advance: Callable[[int], None]) -> TensorDiff:
    a, b = pair.a.side, pair.b.side
    entry = TensorDiff(pair.name, "equal", "", a, b, pair.axes, paired_with=pair.paired_with)
    if a.shape != b.shape:
        return replace(entry, verdict="shape", reason=_why_shapes_differ(pair))
    if a.shape is None or not math.prod(a.shape):
        return replace(entry, figures=Figures())
    if not _are_comparable(pair.a, pair.b):
        return replace(entry, verdict="type", reason=f"A holds {a.dtype}, B holds {b.dtype}")
    comparison = PairComparison(pair, options)
    found = comparison.run(advance)
    verdict = _verdict(found, pair.conclusive or not comparison.allowed)
    return replace(entry, verdict=verdict, figures=found, numeric=comparison.is_numeric)


def _verdict(found: Figures, conclusive: bool) -> Verdict:
    if found.over:
        return "differs"
    if not found.max_abs_error and not found.unjudged:
        return "equal"
    return "within" if conclusive and found.unjudged < found.elements else "inconclusive"


def _why_shapes_differ(pair: Pair) -> str:
    def describe(tensor: Comparand) -> str:
        shape = tensor.side.shape
        return "null" if shape is None else f"{list(shape)}" if shape else "a scalar"

    reason = f"A is {describe(pair.a)}, B is {describe(pair.b)}"
    if pair.a.layout and pair.b.layout:
        return f"{reason}, in logical order"
    if pair.a.layout or pair.b.layout:
        side = "A" if pair.a.layout else "B"
        return f"{reason}; only {side} has a layout, and is in logical order"
    return reason


def _are_comparable(a: Comparand, b: Comparand) -> bool:
    kinds = {a.element.kind, b.element.kind}
    if "other" in kinds:
        return a.element.name == b.element.name
    return len(kinds) == 1 or kinds == {"number", "code"}


class PairComparison:
    def __init__(self, pair: Pair, options: Options) -> None:
        self.a, self.b = pair.a, pair.b
        self.allowed = pair.allowed if options.by_bound else ()
        elements = (pair.a.element, pair.b.element)
        self.is_numeric = all(element.kind in ("number", "lists") for element in elements)
        floats = [element.precision for element in elements if element.precision]
        coarser = min(floats, key=lambda dtype: dtype.precision, default=INT8)
        self.criterion = Criterion(Tolerance(**options.tolerance), coarser, options.exact)
        self.traversal = Traversal(pair.a, pair.b)

    def run(self, advance: Callable[[int], None]) -> Figures:
        """Each thread takes the next box. One can compute while the other is in HDF5."""
        boxes, lock, stop = enumerate(self.traversal.boxes()), threading.Lock(), threading.Event()

        def work() -> PairTally:
            worker = _Worker(self)
            try:
                while not stop.is_set():
                    with lock:
                        number, box = next(boxes, (0, None))
                    if box is None:
                        break
                    worker.add(number, box)
                    with lock:
                        advance(math.prod(box_shape(box)))
            finally:
                stop.set()
            return worker.tally

        small = math.prod(self.traversal.shape) < _WORTH_A_THREAD
        if small or self.b.element.kind != "number" or self.traversal.box_bytes > LARGEST_BOX_BYTES:
            return figures([work()])
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(1) as pool:
            other = pool.submit(work)
            return figures([work(), other.result()])

    def stored(self, box: Box) -> Array | None:
        parts = [np.asarray(allowed[box], np.float64) for allowed in self.allowed]
        with np.errstate(over="ignore"):
            return np.add.reduce(parts) if parts else None


class _Worker:
    def __init__(self, comparison: PairComparison) -> None:
        self.tally = PairTally()
        self._comparison = comparison
        self._screen: Screen | None = None

    def add(self, number: int, box: Box) -> None:
        comparison, traversal = self._comparison, self._comparison.traversal
        self.tally.box = number
        a, b = traversal.flat(comparison.a.values[box]), traversal.flat(comparison.b.values[box])
        locate = partial(traversal.index, box)
        if comparison.b.element.kind == "lists":
            self._add_lists(a, b, locate)
        elif comparison.is_numeric:
            stored = comparison.stored(box)
            self._add_numbers(a, b, None if stored is None else traversal.flat(stored), locate)
        else:
            self._add_others(a, b, locate)

    def _add_numbers(self, a: Array, b: Array, stored: Array | None, locate: Locate) -> None:
        screen = self._screen_for(a, b) if stored is None else None
        for start, block in _blocks(0, a.size, _SCREENED_ELEMENTS):
            if screen and screen.add(self.tally, a[block], b[block], _shifted(locate, start)):
                continue
            for first, part in _blocks(start, block.stop, MEASURED_ELEMENTS):
                allowed = None if stored is None else stored[part]
                errors = measure(a[part], b[part], self._comparison.criterion, allowed)
                self.tally.add_block(a[part], b[part], errors, _shifted(locate, first))

    def _screen_for(self, a: Array, b: Array) -> Screen | None:
        comparison = self._comparison
        floats = all(values.dtype.kind == "f" and values.itemsize <= 8 for values in (a, b))
        if not floats or a.size < MEASURED_ELEMENTS or not can_screen(comparison.criterion):
            return None
        if self._screen is None:
            wide = 8 in (a.itemsize, b.itemsize)
            same_type = comparison.a.element.name == comparison.b.element.name
            self._screen = Screen(comparison.criterion, wide, same_type, _SCREENED_ELEMENTS)
        return self._screen

    def _add_lists(self, a: Array, b: Array, locate: Locate) -> None:
        """Lists of one length are compared value by value; others count as one mismatch."""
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

        self._add_numbers(np.concatenate(a[even]), np.concatenate(b[even]), None, locate_value)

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
