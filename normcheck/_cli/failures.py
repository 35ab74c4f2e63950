"""The standard streams, and how a run ends when it cannot give a verdict.

It then prints a message, and its status is never 0 or 1.
"""

import io
import os
import signal
import sys
import threading
import traceback
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from normcheck._core.errors import NormcheckError
from normcheck._reports.text import printable
from normcheck._version import __version__

NO_VERDICT = 2
DEBUG_VARIABLE = "NORMCHECK_DEBUG"


class _Stopped(KeyboardInterrupt):
    """A request to end that unwinds as Ctrl-C does, so that no temporary file is left."""

    def __init__(self, number: int) -> None:
        self.number = number


def _signal_of(stop: KeyboardInterrupt) -> int:
    return stop.number if isinstance(stop, _Stopped) else signal.SIGINT


def _repeat_lost_stop(lost: "sys.UnraisableHookArgs") -> None:
    """Raise a signal again if it struck in a finalizer, where Python drops all exceptions."""
    if not isinstance(lost.exc_value, KeyboardInterrupt):
        sys.__unraisablehook__(lost)
        return
    later = threading.Timer(0.01, signal.raise_signal, [_signal_of(lost.exc_value)])
    later.daemon = True
    later.start()


def unwind_on_signals() -> None:
    """Make SIGTERM and SIGHUP unwind the run as Ctrl-C does."""
    main_process = os.getpid()
    sys.unraisablehook = _repeat_lost_stop

    def stop(number: int, _: object) -> None:
        if os.getpid() != main_process:
            # A forked process must not clean up its parent's files.
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
        raise _Stopped(number)

    for number in signal.Signals:
        # One that is ignored, as under nohup, stays so.
        if number.name in ("SIGTERM", "SIGHUP") and signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, stop)


class _Outlet(io.FileIO):
    """A standard stream whose reader may leave, as `head` does.

    The run goes on, so that its files are written and its status is still the verdict.
    """

    def write(self, data: Any, /) -> int:
        try:
            return super().write(data)
        except OSError as error:
            # What is still buffered must not fail again when the interpreter exits.
            with Path(os.devnull).open("wb") as nowhere:
                os.dup2(nowhere.fileno(), self.fileno())
            if not isinstance(error, BrokenPipeError):
                raise OSError(error.errno, error.strerror, "standard output") from None
            return len(data)


def prepare_streams() -> None:
    """Let the standard streams survive a closed pipe, and any character in any encoding."""
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if not isinstance(stream, io.TextIOWrapper):
            continue
        stream.reconfigure(errors="backslashreplace")
        if stream is getattr(sys, f"__{name}__") and not stream.isatty():
            outlet = io.BufferedWriter(_Outlet(stream.fileno(), "w", closefd=False))
            wrapper = io.TextIOWrapper(outlet, stream.encoding, stream.errors, line_buffering=True)
            setattr(sys, name, wrapper)


def report_failure(error: BaseException) -> int:
    """Print what stopped the run, and return the exit status for that."""
    if isinstance(error, KeyboardInterrupt):
        return 128 + _signal_of(error)
    with suppress(OSError):
        expected = isinstance(error, NormcheckError | OSError | MemoryError)
        if os.environ.get(DEBUG_VARIABLE) and not expected:
            traceback.print_exception(error)
        lines = describe(error).split("\n")
        print("error:", "\n".join(map(printable, lines)), file=sys.stderr)
    return NO_VERDICT


def describe(error: BaseException) -> str:
    """Say what went wrong, and for an error of our own, how to report it."""
    if isinstance(error, NormcheckError):
        return str(error)
    if isinstance(error, OSError):
        place = f"{error.filename}: " if error.filename else ""
        return f"{place}{error.strerror or error}"
    if isinstance(error, MemoryError):
        return "out of memory. Select smaller cases, or lower --jobs."
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return (
        f"internal error in normcheck {__version__}, so there is no verdict.\n"
        f"{type(error).__name__}: {error} ({frame.filename}:{frame.lineno})\n"
        f"Please report it, with the output of the same command under {DEBUG_VARIABLE}=1."
    )


def say(*lines: str) -> None:
    """Print lines that may hold a user's names and paths."""
    for line in lines:
        print(printable(line))


def print_notes(notes: Iterable[str]) -> None:
    """Print the notes of a command that has no report to hold them."""
    say(*(f"Note: {note}" for note in notes))
