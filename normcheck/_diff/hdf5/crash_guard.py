"""Reading in a child process, because HDF5 can crash or spin for ever on a damaged file.

normcheck's own files checksum their metadata. Most other files do not.
"""

import mmap
import os
import signal
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TypeVar

from normcheck._core.errors import NormcheckError
from normcheck._core.limits import read_limit, variable_of
from normcheck._core.processes import ChildDied, child_generator

_CRASHES = ("SIGSEGV", "SIGBUS", "SIGABRT", "SIGFPE", "SIGILL")
_place = mmap.mmap(-1, 4096)  # shared with the child: the file that it is reading

T = TypeVar("T")


def now_reading(path: Path) -> None:
    text = os.fsencode(path)[: len(_place) - 1] + b"\0"
    _place[: len(text)] = text


@contextmanager
def guarded(work: Callable[[], T]) -> Iterator[Callable[[], T]]:
    """Start `work`. Gives a function that waits for its result, or raises its error."""
    seconds = read_limit("stall_seconds")
    if not hasattr(os, "fork"):
        yield work
        return
    try:
        with child_generator(partial(_unless_stalled, work, seconds), "fork") as result:
            yield result
    except ChildDied as death:
        raise _why_dead(death.status, seconds) from None


def _unless_stalled(work: Callable[[], T], seconds: float) -> Generator[T, None, None]:
    def postpone_death(*_: object) -> None:
        # Python runs this only between calls of C code; SIGPROF kills wherever it strikes.
        signal.setitimer(signal.ITIMER_PROF, seconds)

    signal.signal(signal.SIGVTALRM, postpone_death)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds / 20, seconds / 20)
    postpone_death()
    yield work()


def _why_dead(status: int, seconds: float) -> NormcheckError:
    path = os.fsdecode(_place[:].split(b"\0")[0]) or "one of the files"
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
