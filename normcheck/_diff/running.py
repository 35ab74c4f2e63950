"""Carrying out the tasks, in one process or two."""

import heapq
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

from normcheck._core.allocation import keep_freed_memory
from normcheck._core.limits import read_limit
from normcheck._core.picture import Picture
from normcheck._diff.batch import Batch, fits_a_batch
from normcheck._diff.options import Options
from normcheck._diff.pairing.tasks import Task, Unwritten
from normcheck._diff.pairs import Pair
from normcheck._diff.path_filter import FilterUse, PathFilter
from normcheck._diff.results import TensorDiff
from normcheck._diff.sharing import Share
from normcheck._diff.values import compare_pair
from normcheck._store.safety import count_unwritten

PICTURES = 6
# From here on, two processes take the tasks in turns. With fewer, they share the large tensors.
_MANY_TASKS = 100

Position: TypeAlias = tuple[int, int]  # the numbers of a task and of its step
Rank: TypeAlias = tuple[tuple[float, ...], int, int]


@dataclass
class Found:
    entries: list[tuple[Position, TensorDiff]] = field(default_factory=list)
    unwritten: list[tuple[Position, Unwritten]] = field(default_factory=list)
    pictures: list[tuple[Rank, str, Picture | None]] = field(default_factory=list)  # by name
    stored: bool = False  # whether allowed errors that the files hold were used
    filter_use: FilterUse = field(default_factory=FilterUse)


def run_tasks(
    tasks: Sequence[Task], paths: PathFilter, options: Options, share: Share, pictures: bool
) -> Found:
    """The same, however the tasks were shared: in their order, and the worst pictures first."""

    def work(own: Share) -> Found:
        found = _Runner(options, own, pictures).run(tasks)
        found.filter_use = paths.use
        return found

    read_limit("unwritten_bytes")  # a slip in it is an error whatever the files hold
    keep_freed_memory()
    parts = share.run(work, pays=len(tasks) >= _MANY_TASKS)
    whole = Found(
        sorted(entry for part in parts for entry in part.entries),
        sorted(holed for part in parts for holed in part.unwritten),
        heapq.nlargest(PICTURES, (drawn for part in parts for drawn in part.pictures)),
        any(part.stored for part in parts),
    )
    for part in parts:
        whole.filter_use.add(part.filter_use)
    totals: Counter[Path] = Counter()
    for _, holed in whole.unwritten:
        _count(holed, totals)
    return whole


def _count(holed: Unwritten, totals: Counter[Path]) -> None:
    sizes = holed.declared, holed.written, totals[holed.path]
    totals[holed.path] = count_unwritten(holed.path, holed.name, *sizes)


class _Runner:
    def __init__(self, options: Options, share: Share, pictures: bool) -> None:
        self._options, self._share, self._draws = options, share, pictures
        self._found, self._batch = Found(), Batch[Position](options)
        self._worst: list[tuple[Rank, Pair]] = []
        self._unwritten: Counter[Path] = Counter()
        self._left = 1.0  # of the progress of the task at hand

    def run(self, tasks: Sequence[Task]) -> Found:
        """With pictures, the worst few pairs are drawn, while the files are still open."""
        found = self._found
        for number, task in self._share.of(tasks):
            self._left = 1.0
            for place, step in enumerate(task.steps()):
                if isinstance(step, Pair):
                    self._compare((number, place), step)
                elif isinstance(step, TensorDiff):
                    found.entries.append(((number, place), step))
                else:
                    _count(step, self._unwritten)
                    found.unwritten.append(((number, place), step))
            self._advance(1)
        self._empty_batch()
        if self._worst:
            from normcheck._diff.pictures import draw

            found.pictures = [(rank, p.name, draw(p, self._options)) for rank, p in self._worst]
        return found

    def _advance(self, part: float) -> None:
        part = min(part, self._left)
        self._left -= part
        self._share.advance(part)

    def _compare(self, place: Position, pair: Pair) -> None:
        self._found.stored |= bool(pair.allowed)
        if not fits_a_batch(pair):
            share = Share(self._advance, self._share.may_fork)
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
