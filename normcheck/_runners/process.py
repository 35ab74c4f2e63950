"""A child process that can be talked to with a deadline."""

import contextlib
import io
import math
import os
import select
import sys
import time
from collections.abc import Iterable, Sequence
from typing import IO, Any

from normcheck._core.processes import child_program

_TICK_MS = 100
_PIPE_BYTES = 1 << 16
_WIDE_PIPE_BYTES = 1 << 20  # a large tensor then takes fewer switches between the processes
_KEPT_BYTES = 1 << 14
_GRACE_SECONDS = 2.0
# These sanitizers only print and go on, and nobody sees what a passing kernel prints.
_LENIENT_SANITIZERS = ("UBSAN_OPTIONS", "TSAN_OPTIONS")


def _environment() -> dict[str, str]:
    """The user's own options come last, and so win."""
    strict = {name: f"halt_on_error=1:{os.environ.get(name, '')}" for name in _LENIENT_SANITIZERS}
    return {**os.environ, **strict}


def _widen(pipe: int) -> None:
    # Linux only, and subject to a quota.
    with contextlib.suppress(ImportError, AttributeError, OSError):
        import fcntl

        fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _WIDE_PIPE_BYTES)


class Process(io.RawIOBase):
    """Reading gives the child's standard output; its standard error is kept in `printed`."""

    def __init__(self, command: Sequence[str]) -> None:
        self.printed = bytearray()
        self.deadline = math.inf
        self._echo = bool(os.environ.get("NORMCHECK_KERNEL_OUTPUT"))
        self._running = contextlib.ExitStack()
        child = self._child = self._running.enter_context(child_program(command, _environment()))
        assert child.stdin and child.stdout and child.stderr
        self._stdin = child.stdin
        self._input, self._output = child.stdin.fileno(), child.stdout.fileno()
        self._errors = child.stderr.fileno()
        _widen(self._input)
        _widen(self._output)
        os.set_blocking(self._input, False)
        os.set_blocking(self._errors, False)
        self._reading, self._writing = select.poll(), select.poll()
        for poller in (self._reading, self._writing):
            poller.register(self._errors, select.POLLIN)
            poller.register(self._output, select.POLLIN)
        self._writing.register(self._input, select.POLLOUT)
        self._early = bytearray()  # standard output that came while a request was being sent
        self.stream: IO[bytes] = io.BufferedReader(self, _PIPE_BYTES)

    def allow(self, seconds: float | None) -> None:
        self.deadline = time.monotonic() + seconds if seconds else math.inf

    def send(self, chunks: Iterable[Any]) -> None:
        """Write the chunks. The time spent making them does not count against the child."""
        paused = time.monotonic()
        for chunk in chunks:
            self.deadline += time.monotonic() - paused
            self._write(chunk)
            paused = time.monotonic()

    def _write(self, data: Any) -> None:
        view = memoryview(data)
        while view:
            try:
                view = view[os.write(self._input, view) :]
            except BlockingIOError:
                if self._output in self._wait(self._writing):
                    self._read_early()
            except BrokenPipeError:
                raise EOFError from None

    def _read_early(self) -> None:
        data = os.read(self._output, _PIPE_BYTES)
        if not data:
            raise EOFError
        self._early += data
        self.hear(self._early[: -_PIPE_BYTES * 4])
        del self._early[: -_PIPE_BYTES * 4]

    def readable(self) -> bool:
        return True

    def readinto(self, memory: Any) -> int:
        if self._early:
            size = min(len(memory), len(self._early))
            memory[:size] = self._early[:size]
            del self._early[:size]
            return size
        self._wait(self._reading)
        return os.readv(self._output, [memory])

    def _wait(self, poller: Any) -> list[int]:
        """The descriptors that are ready, once there are any. Keeps standard error flowing."""
        while True:
            ready = [descriptor for descriptor, _ in poller.poll(_TICK_MS)]
            if self._errors in ready:
                ready.remove(self._errors)
                self._drain_errors()
            if time.monotonic() > self.deadline:
                raise TimeoutError
            if ready:
                return ready
            # A process that the child forked may hold the pipes open after its death.
            if self._child.poll() is not None and all(
                descriptor == self._errors for descriptor, _ in poller.poll(0)
            ):
                raise EOFError

    def _drain_errors(self) -> None:
        with contextlib.suppress(BlockingIOError, KeyError):
            if data := os.read(self._errors, _PIPE_BYTES):
                self.hear(data)
            else:
                self._reading.unregister(self._errors)
                self._writing.unregister(self._errors)

    def hear(self, data: bytes | bytearray) -> None:
        """Keep the end of what the child has printed."""
        self.printed += data
        del self.printed[:-_KEPT_BYTES]
        if self._echo and data != b"\n":
            sys.stderr.write(data.decode(errors="replace"))

    def finish(self, patient: bool) -> int | None:
        """End the process and all that it started. Gives its status, if it ended by itself."""
        with self._running:
            self._stdin.close()
            limit = time.monotonic() + (_GRACE_SECONDS if patient else 0)
            while (status := self._child.poll()) is None and time.monotonic() < limit:
                self._drain_errors()
                time.sleep(0.002)
            self._drain_errors()
            return status
