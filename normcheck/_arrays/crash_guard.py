"""Reading in a child process, because HDF5 can crash or spin for ever on a damaged file.

normcheck's own files checksum their metadata. Most other files do not.
"""

import mmap
import os
import signal
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from pathlib import Path
from typing import TypeVar

from normcheck._core.errors import NormcheckError
from normcheck._core.limits import read_limit, variable_of
from normcheck._core.processes import ChildDied, child_generator

_CRASHES = ("SIGSEGV", "SIGBUS", "SIGABRT", "SIGFPE", "SIGILL")
_PLACE_BYTES = 4096
_place = mmap.mmap(-1, _PLACE_BYTES)  # shared with the parent: the file that is being read

T = TypeVar("T")


def now_reading(path: Path) -> None:
    """Tell the parent which file to blame, should this process crash or hang."""
    text = _terminated(str(path))
    _place[: len(text)] = text


@lru_cache
def _terminated(path: str) -> bytes:
    return os.fsencode(path)[: _PLACE_BYTES - 1] + b"\0"


@contextmanager
def guarded(work: Callable[[], T]) -> Iterator[Callable[[], T]]:
    """Start `work` in a child. Gives a function that waits for its result, or raises its error."""
    seconds = read_limit("stall_seconds")
    if not hasattr(os, "fork"):
        yield work
        return
    place = mmap.mmap(-1, _PLACE_BYTES)
    try:
        with child_generator(partial(_unless_stalled, work, seconds, place), "fork") as result:
            yield result
    except ChildDied as death:
        raise _why_dead(death.status, seconds, place) from None


def _unless_stalled(
    work: Callable[[], T], seconds: float, place: mmap.mmap
) -> Generator[T, None, None]:
    """Do the work, and die if one call of C code outlasts `seconds` of processor time.

    One timer kills the process. Another, twenty times as fast, winds it up again, but its handler
    is Python code, which runs only between the calls of C code.
    """
    global _place
    _place = place

    def postpone_death(*_: object) -> None:
        signal.setitimer(signal.ITIMER_PROF, seconds)

    signal.signal(signal.SIGVTALRM, postpone_death)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds / 20, seconds / 20)
    postpone_death()
    yield work()


def _why_dead(status: int, seconds: float, place: mmap.mmap) -> NormcheckError:
    path = os.fsdecode(place[:].split(b"\0")[0]) or "one of the files"
    name = signal.Signals(-status).name if status < 0 else f"status {status}"
    if name == "SIGPROF":
        return NormcheckError(
            f"{path} is damaged: HDF5 was stuck in it for the limit of {seconds:g} s. Fetch it or "
            f"write it again. If it is sound and has chunks of gigabytes, raise "
            f"{variable_of('stall_seconds')}."
        )
    if name in _CRASHES:
        return NormcheckError(
            f"{path} is damaged: HDF5 crashed on it ({name}). Fetch it or write it again."
        )
    return NormcheckError(
        f"reading {path} was cut short ({name}). Check that the machine has memory to spare."
    )
