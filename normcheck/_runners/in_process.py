"""A kernel in this very process, kept from hanging the run or from ending it with status 0."""

import ctypes
import io
import math
import os
import signal
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from functools import cache
from typing import Any, NoReturn

from normcheck._runners.budget import Budget
from normcheck._runners.messages import CallMode, Reply, Request, failure, read_reply, start_message
from normcheck._runners.target import Target
from normcheck._runners.worker import WireError, Worker

_FAILED = 1  # the status of a run in which a case is an error
_INTERRUPT_AGAIN_SECONDS = 1  # in case the kernel catches everything


class InProcessChannel:
    """The same worker, called directly, so that a debugger can reach the kernel."""

    def __init__(self, source: str | Mapping[str, Any], target: Target, budget: Budget) -> None:
        self._worker, self._target, self._budget = Worker(source), target, budget
        self._path = list(sys.path)

    def start(self) -> Reply:
        return read_reply(self._serve(start_message(self._target), "its start"))

    def exchange(self, request: Request, mode: CallMode) -> Reply:
        budget, elements = self._budget, math.prod(request.case.shape)
        started, seconds = time.monotonic(), min(budget.patience(elements), budget.seconds_left())
        try:
            with _interrupted_after(seconds):
                answers = self._serve(request.message(mode), request.case.id)
            budget.learn(elements, time.monotonic() - started)
            return read_reply(answers, request)
        except _Overdue:
            budget.check_deadline()
            return failure(f"timed out after {seconds:g} s")
        except WireError as error:
            return failure(str(error))

    def close(self, patient: bool) -> None:
        sys.path[:] = self._path

    def _serve(self, chunks: Iterable[Any], what: str) -> io.BytesIO:
        requests, answers = io.BytesIO(b"".join(chunks)), io.BytesIO()
        # Standard output is the report's.
        with redirect_stdout(sys.stderr), _failing_on_exit(self._target.name, what):
            self._worker.serve_one(requests, answers)
        answers.seek(0)
        return answers


class _Overdue(BaseException):
    """Raised inside a kernel. It is no Exception, so that the kernel's handlers let it through."""


def can_interrupt() -> bool:
    """Whether a call that hangs in Python code can be cut off from here."""
    return hasattr(signal, "setitimer") and threading.current_thread() is threading.main_thread()


@contextmanager
def _interrupted_after(seconds: float) -> Iterator[None]:
    if math.isinf(seconds) or not can_interrupt():
        yield
        return

    def interrupt(*_: object) -> None:
        raise _Overdue

    started, handler = time.monotonic(), signal.signal(signal.SIGALRM, interrupt)
    delay, interval = signal.setitimer(signal.ITIMER_REAL, seconds, _INTERRUPT_AGAIN_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler)
        if delay:  # the caller had an alarm of its own, as pytest-timeout does
            remaining = max(delay - (time.monotonic() - started), 1e-3)
            signal.setitimer(signal.ITIMER_REAL, remaining, interval)


@contextmanager
def _failing_on_exit(kernel: str, what: str) -> Iterator[None]:
    """Within the block, `os._exit` and C's `exit` end the process with status 1, and say why.

    Neither unwinds, so there is no report. A process that the kernel forks ends as it likes.
    C's `_exit` can be seen only from another process, which the command line has for that.
    """
    process, real_exit = os.getpid(), os._exit

    def fail_unless_forked(_: object = None) -> None:
        if os.getpid() == process and is_armed:
            message = (
                f"error: {kernel} ended the process in {what}, so the run has failed and has no "
                "report. In a process of its own, that would cost only one case.\n"
            )
            os.write(2, message.encode(errors="replace"))
            real_exit(_FAILED)

    def python_exit(status: int) -> NoReturn:
        fail_unless_forked()
        real_exit(status)

    is_armed, os._exit = True, python_exit
    handler = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(fail_unless_forked)
    if libc := _glibc():
        libc["__cxa_atexit"](handler, None, handler)
    try:
        yield
    finally:
        is_armed, os._exit = False, real_exit
        if libc:
            libc["__cxa_finalize"](handler)  # the only way to take a handler back is to run it


@cache
def _glibc() -> ctypes.CDLL | None:
    """Other C libraries may keep an exit handler, and call it after Python has ended."""
    libc = ctypes.CDLL(None) if sys.platform == "linux" else None
    return libc if hasattr(libc, "gnu_get_libc_version") else None
