"""Carrying requests to a live kernel in another process."""

import contextlib
import itertools
import math
from collections.abc import Sequence
from typing import Protocol

from normcheck._core.errors import NormcheckError
from normcheck._runners.budget import Budget
from normcheck._runners.endings import (
    Blame,
    Ending,
    advice_on_start,
    blame_for_exit,
    describe_exit,
    last_output,
)
from normcheck._runners.process import Process
from normcheck._runners.reply import Reply, read_hello, read_reply
from normcheck._runners.request import (
    PREPARE_MESSAGE,
    STOP_MESSAGE,
    Request,
    Variant,
    start_message,
)
from normcheck._runners.target import Target
from normcheck._runners.worker import Message, WireError

# Importing a framework or reaching a board takes longer than the cases that --timeout is set for.
_START_SECONDS, _SHORTEST_START_SECONDS = 600.0, 60.0
_ALARM_DELAY, _LONGEST_ALARM = 2, 10**6


class Channel(Protocol):
    def start(self) -> Message:
        """The runner's hello."""

    def exchange(self, request: Request, variant: Variant) -> Reply: ...

    def close(self, patient: bool) -> None: ...


class ProcessChannel:
    """A runner in a process, which may be started again once it has ended."""

    def __init__(
        self, command: Sequence[str], target: Target, budget: Budget, maybe_remote: bool
    ) -> None:
        self._budget = budget
        self._command, self._timeout, self._maybe_remote = command, target.timeout, maybe_remote
        # A runner on another machine is out of reach once it hangs, so it sets itself an alarm.
        alarm = 0
        if maybe_remote and target.timeout and target.timeout < _LONGEST_ALARM:
            alarm = math.ceil(target.timeout) + _ALARM_DELAY
        self._start_message = start_message(target, alarm)
        self._process: Process | None = None
        self._tokens = itertools.count(1)
        self._unprepared = False  # a Python worker that has yet to import ml_dtypes
        self._has_last_words = False

    @property
    def is_running(self) -> bool:
        return self._process is not None

    def start(self) -> Message:
        seconds = max(self._timeout or _START_SECONDS, _SHORTEST_START_SECONDS)
        seconds = min(seconds, self._budget.seconds_left())
        try:
            process = self._process = Process(self._command)
        except OSError as error:
            raise NormcheckError(f"cannot run '{self._command[0]}': {error.strerror}.") from None
        process.allow(seconds)
        try:
            with contextlib.suppress(EOFError):  # what it printed says more than a broken pipe
                process.send([self._start_message])
            hello = read_hello(process.stream, process.hear)
        except (EOFError, TimeoutError, WireError) as error:
            problem = self._end(process, error, seconds, " at start-up").cause
            raise NormcheckError(problem + advice_on_start(problem)) from None
        self._has_last_words = "last_words" in hello.lines
        self._unprepared = hello.text("runner") == "python"
        return hello

    def exchange(self, request: Request, variant: Variant) -> Reply | Ending:
        process, token = self._process, str(next(self._tokens))
        assert process is not None
        process.printed.clear()
        budget, elements = self._budget, math.prod(request.case.shape)
        seconds = budget.patience(elements) if self._timeout is None else self._timeout or math.inf
        try:
            if self._timeout and self._unprepared:
                self._prepare(process, request)
            process.allow(min(seconds, budget.seconds_left()))
            with budget.timing(elements):
                process.send(request.chunks(variant, (f"token {token}",)))
                reply = read_reply(process.stream, request, token, process.hear)
        except (EOFError, TimeoutError, WireError) as error:
            return self._end(process, error, seconds)
        except BaseException:
            self.close(patient=False)  # half a message is on the wire
            raise
        if reply.status == "error":
            reply.reason += last_output(process.printed.decode(errors="replace"))
        if "restart" in reply.message.lines:
            self.close(patient=False)
        return reply

    def close(self, patient: bool) -> None:
        process, self._process = self._process, None
        if process is None:
            return
        try:
            if patient:
                process.allow(1)
                with contextlib.suppress(EOFError, TimeoutError):
                    process.send([STOP_MESSAGE])
        finally:
            process.finish(patient)

    def _prepare(self, process: Process, request: Request) -> None:
        """Importing ml_dtypes can take a second, which must not count as the kernel's time."""
        slots = (*request.inputs.values(), *request.outputs.values())
        if not all(slot.dtype.is_native for slot in slots):
            process.allow(min(_START_SECONDS, self._budget.seconds_left()))
            process.send([PREPARE_MESSAGE])
            read_hello(process.stream, process.hear)
            self._unprepared = False

    def _end(self, process: Process, error: Exception, seconds: float, when: str = "") -> Ending:
        """Clear away a process that failed, and say what became of it."""
        self._process = None
        status = process.finish(patient=isinstance(error, EOFError))
        printed = process.printed.decode(errors="replace")
        if isinstance(error, TimeoutError):
            self._budget.seconds_left()  # raises if it was the deadline that cut the call off
            cause, blame = f"timed out after {seconds:g} s{when}", Blame.EITHER
        elif isinstance(error, WireError):
            cause, blame = f"broke the wire format{when}: {error}", Blame.KERNEL
        else:
            cause = describe_exit(status, printed) + when
            blame = blame_for_exit(" ".join(self._command), status, printed, self._has_last_words)
        return Ending(cause + last_output(printed), blame if self._maybe_remote else Blame.KERNEL)
