"""Using the machine well: how many cores there are, threads for one large case, and memory."""

import math
import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path, PurePosixPath
from typing import TypeVar

# The files with a cgroup's quota and its period, in version 2 and in version 1.
_QUOTA_FILES = (("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us"))


def usable_cores(root: Path = Path("/")) -> int:
    """Count the cores that we may use. A container sees all the host's, whatever its quota."""
    affinity = getattr(os, "sched_getaffinity", None)
    return min([len(affinity(0)) if affinity else os.cpu_count() or 1, *_quotas(root)])


def _quotas(root: Path) -> Iterator[int]:
    """Give the number of cores that each of this process's cgroups grants, if it sets one."""
    for folder in _cgroups(root):
        for names in _QUOTA_FILES:
            with suppress(OSError, ValueError):  # without a limit, the quota is "max" or -1
                words = b" ".join((folder / name).read_bytes() for name in names).split()
                quota, period = map(int, words)
                if quota > 0:
                    yield math.ceil(quota / period)


def _cgroups(root: Path) -> Iterator[Path]:
    """Give this process's cgroups and all above them. A container may have its own as the top."""
    with suppress(OSError):
        for line in os.fsdecode((root / "proc/self/cgroup").read_bytes()).splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                own = PurePosixPath(path.lstrip("/"))
                mount = root / "sys/fs/cgroup" / ("cpu" if controllers else "")
                yield from (mount / group for group in (own, *own.parents))


Item = TypeVar("Item")
Result = TypeVar("Result")

# The most elements that all threads work on at a time, so that more cores take no more memory.
_ELEMENTS_IN_FLIGHT = 1 << 20

_threads = ContextVar("threads", default=1)


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    """Let `map_in_threads` use that many. NumPy and SHA-256 release the interpreter's lock."""
    token = _threads.set(count)
    try:
        yield
    finally:
        _threads.reset(token)


def map_in_threads(
    function: Callable[[Item], Result], items: Sequence[Item], elements: int
) -> Iterator[Result]:
    """Like `map`, for items that each hold about `elements`. Few results wait to be taken."""
    threads = min(_threads.get(), len(items), _ELEMENTS_IN_FLIGHT // elements)
    if threads <= 1:
        yield from map(function, items)
        return
    from concurrent.futures import Future, ThreadPoolExecutor

    pool = ThreadPoolExecutor(threads)
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


_RECYCLED_BYTES = 31 << 20  # glibc learns from no block above 32 MiB


@cache
def keep_freed_memory() -> None:
    """Keep glibc from returning each freed array to the system, by freeing a larger one first.

    Faulting those pages in again can take as long as all the arithmetic on them.
    """
    import numpy as np  # not before, as `--help` counts the cores too

    np.empty(_RECYCLED_BYTES, np.uint8)
