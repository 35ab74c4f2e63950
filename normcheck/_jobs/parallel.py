"""Many cases on several processes, with their results in order."""

import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any, Generic, TypeAlias, TypeVar

from normcheck._core.errors import NormcheckError

Item = TypeVar("Item")
Result = TypeVar("Result")
Work: TypeAlias = Callable[[Sequence[Item]], list[Result]]  # does one batch

_SECONDS_PER_CASE = 1e-3
_SECONDS_PER_ELEMENT = 5e-8
# A process must have this much to do, to make up for starting its own copy of the kernel.
_SECONDS_PER_PROCESS = 1.0
# Neighbouring cases go together, as they share their random data and a message.
_BATCH_CASES = 48
_BATCH_ELEMENTS = 1 << 19
_GRACE_SECONDS = 10


def count_cores(jobs: int | None) -> int:
    """What --jobs asks for: a number, or every core for 0 and for None."""
    if jobs is not None and jobs < 0:
        raise NormcheckError(f"--jobs takes a number of processes, or 0 for all, not {jobs}.")
    affinity = getattr(os, "sched_getaffinity", None)
    return jobs or (len(affinity(0)) if affinity else os.cpu_count() or 1)


def count_processes(jobs: int | None, sizes: Sequence[int]) -> int:
    """How many processes to give cases of these sizes: unless told, as many as will pay."""
    seconds = len(sizes) * _SECONDS_PER_CASE + sum(sizes) * _SECONDS_PER_ELEMENT
    useful = len(sizes) if jobs is not None else int(seconds / _SECONDS_PER_PROCESS)
    return max(1, min(count_cores(jobs), useful))


class Team(Generic[Item, Result]):
    """This process and its helpers, each with a fixed share of the items."""

    def __init__(self, batches: list[tuple[int, list[Item]]]) -> None:
        self._batches = batches  # each with its member; 0 is this process
        self._pipes: dict[int, Any] = {}

    def results(self, work: Work[Item, Result]) -> Iterator[Result]:
        """A result for each item, in order. `work` does this process's share."""
        for member, items in self._batches:
            yield from self._receive(member) if member else work(items)

    def _receive(self, member: int) -> list[Result]:
        try:
            message: list[Result] | Exception = self._pipes[member].recv()
        except (EOFError, OSError):
            raise NormcheckError(
                "a worker process was killed, perhaps for want of memory. Run with --jobs 1."
            ) from None
        if isinstance(message, Exception):
            raise message
        return message


@contextmanager
def form_team(
    items: Sequence[Item],
    sizes: Sequence[int | None],
    processes: int,
    start: Callable[[], AbstractContextManager[Work[Item, Result]]],
    only_helpers: bool = False,
) -> Iterator[Team[Item, Result]]:
    """Share out `items`. In each helper, `start` gives the function that does the work.

    An item whose size is None stays in this process, so its result need not pickle. With
    `only_helpers` no other does, for a caller that has enough to do with the results.
    """
    team = Team[Item, Result](_deal(items, sizes, range(only_helpers and processes > 1, processes)))
    helpers = []
    grace = 0
    try:
        for member in sorted({member for member, _ in team._batches} - {0}):
            share = [batch for owner, batch in team._batches if owner == member]
            context = _process_context()
            team._pipes[member], theirs = context.Pipe()
            arguments = (start, share, theirs, list(team._pipes.values()))
            helper = context.Process(target=_help, args=arguments)
            helper.start()
            helpers.append(helper)
            theirs.close()
        yield team
        grace = _GRACE_SECONDS
    finally:
        for pipe in team._pipes.values():
            pipe.close()
        for helper in helpers:
            helper.join(grace)
            helper.terminate()
        for helper in helpers:
            helper.join(_GRACE_SECONDS)
            helper.kill()


def _deal(
    items: Sequence[Item], sizes: Sequence[int | None], members: range
) -> list[tuple[int, list[Item]]]:
    most = max(1, min(_BATCH_CASES, len(items) // (4 * len(members))))
    batches: list[tuple[int, list[Item]]] = []
    room = turn = 0
    for item, size in zip(items, sizes, strict=True):
        if size is None:
            batches.append((0, [item]))
            room = 0
        elif size <= room and len(batches[-1][1]) < most:
            batches[-1][1].append(item)
            room -= size
        else:
            batches.append((members[turn % len(members)], [item]))
            room, turn = _BATCH_ELEMENTS - size, turn + 1
    return batches


def _process_context() -> Any:
    import multiprocessing

    # A fork spares each helper the imports and the specs, but is safe only without threads.
    can_fork = sys.platform == "linux" and threading.active_count() == 1
    return multiprocessing.get_context("fork" if can_fork else "spawn")


def _end_with_parent() -> None:
    """Also when it is killed outright, while a kernel hangs here."""
    import multiprocessing

    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)


def _help(
    start: Callable[[], AbstractContextManager[Work[Item, Result]]],
    share: list[list[Item]],
    pipe: Any,
    parents_pipes: list[Any],
) -> None:
    # The parent decides when to stop. Unlike SIG_IGN, a handler is not inherited by a kernel.
    signal.signal(signal.SIGINT, lambda *_: None)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    threading.Thread(target=_end_with_parent, daemon=True).start()
    # Open copies would keep a full pipe from breaking when the parent closes it.
    for inherited in parents_pipes:
        inherited.close()
    try:
        with start() as work:
            for batch in share:
                pipe.send(work(batch))
    except Exception as error:
        error.add_note(traceback.format_exc())
        with suppress(OSError):
            pipe.send(error)
