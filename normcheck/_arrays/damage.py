"""Files that cannot be read: saying why, and outliving a reader that crashes or hangs on them.

HDF5 can do either on a damaged file. normcheck's own files checksum their metadata, but most other
files do not, so those are read in a child process.
"""

import mmap
import os
import signal
import stat
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from pathlib import Path
from typing import TypeVar

from normcheck._core.errors import LFS_POINTER, NormcheckError, lfs_pointer
from normcheck._core.limits import read_limit, variable_of
from normcheck._core.processes import ChildDied, child_generator

_CRASHES = ("SIGSEGV", "SIGBUS", "SIGABRT", "SIGFPE", "SIGILL")
_PLACE_BYTES = 4096
_place = mmap.mmap(-1, _PLACE_BYTES)  # shared with the parent: the file that is being read

T = TypeVar("T")


def damaged(path: Path | str, cause: str) -> NormcheckError:
    return NormcheckError(
        f"{path} is damaged: {cause}. Fetch it again, or delete it and write it anew."
    )


def first_bytes(path: Path) -> bytes:
    """Read how a file starts, and refuse what is no file of any format."""
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            kind = "a folder" if path.is_dir() else "a pipe or a device"
            raise NormcheckError(f"{path} is {kind}. Give a file.")
        with path.open("rb") as file:
            start = file.read(64)
    except FileNotFoundError:
        raise NormcheckError(f"{path}: no such file. Check the path.") from None
    except OSError as error:
        raise NormcheckError(f"cannot read {path}: {error.strerror}.") from error
    if start.startswith(LFS_POINTER):
        raise lfs_pointer(path)
    return start


def now_reading(path: Path) -> None:
    """Tell the parent which file to blame, should this process crash or hang."""
    text = _terminated(path)
    _place[: len(text)] = text


@lru_cache
def _terminated(path: Path) -> bytes:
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


def run_guarded(work: Callable[..., T], *arguments: object) -> T:
    with guarded(partial(work, *arguments)) as result:
        return result()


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
        return damaged(path, f"HDF5 crashed on it ({name})")
    return NormcheckError(
        f"reading {path} was cut short ({name}). Check that the machine has memory to spare."
    )
