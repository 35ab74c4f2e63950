"""Threads for the boxes of one large case. NumPy and SHA-256 release the interpreter's lock."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# The most elements that all threads work on at a time, so that more cores take no more memory.
_ELEMENTS_IN_FLIGHT = 1 << 20

_threads = ContextVar("threads", default=1)


@contextmanager
def using_threads(count: int) -> Iterator[None]:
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
