"""Carrying requests to a kernel in another process.

`ProcessChannel` starts the process and exchanges messages with it. `RecoveringChannel` stands in
front of that, and keeps one case's trouble from being blamed on another: it starts a dead process
again, repeats a call whose link was lost, and replaces a process that an error has spoilt.
"""

import contextlib
import itertools
import math
import time
from collections import Counter
from collections.abc import Sequence
from typing import Protocol

from normcheck._core.errors import NormcheckError
from normcheck._judge.results import without_numbers
from normcheck._runners.budget import Budget
from normcheck._runners.process import (
    Blame,
    Ending,
    Process,
    advice_on_start,
    blame_for_exit,
    describe_exit,
    last_output,
)
from normcheck._runners.reply import Reply, failure, read_hello, read_reply
from normcheck._runners.request import (
    PREPARE_MESSAGE,
    STOP_MESSAGE,
    CallMode,
    Request,
    start_message,
)
from normcheck._runners.target import Target
from normcheck._runners.worker import Message, WireError

# Importing a framework or reaching a board takes longer than the cases that --timeout is set for.
_START_SECONDS, _SHORTEST_START_SECONDS = 600.0, 60.0
_ALARM_DELAY, _LONGEST_ALARM = 2, 10**6
_PAUSES = (0, 1, 4)  # seconds before each attempt to start again
_CONTROL_ELEMENTS = 1 << 20  # a larger case is not kept, for its memory
_FREE_RETRIES = 4


class Channel(Protocol):
    """A way to get a kernel's answers: from a process, this process, a bundle or a dump."""

    def start(self) -> Message:
        """The runner's hello."""

    def exchange(self, request: Request, mode: CallMode) -> Reply: ...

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

    def exchange(self, request: Request, mode: CallMode) -> Reply | Ending:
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
                process.send(request.chunks(mode, (f"token {token}",)))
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


class OutOfReachError(NormcheckError):
    """The kernel can be asked no more, which says nothing about its answers."""


class RecoveringChannel:
    """One process for many cases, and a new one when it has died or is no longer sound."""

    def __init__(self, name: str, channel: ProcessChannel) -> None:
        self._name, self._channel = name, channel
        self._control: tuple[Request, CallMode] | None = None  # the last call that was answered
        self._suspect = False  # this process has given an error, and no outputs since
        self._repeated: Counter[tuple[str, str]] = Counter()  # errors that a restart did not cure
        self._given_up = ""

    def start(self) -> Message:
        return self._channel.start()

    def close(self, patient: bool) -> None:
        self._channel.close(patient)

    def exchange(self, request: Request, mode: CallMode) -> Reply:
        reply = self._across_link(request, mode)
        if self._is_raised(reply) and self._suspect and self._may_be_inherited(request, reply):
            kind = _kind(request, reply)
            self.close(patient=False)
            reply = self._across_link(request, mode)
            if _kind(request, reply) != kind:
                del self._repeated[kind]
        if reply.status == "ok":
            self._suspect = False
            if math.prod(request.case.shape) <= _CONTROL_ELEMENTS:
                self._control = request, mode
        elif self._is_raised(reply):
            self._check_process(reply)
        return reply

    def _is_raised(self, reply: Reply) -> bool:
        return reply.status == "error" and self._channel.is_running

    def _check_process(self, error: Reply) -> None:
        """Replace the process if an error has spoilt it, as a fault on a GPU fails all later calls.

        The test is to repeat the last call that worked. Until there is such a call, the process is
        only marked as suspect, unless its runner calls the error harmless.
        """
        if self._control is None:
            self._suspect |= "harmless" not in error.message.lines
            return
        again = self._channel.exchange(*self._control)
        if not (isinstance(again, Reply) and again.status == "ok"):
            self.close(patient=False)

    def _may_be_inherited(self, request: Request, reply: Reply) -> bool:
        """Whether to try a failed call again in a new process, in case an earlier error caused it.

        After the first few times, that is done at powers of two only. Otherwise a kernel that
        always raises would be loaded anew for every case.
        """
        kind = _kind(request, reply)
        self._repeated[kind] += 1
        return self._repeated[kind] <= _FREE_RETRIES or self._repeated[kind].bit_count() == 1

    def _across_link(self, request: Request, mode: CallMode) -> Reply:
        """Make the call, and make it once more if the link may have ended the first attempt."""
        first = self._attempt(request, mode)
        if isinstance(first, Reply):
            return first
        if first.blame is Blame.KERNEL:
            return failure(first.cause)
        second, case = self._attempt(request, mode), request.case.id
        if isinstance(second, Reply):
            if first.blame is Blame.EITHER and second.status != "error":
                raise OutOfReachError(
                    f"{self._name}: {case} was answered only at the second attempt. That is a "
                    "lost link, or else a fault that comes and goes, so there is no verdict. Run "
                    "again; `ssh -o ServerAliveInterval=5` reports a link that stalls. At the "
                    f"first attempt the command {first.cause}"
                )
            second.retried = True
            return second
        lost = [ending for ending in (second, first) if ending.blame is Blame.LINK]
        if lost and second.blame is not Blame.KERNEL:
            raise OutOfReachError(
                f"{self._name}: the link was lost twice in {case}, so there is no verdict. If "
                "that case brings the board down, leave it out with --skip. The command "
                f"{lost[0].cause}"
            )
        return failure(second.cause)

    def _attempt(self, request: Request, mode: CallMode) -> Reply | Ending:
        if not self._channel.is_running:
            self._start_again(request)
        return self._channel.exchange(request, mode)

    def _start_again(self, request: Request) -> None:
        if self._given_up:
            raise OutOfReachError(self._given_up)
        self._suspect = False
        for pause in _PAUSES:
            time.sleep(pause)
            try:
                hello = self._channel.start()
            except NormcheckError as error:
                problem = str(error)
                continue
            if hello.text("status") == "ok":
                return
            self.close(patient=False)
            problem = hello.text("reason") or "no reason given"
        self._given_up = (
            f"{self._name} could not be started again for {request.case.id}, in {len(_PAUSES)} "
            f"attempts. The last: {problem}"
        )
        raise OutOfReachError(self._given_up)


def _kind(request: Request, reply: Reply) -> tuple[str, str]:
    """An error, without the sizes and addresses in which its cases differ."""
    return request.op.name, without_numbers(reply.reason.partition("\n")[0])
