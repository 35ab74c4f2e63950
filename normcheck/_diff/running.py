"""Carrying out the tasks, in one process or two, and drawing the worst pairs."""

import heapq
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

import numpy as np

from normcheck._core.boxes import box_shape, split, within
from normcheck._core.limits import count_unwritten, read_limit
from normcheck._core.machine import keep_freed_memory, using_threads
from normcheck._core.picture import Picture, Scale
from normcheck._core.picture_builder import HistogramBuilder, candidates, most_telling
from normcheck._diff.batches import Batch, fits_a_batch
from normcheck._diff.comparing import compare_pair, criterion_for
from normcheck._diff.measuring import measure
from normcheck._diff.options import DiffOptions
from normcheck._diff.pairs import DiffTask, Pair, Traversal, Unwritten
from normcheck._diff.path_filter import FilterUse, PathFilter
from normcheck._diff.results import Change, TensorDiff
from normcheck._diff.sharing import WorkShare

PICTURES = 6  # of the worst pairs; each costs a second pass over its values
# From here on, two processes take the tasks in turns. With fewer, they share the large tensors.
_MANY_TASKS = 100

Position: TypeAlias = tuple[int, int]  # the numbers of a task and of its step
Rank: TypeAlias = tuple[tuple[float, ...], int, int]  # a severity, then the position negated


@dataclass
class TaskResults:
    """What some tasks came to. Each item has its position, so that shares can be merged."""

    entries: list[tuple[Position, TensorDiff]] = field(default_factory=list)
    unwritten: list[tuple[Position, Unwritten]] = field(default_factory=list)
    pictures: list[tuple[Rank, str, Picture | None]] = field(default_factory=list)  # by name
    changes: list[tuple[Position, Change]] = field(default_factory=list)
    stored: bool = False  # whether allowed errors that the files hold were used
    filter_use: FilterUse = field(default_factory=FilterUse)


def run_tasks(
    tasks: Sequence[DiffTask],
    paths: PathFilter,
    options: DiffOptions,
    share: WorkShare,
    pictures: bool,
) -> TaskResults:
    """Carry out the tasks. The results are in the tasks' order, however those were shared."""

    def work(own: WorkShare) -> TaskResults:
        # With few tasks, the second core helps with the checksums of large tensors.
        with using_threads(2 if own.may_fork else 1):
            found = _TaskRunner(options, own, pictures).run(tasks)
        found.filter_use = paths.use
        return found

    read_limit("unwritten_bytes")  # a slip in it is an error whatever the files hold
    keep_freed_memory()
    parts = share.run(work, pays=len(tasks) >= _MANY_TASKS)
    whole = TaskResults(
        sorted(entry for part in parts for entry in part.entries),
        sorted(holed for part in parts for holed in part.unwritten),
        heapq.nlargest(PICTURES, (drawn for part in parts for drawn in part.pictures)),
        sorted(change for part in parts for change in part.changes),
        any(part.stored for part in parts),
    )
    for part in parts:
        whole.filter_use.add(part.filter_use)
    # Each process has held its own share to the limit on unwritten bytes. So must their sum be.
    totals: Counter[Path] = Counter()
    for _, holed in whole.unwritten:
        _count_unwritten(holed, totals)
    return whole


def _count_unwritten(holed: Unwritten, totals: Counter[Path]) -> None:
    sizes = holed.declared, holed.written, totals[holed.path]
    totals[holed.path] = count_unwritten(holed.path, holed.name, *sizes)


class _TaskRunner:
    def __init__(self, options: DiffOptions, share: WorkShare, pictures: bool) -> None:
        self._options, self._share, self._draws = options, share, pictures
        self._found, self._batch = TaskResults(), Batch[Position](options)
        self._worst: list[tuple[Rank, Pair]] = []
        self._unwritten: Counter[Path] = Counter()
        self._left = 1.0  # of the progress of the task at hand

    def run(self, tasks: Sequence[DiffTask]) -> TaskResults:
        """Carry out our share. The worst pairs are drawn now, while the files are still open."""
        found = self._found
        for number, task in self._share.of(tasks):
            self._left = 1.0
            for place, step in enumerate(task.steps()):
                if isinstance(step, Pair):
                    self._compare((number, place), step)
                elif isinstance(step, TensorDiff):
                    found.entries.append(((number, place), step))
                elif isinstance(step, Change):
                    found.changes.append(((number, place), step))
                else:
                    _count_unwritten(step, self._unwritten)
                    found.unwritten.append(((number, place), step))
            self._advance(1)
        self._empty_batch()
        found.pictures = [(rank, p.name, draw(p, self._options)) for rank, p in self._worst]
        return found

    def _advance(self, part: float) -> None:
        part = min(part, self._left)
        self._left -= part
        self._share.advance(part)

    def _compare(self, place: Position, pair: Pair) -> None:
        self._found.stored |= bool(pair.allowed)
        if not fits_a_batch(pair):
            share = WorkShare(self._advance, self._share.may_fork)
            self._keep(place, pair, compare_pair(pair, self._options, share))
        elif self._batch.add(place, pair):
            self._empty_batch()

    def _empty_batch(self) -> None:
        for measured in self._batch.empty():
            self._keep(*measured)

    def _keep(self, place: Position, pair: Pair, entry: TensorDiff) -> None:
        self._found.entries.append((place, entry))
        if self._draws and entry.numeric and entry.figures and entry.figures.worst:
            ranked = (entry.severity, -place[0], -place[1]), pair
            self._worst = heapq.nlargest(PICTURES, [*self._worst, ranked])


def draw(pair: Pair, options: DiffOptions) -> Picture | None:
    """Make a pair's heat map and histogram, in a second pass over its values."""
    shape = pair.b.values.shape
    if math.prod(shape) < 2 or {pair.a.element.kind, pair.b.element.kind} != {"number"}:
        return None
    criterion = criterion_for(pair, options)
    layouts = (tensor.layout for tensor in (pair.b, pair.a) if tensor.layout)
    block = next((layout.block for layout in layouts if layout.block), 0)
    names = pair.axes or [f"axis{number}" for number in range(len(shape))]
    scales = [
        Scale(n, size, edge=block if n == "C" else 0) for n, size in zip(names, shape, strict=True)
    ]
    maps = candidates(scales)
    histogram = HistogramBuilder("steps" if criterion.unit.is_integer else "ulps")
    for box in Traversal(pair.a, pair.b).boxes():
        a, b, stored = pair.a.values[box], pair.b.values[box], pair.allowed_in(box)
        for part in split(box_shape(box)):
            allowed = None if stored is None else stored[part].ravel()
            errors = measure(a[part].ravel(), b[part].ravel(), criterion, allowed)
            ratio = np.where(np.isnan(errors.allowed), np.nan, errors.ratio)
            histogram.add(errors.ulps, ratio)
            for builder in maps:
                builder.add(within(box, part), ratio.reshape(box_shape(part)))
    return Picture(pair.name.rpartition("/")[2], most_telling(maps), histogram.build())
