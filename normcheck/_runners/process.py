"""A child process that is talked to with a deadline, and what to make of its end.

A runner that gives no answer may have crashed, or the ssh or adb link to it may have broken. The
exit status and the last output tell which, and so whether the kernel is to blame.
"""

import contextlib
import io
import math
import os
import re
import select
import signal
import sys
import time
from collections.abc import Iterable, Sequence
from enum import Enum, auto
from typing import IO, Any, NamedTuple

from normcheck._core.processes import child_program

_TICK_MS = 100  # how often a wait looks at the deadline, and at whether the child lives
_PIPE_BYTES = 1 << 16
_WIDE_PIPE_BYTES = 1 << 20  # a large tensor then takes fewer switches between the processes
_EARLY_BYTES = 1 << 18  # of the output that comes during a request; the rest can only be noise
_KEPT_BYTES = 1 << 14  # of what was printed; enough for the report of a sanitizer
_GRACE_SECONDS = 2.0  # for a child to end by itself, before it is killed
# These sanitizers only print and go on, and nobody sees what a passing kernel prints.
_LENIENT_SANITIZERS = ("UBSAN_OPTIONS", "TSAN_OPTIONS")
_LAST_LINES, _LAST_CHARACTERS = 8, 800
_LAST_WORDS = re.compile(
    r"Fatal (?:Python|kernel) error: (?P<what>[^\n]*)\n"
    r'(?:\s*Stack .*?\n\s*File "(?:[^"\n]*/)?(?P<file>[^"\n]*)", line (?P<line>\d+).*)?',
    re.S,
)
_SANITIZER_SUMMARY = re.compile(r"^SUMMARY: \w+Sanitizer.*$", re.M)
# What ssh and adb say of a broken link, and a runner of a request that was cut short.
_LINK_WORDS = re.compile(
    r"^(Connection to \S+ closed by remote host|Connection (closed|reset) by |client_loop: "
    r"|Read from remote host |Timeout, server \S+ not responding|Received disconnect from "
    r"|packet_write_wait: |ssh_dispatch_run_fatal: "
    r"|(adb|error): (closed|device offline|device .*not found|no devices)"
    r"|(worker\.py|normcheck\.h): cannot serve the cases: they end early)",
    re.M,
)
_CARRIER_FAILED = 255  # of ssh and adb. ssh also gives it for any signal on the far side
_SIGNALS_FROM_OUTSIDE = ("SIGHUP", "SIGKILL", "SIGPIPE", "SIGTERM")
_ADVICE = {
    "Host key verification failed": (
        "The command has no terminal to ask on. Run ssh to that host once by hand, and check "
        "its key."
    ),
    r"Permission denied \(": (
        "The command has no terminal to ask on. Give ssh a key that needs no passphrase, or one "
        "in its agent."
    ),
    "only supports allocating a pty|doesn't support PTY args": (
        "This device has no shell that leaves bytes as they are. Push a bundle from "
        "`normcheck export` to it instead."
    ),
}


class Blame(Enum):
    """Who is at fault for a call that got no answer."""

    KERNEL = auto()
    LINK = auto()
    # After these two the case is run again. If it ends in the same way, the kernel is to blame.
    LIKELY_LINK = auto()  # a runner that reports its crashes has died without a word
    EITHER = auto()


class Ending(NamedTuple):
    """What became of a process that gave no answer."""

    cause: str
    blame: Blame
    status: int | None  # None if it had to be killed


