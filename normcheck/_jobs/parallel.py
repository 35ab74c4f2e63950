"""Many cases on several processes, with their results in order.

The items are cut into batches, which are dealt in turn to this process and its helpers before any
work starts. So no helper waits to be told what to do, and a run is the same every time. This
process walks through the batches in order: it does its own, and for a helper's it waits. A helper
runs ahead only until its pipe is full, so memory stays flat.
"""

import os
import sys
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import TypeAlias, TypeVar

from normcheck._core.errors import NormcheckError
from normcheck._core.machine import usable_cores
from normcheck._core.processes import ChildDied, child_generator

Item = TypeVar("Item")
Result = TypeVar("Result")
Work: TypeAlias = Callable[[Sequence[Item]], list[Result]]  # does one batch
Start: TypeAlias = Callable[[], AbstractContextManager[Work[Item, Result]]]

# A rough cost of checking a case, which only has to tell a short run from a long one.
_SECONDS_PER_CASE = 1e-3
_SECONDS_PER_ELEMENT = 1.2e-7
# A process must have this much to do, to make up for starting its own copy of the kernel.
_SECONDS_PER_PROCESS = 1.0
# Neighbouring cases go together, as they share their random data and a message.
_BATCH_CASES = 128
_BATCH_ELEMENTS = 1 << 19
_THIS_PROCESS = 0  # among the members of a team


def count_cores(jobs: int | None) -> int:
    """What --jobs asks for: a number, or every core for 0 and for None."""
    if jobs is not None and jobs < 0:
        raise NormcheckError(f"--jobs takes a number of processes, or 0 for all, not {jobs}.")
    return jobs or usable_cores()


def count_processes(jobs: int | None, sizes: Sequence[int | None]) -> int:
    """How many processes to give cases of these sizes: unless told, as many as will pay."""
    costs = [_SECONDS_PER_CASE + size * _SECONDS_PER_ELEMENT for size in sizes if size]
    useful = len(costs) if jobs is not None else round(sum(costs) / _SECONDS_PER_PROCESS)
    return max(1, min(count_cores(jobs), useful))


@contextmanager
def form_team(
    items: Sequence[Item],
    sizes: Sequence[int | None],
    processes: int,
    start: Start[Item, Result],
    only_helpers: bool = False,
) -> Iterator[Callable[[Work[Item, Result]], Iterator[Result]]]:
    """Start the helpers. Each enters `start()`, which gives it the function that does a batch.

    The block gets a generator function. It takes this process's own function for a batch, and
    yields each item's result in order.

    An item whose size is None stays in this process, so its result need not pickle. With
    `only_helpers`, all other items go to the helpers, which suits a caller that has enough to do
    with the results.
    """
    first = 1 if only_helpers and processes > 1 else _THIS_PROCESS
    batches = _deal(items, sizes, range(first, processes))
    helpers: dict[int, Callable[[], list[Result]]] = {}  # each waits for that member's next batch

    def results(work: Work[Item, Result]) -> Iterator[Result]:
        try:
            for member, batch in batches:
                yield from work(batch) if member == _THIS_PROCESS else helpers[member]()
        except ChildDied:
            raise NormcheckError(
                "a worker process was killed, perhaps for want of memory. Run with --jobs 1."
            ) from None

    # A fork spares each helper the imports and the specs, but is safe only without threads.
    can_fork = sys.platform == "linux" and hasattr(os, "fork") and threading.active_count() == 1
    with ExitStack() as stack:
        for member in sorted({member for member, _ in batches} - {_THIS_PROCESS}):
            share = [batch for owner, batch in batches if owner == member]
            helper = child_generator(partial(_help, start, share), "fork" if can_fork else "spawn")
            helpers[member] = stack.enter_context(helper)
        yield results


def _deal(
    items: Sequence[Item], sizes: Sequence[int | None], members: range
) -> list[tuple[int, list[Item]]]:
    """Cut the items into batches, and give those to the members in turn.

    Each member gets four batches or more, so that one slow batch does not leave the others idle.
    """
    most = max(1, min(_BATCH_CASES, len(items) // (4 * len(members))))
    batches: list[tuple[int, list[Item]]] = []
    room = turn = 0
    for item, size in zip(items, sizes, strict=True):
        if size is None:
            batches.append((_THIS_PROCESS, [item]))
            room = 0
        elif size <= room and len(batches[-1][1]) < most:
            batches[-1][1].append(item)
            room -= size
        else:
            batches.append((members[turn % len(members)], [item]))
            room, turn = _BATCH_ELEMENTS - size, turn + 1
    return batches


def _help(start: Start[Item, Result], share: list[list[Item]]) -> Generator[list[Result]]:
    with start() as work:
        yield from map(work, share)
