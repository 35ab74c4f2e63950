"""Reading in a child process, because HDF5 can crash or spin for ever on a damaged file.

normcheck's own files checksum their metadata. Most other files do not.
"""

import atexit
import mmap
import os
import pickle
import select
import signal
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NoReturn, TypeVar

from normcheck._core.errors import NormcheckError

STALL_VARIABLE = "NORMCHECK_MAX_STALL_SECONDS"
STALL_SECONDS = 10.0  # of processor time within one call of HDF5, so a slow disk does not count

_CRASHES = ("SIGSEGV", "SIGBUS", "SIGABRT", "SIGFPE", "SIGILL")
_place = mmap.mmap(-1, 4096)  # shared with the child: the file that it is reading

T = TypeVar("T")


def now_reading(path: Path) -> None:
    text = os.fsencode(path)[: len(_place) - 1] + b"\0"
    _place[: len(text)] = text


class Guard:
    """A child process for one piece of work. It runs `prepare` while it waits to be given that."""

    def __init__(self, prepare: Callable[[], object]) -> None:
        self._seconds = _stall_seconds()
        self._child = 0
        if not hasattr(os, "fork"):
            return
        (orders, self._orders), (self._answers, answers) = _pipe(), _pipe()
        parent, self._child = os.getpid(), os.fork()
        if self._child == 0:
            self._close_pipes()
            _serve(prepare, orders, answers, self._seconds, parent)
        orders.close()
        answers.close()
        atexit.register(self.close)

    def start(self, work: Callable[[], T]) -> Callable[[], T]:
        """The function that this returns waits for the result of `work`, or raises its error."""
        if not self._child:
            return work
        with suppress(BrokenPipeError), self._orders:
            pickle.dump(work, self._orders)

        def result() -> T:
            try:
                outcome: T | BaseException = pickle.load(self._answers)
            except (EOFError, pickle.UnpicklingError):
                status, self._child = os.waitpid(self._child, 0)[1], 0
                raise _why_dead(os.waitstatus_to_exitcode(status), self._seconds) from None
            finally:
                self.close()
            if isinstance(outcome, BaseException):
                raise outcome
            return outcome

        return result

    def close(self) -> None:
        if self._child:
            # First a moment to unwind, or a progress bar would leave the cursor hidden.
            os.kill(self._child, signal.SIGUSR1)
            select.select([self._answers], [], [], 0.5)
            os.kill(self._child, signal.SIGKILL)
            os.waitpid(self._child, 0)
            self._child = 0
            self._close_pipes()

    def _close_pipes(self) -> None:
        self._orders.close()
        self._answers.close()


def _pipe() -> tuple[BinaryIO, BinaryIO]:
    reader, writer = os.pipe()
    return os.fdopen(reader, "rb"), os.fdopen(writer, "wb")


def _serve(
    prepare: Callable[[], object], orders: BinaryIO, answers: BinaryIO, seconds: float, parent: int
) -> NoReturn:
    def wind_up(*_: object) -> None:
        # Python runs this only between calls of C code; SIGPROF kills wherever it strikes.
        signal.setitimer(signal.ITIMER_PROF, seconds)
        if os.getppid() != parent:
            os._exit(1)

    try:
        # Ctrl-C reaches the parent too, which then ends this process.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        try:
            prepare()
            work = pickle.load(orders)
            signal.signal(signal.SIGUSR1, signal.default_int_handler)
            signal.signal(signal.SIGVTALRM, wind_up)
            signal.setitimer(signal.ITIMER_VIRTUAL, seconds / 20, seconds / 20)
            wind_up()
            outcome = work()
        except Exception as error:
            error.add_note("".join(traceback.format_tb(error.__traceback__)))
            outcome = error
        pickle.dump(outcome, answers)
        answers.close()
    finally:
        os._exit(0)


def _why_dead(status: int, seconds: float) -> NormcheckError:
    path = os.fsdecode(_place[:].split(b"\0")[0]) or "one of the files"
    name = signal.Signals(-status).name if status < 0 else f"status {status}"
    if name == "SIGPROF":
        return NormcheckError(
            f"{path} is damaged: HDF5 was stuck in it for the limit of {seconds:g} s. Fetch it or "
            f"write it again. If it is sound and has chunks of gigabytes, raise {STALL_VARIABLE}."
        )
    if name in _CRASHES:
        return NormcheckError(
            f"{path} is damaged: HDF5 crashed on it ({name}). Fetch it or write it again."
        )
    return NormcheckError(
        f"reading {path} was cut short ({name}). Check that the machine has memory to spare."
    )


def _stall_seconds() -> float:
    text = os.environ.get(STALL_VARIABLE)
    with suppress(ValueError):
        if 0 < (seconds := float(text or STALL_SECONDS)) < 1e8:
            return seconds
    raise NormcheckError(f"{STALL_VARIABLE} must be a number of seconds, not '{text}'.")