class Process(io.RawIOBase):
    """Reading gives the child's standard output; its standard error is kept in `printed`."""

    def __init__(self, command: Sequence[str]) -> None:
        self.printed = bytearray()
        self.has_last_words = False  # it reports its crashes
        self._command, self.deadline = " ".join(command), math.inf
        self._echo = bool(os.environ.get("NORMCHECK_KERNEL_OUTPUT"))
        # The user's own options for the sanitizers come last, and so win.
        strict = {key: f"halt_on_error=1:{os.environ.get(key, '')}" for key in _LENIENT_SANITIZERS}
        self._running = contextlib.ExitStack()
        child = self._child = self._running.enter_context(
            child_program(command, os.environ | strict)
        )
        assert child.stdin and child.stdout and child.stderr
        self._input, self._output, self._errors = child.stdin, child.stdout, child.stderr
        with contextlib.suppress(ImportError, AttributeError, OSError):  # Linux only, with a quota
            import fcntl

            for pipe in (self._input, self._output):
                fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _WIDE_PIPE_BYTES)
        os.set_blocking(self._input.fileno(), False)
        os.set_blocking(self._errors.fileno(), False)
        self._poller = select.poll()
        self._poller.register(self._output, select.POLLIN)
        self._poller.register(self._errors, select.POLLIN)
        self._early = bytearray()  # standard output that came while a request was being sent
        self.stream: IO[bytes] = io.BufferedReader(self, _PIPE_BYTES)

    def send(self, chunks: Iterable[Any], seconds: float) -> None:
        """Write a message, which the child has `seconds` to take and to answer.

        The time spent making the chunks does not count against the child.
        """
        self.deadline = (paused := time.monotonic()) + seconds
        for chunk in chunks:
            self.deadline += time.monotonic() - paused
            view = memoryview(chunk)
            while view:
                try:
                    view = view[os.write(self._input.fileno(), view) :]
                except BlockingIOError:
                    self._wait_for_room()
                except BrokenPipeError:
                    raise EOFError from None
            paused = time.monotonic()

    def _wait_for_room(self) -> None:
        """The child may print or answer before it reads on, so its output is taken meanwhile."""
        self._poller.register(self._input, select.POLLOUT)
        if self._output.fileno() in self._wait():
            if not (data := self._output.read(_PIPE_BYTES)):
                raise EOFError
            self._early += data
            self.hear(self._early[:-_EARLY_BYTES])
            del self._early[:-_EARLY_BYTES]
        self._poller.unregister(self._input)

    def readable(self) -> bool:
        return True

    def readinto(self, memory: Any) -> int:
        if self._early:
            size = min(len(memory), len(self._early))
            memory[:size] = self._early[:size]
            del self._early[:size]
            return size
        self._wait()
        return os.readv(self._output.fileno(), [memory])

    def _wait(self) -> list[int]:
        """The descriptors that are ready, once there are any. Keeps standard error flowing."""
        has_died = False
        while True:
            ready = [descriptor for descriptor, _ in self._poller.poll(0 if has_died else _TICK_MS)]
            if self._errors.fileno() in ready:
                ready.remove(self._errors.fileno())
                self._drain_errors()
            if time.monotonic() > self.deadline:
                raise TimeoutError
            if ready:
                return ready
            if has_died:  # a process that the child forked holds the pipes open
                raise EOFError
            has_died = self._child.poll() is not None

    def _drain_errors(self) -> None:
        with contextlib.suppress(BlockingIOError, KeyError):
            if data := os.read(self._errors.fileno(), _PIPE_BYTES):
                self.hear(data)
            else:
                self._poller.unregister(self._errors)

    def hear(self, data: bytes | bytearray) -> None:
        """Keep the end of what the child has printed."""
        self.printed += data
        del self.printed[:-_KEPT_BYTES]
        if self._echo and data != b"\n":
            sys.stderr.write(data.decode(errors="replace"))

    def finish(self, patient: bool) -> int | None:
        """End the process and all that it started. Gives its status, if it ended by itself."""
        with self._running:
            self._input.close()
            limit = time.monotonic() + (_GRACE_SECONDS if patient else 0)
            while (status := self._child.poll()) is None and time.monotonic() < limit:
                self._drain_errors()
                time.sleep(0.002)
            self._drain_errors()
            return status

    def describe_exit(self, status: int | None) -> str:
        if status is None:
            return "closed its output without an answer"
        known, printed = _signal_of(status), self.printed.decode(errors="replace")
        name = f"{known.name} ({signal.strsignal(known)})" if known else ""
        if status < 0:
            return f"killed by {name or f'signal {-status}'}"
        if name:
            return f"exited with status {status}, which stands for {name}"
        if words := _LAST_WORDS.search(printed):
            return f"crashed ({words['what']})"
        if status == _CARRIER_FAILED and not printed.strip():
            return f"exited with status {status}, as ssh does after a signal on the far side"
        return f"exited with status {status}"

    def blame_for_exit(self, status: int | None) -> Blame:
        """Who ended the command, if it may be a link to another machine."""
        known, printed = _signal_of(status or 0), self.printed.decode(errors="replace")
        crashed = known and known.name not in _SIGNALS_FROM_OUTSIDE
        if crashed or _LAST_WORDS.search(printed) or _SANITIZER_SUMMARY.search(printed):
            return Blame.KERNEL
        if _LINK_WORDS.search(printed):
            return Blame.LINK
        # An older adb ends with 0 when its device is gone.
        adb_failed = status == 0 and re.search(r"\badb\b", self._command)
        is_cut_off = known or status == _CARRIER_FAILED or adb_failed
        if is_cut_off and self.has_last_words and not printed.strip():
            return Blame.LIKELY_LINK
        return Blame.EITHER  # any other status may be the runner's, or that of the likes of nc

    def last_output(self) -> str:
        """What to append to a cause: the place of a crash, then lines of what was printed."""
        place, printed = "", self.printed.decode(errors="replace")
        if words := _LAST_WORDS.search(printed):
            printed = printed[: words.start()] + printed[words.end() :]
            place = f" at {words['file']}:{words['line']}" if words["file"] else ""
        if summary := _SANITIZER_SUMMARY.search(printed):
            printed = summary[0]
        lines = [line.rstrip() for line in printed.splitlines() if line.strip()][-_LAST_LINES:]
        return place + ("\nlast output:\n" + "\n".join(lines)[-_LAST_CHARACTERS:] if lines else "")


def _signal_of(status: int) -> signal.Signals | None:
    """A shell or adb in between reports a signal as 128 plus its number."""
    number = -status if status < 0 else status - 128
    return next((known for known in signal.Signals if known == number), None)


def advice_on_start(problem: str) -> str:
    return "".join(f"\n{advice}" for words, advice in _ADVICE.items() if re.search(words, problem))
