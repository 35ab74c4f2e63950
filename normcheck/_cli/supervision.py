"""The exit status of a run whose kernel shares its process, under --in-process.

C's `_exit(0)` ends a process at once, and nothing inside that process can change the status. So the
run goes on in a forked child, which leaves its status in shared memory before it ends. The parent
only waits, and ends as the child did, except that it believes no status 0 which the child has not
left there. Both have the same terminal, so Python's debugger works as it would without the fork.
"""

import ctypes
import mmap
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

_FAILED = 1  # the status of a run in which a case is an error
_UNFINISHED = 255  # no run has this status
_PR_SET_PDEATHSIG = 1  # asks Linux for a signal when the parent dies


def supervised(run: Callable[[], int]) -> int:
    """Call `run` in a child, and return its status there. In the parent, this does not return."""
    if not _may_fork():
        return run()
    left = mmap.mmap(-1, 1)
    left[0] = _UNFINISHED
    # Blocked signals stay pending, so none is lost before the parent waits for them.
    awaited = {signal.SIGCHLD, signal.SIGINT, signal.SIGTERM, signal.SIGHUP}
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if it is ignored, no status is kept
    if child := os.fork():
        _end_as(_wait_for(child, awaited), left[0])
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    left[0] = status = run()
    return status


def _may_fork() -> bool:
    """Only Linux has a fork that every library survives. And gdb would stay with the parent."""
    with suppress(OSError):
        is_traced = b"\nTracerPid:\t0\n" not in Path("/proc/self/status").read_bytes()
        return hasattr(os, "fork") and not is_traced
    return False


def _wait_for(child: int, awaited: set[signal.Signals]) -> int:
    """Pass signals on to the child until it ends. Returns its status, or minus a signal."""
    while True:
        received = signal.sigwaitinfo(awaited)
        # A signal without a sender is the terminal's, such as Ctrl-C, and the child has it too.
        if received.si_signo != signal.SIGCHLD and received.si_pid:
            os.kill(child, received.si_signo)
        has_ended, status = os.waitpid(child, os.WNOHANG)
        if has_ended:
            return os.waitstatus_to_exitcode(status)


def _end_as(status: int, left: int) -> NoReturn:
    """End without Python's exit handlers, so that a profiler's file stays that of the child."""
    if status < 0:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # our core would replace the child's
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-status])
        signal.raise_signal(-status)
    if status == 0 and left == _UNFINISHED:
        message = "error: the kernel ended the process, so the run has failed and has no report."
        with suppress(OSError):
            print(message, file=sys.stderr, flush=True)
        os._exit(_FAILED)
    os._exit(status or left)
