"""How a run ends when it cannot give a verdict: with a message, and never with status 0 or 1."""

import io
import os
import signal
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import typer

from normcheck.errors import NormcheckError
from normcheck.reports.text import printable
from normcheck.version import __version__

NO_VERDICT = 2
INTERRUPTED = 128 + signal.SIGINT
DEBUG_VARIABLE = "NORMCHECK_DEBUG"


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


@contextmanager
def exit_on_failure() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except BaseException as error:
        if _is_for_typer(error):
            raise
        with suppress(OSError):
            if os.environ.get(DEBUG_VARIABLE) and not _is_expected(error):
                traceback.print_exception(error)
            lines = _describe(error).split("\n")
            print("error:", "\n".join(map(printable, lines)), file=sys.stderr)
        sys.exit(NO_VERDICT)


def _is_for_typer(error: BaseException) -> bool:
    # The base of usage errors has no public name that holds across versions of typer.
    usage_error = typer.BadParameter.__mro__[1]
    return isinstance(error, typer.Exit | usage_error)


def _is_expected(error: BaseException) -> bool:
    return isinstance(error, NormcheckError | OSError | MemoryError)


def _describe(error: BaseException) -> str:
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
