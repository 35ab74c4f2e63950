"""Carrying requests to a kernel in another process, and blaming no case for another's trouble.

A call goes through three steps, each around the next. `exchange` replaces a process that an error
has spoilt. `_across_link` repeats a call whose link was lost. `_attempt` makes one call, after
starting the process again if it has died.
"""

import contextlib
import itertools
import math
import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Protocol

from normcheck._core.errors import NormcheckError
from normcheck._judge.results import without_numbers
from normcheck._runners.budget import Budget
from normcheck._runners.messages import CallMode, Reply, Request, failure, read_reply, start_message
from normcheck._runners.process import Blame, Ending, Process, advice_on_start
from normcheck._runners.target import Target
from normcheck._runners.worker import WireError, encode

# Importing a framework or reaching a board takes longer than the cases that --timeout is set for.
_START_SECONDS, _SHORTEST_START_SECONDS = 600.0, 60.0
_ALARM_DELAY = 2  # seconds after --timeout, so that normcheck sees the timeout first
_LONGEST_ALARM = 10**6  # a longer --timeout is as good as none, and may not fit a C integer
_PAUSES = (0, 1, 4)  # seconds before each attempt to start again
_REPEATED_ELEMENTS = 1 << 20  # a larger call is not kept for repeating, as it holds its tensors
_FREE_RETRIES = 4  # of one kind of error; each loads the kernel anew, which may take seconds
_BREAKDOWNS = (EOFError, TimeoutError, WireError)


class Channel(Protocol):
    """A way to get a kernel's answers: from a process, this process, a bundle or a dump."""

    def start(self) -> Reply:
        """The runner's hello."""

    def exchange(self, request: Request, mode: CallMode) -> Reply: ...

    def close(self, patient: bool) -> None:
        """Let go of the kernel. If `patient`, its process has a moment to end by itself."""


class OutOfReachError(NormcheckError):
    """The kernel can be asked no more, which says nothing about its answers."""


class StartError(NormcheckError):
    """A runner gave no hello. `errno` says why it could not be run, or `status` how it ended."""

    def __init__(self, message: str, errno: int | None = None, status: int | None = None) -> None:
        super().__init__(message)
        self.errno, self.status = errno, status


class ProcessChannel:
    """One process for many cases, and a new one when it has died or is no longer sound."""

    def __init__(self, command: Sequence[str], target: Target, budget: Budget) -> None:
        self._command, self._target, self._budget = command, target, budget
        self._may_be_remote = target.impl.startswith("cmd:")
        self._process: Process | None = None
        self._tokens = itertools.count(1)
        self._unprepared = False  # a Python worker that has yet to import ml_dtypes
        self._last_good_call: tuple[Request, CallMode] | None = None
        self._suspect = False  # this process has given an error, and no outputs since
        self._repeated: Counter[tuple[str, str]] = Counter()  # errors that a restart did not cure
        self._given_up = ""  # why the process could not be started again

    def start(self, meanwhile: Callable[[], object] = lambda: None) -> Reply:
        """The runner's hello. `meanwhile` is work to do while the runner loads."""
        timeout, alarm = self._target.timeout, []
        # A runner on another machine is out of reach once it hangs, so it sets itself an alarm.
        if self._may_be_remote and timeout and timeout < _LONGEST_ALARM:
            alarm = [f"alarm {math.ceil(timeout) + _ALARM_DELAY}"]
        seconds = max(timeout or _START_SECONDS, _SHORTEST_START_SECONDS)
        seconds = min(seconds, self._budget.seconds_left())
        try:
            process = self._process = Process(self._command)
        except OSError as error:
            problem = f"cannot run '{self._command[0]}': {error.strerror}."
            raise StartError(problem, errno=error.errno) from None
        try:
            with contextlib.suppress(EOFError):  # what it printed says more than a broken pipe
                process.send(start_message(self._target, *alarm), seconds)
            meanwhile()
            process.deadline = time.monotonic() + seconds
            hello = read_reply(process.stream, noise=process.hear)
        except _BREAKDOWNS as error:
            problem, _, status = self._end(process, error, seconds, " at start-up")
            raise StartError(problem + advice_on_start(problem), status=status) from None
        process.has_last_words = "last_words" in hello.lines
        self._unprepared, self._suspect = hello.text("runner") == "python", False
        return hello

    def close(self, patient: bool) -> None:
        process, self._process = self._process, None
        if process:
            try:
                with contextlib.suppress(EOFError, TimeoutError):
                    process.send(encode("stop", []) if patient else (), seconds=1)
            finally:
                process.finish(patient)

    def exchange(self, request: Request, mode: CallMode) -> Reply:
        """Make a call, and see to it that an error which the kernel raises costs no other case.

        After a fault on a GPU all later calls fail. The test for that is to repeat the last call
        that worked. Until there is such a call, the process is only marked as suspect, unless its
        runner calls the error harmless, and its next error is tried again in a new process.
        """
        reply = self._across_link(request, mode)
        if reply.status == "error" and self._process and self._suspect:
            reply = self._retry_in_new_process(request, mode, reply)
        if reply.status == "ok":
            self._suspect = False
            if math.prod(request.case.shape) <= _REPEATED_ELEMENTS:
                self._last_good_call = request, mode
        elif reply.status == "error" and self._process:
            if self._last_good_call is None:
                self._suspect |= "harmless" not in reply.lines
            else:
                again = self._attempt(*self._last_good_call)
                if isinstance(again, Ending) or again.status != "ok":
                    self.close(patient=False)
        return reply

    def _retry_in_new_process(self, request: Request, mode: CallMode, error: Reply) -> Reply:
        """Repeat in a new process a call that ended in `error`, as the old one may be spoilt.

        A kernel that always raises would thus be loaded anew for every case. So once an error has
        outlasted a few restarts, it is retried only at its 8th, 16th, 32nd time, and so on.
        """
        kind = _kind(request, error)
        self._repeated[kind] += 1
        if self._repeated[kind] > _FREE_RETRIES and self._repeated[kind].bit_count() > 1:
            return error
        self.close(patient=False)
        reply = self._across_link(request, mode)
        if _kind(request, reply) != kind:
            del self._repeated[kind]
        return reply

    def _across_link(self, request: Request, mode: CallMode) -> Reply:
        """Make the call, and make it once more if the link may have ended the first attempt."""
        first = self._attempt(request, mode)
        if isinstance(first, Reply):
            return first
        if first.blame is Blame.KERNEL or not self._may_be_remote:
            return failure(first.cause)
        second, name, case = self._attempt(request, mode), self._target.name, request.case.id
        if isinstance(second, Reply):
            if first.blame is Blame.EITHER and second.status != "error":
                raise OutOfReachError(
                    f"{name}: {case} was answered only at the second attempt. That is a lost link, "
                    "or else a fault that comes and goes, so there is no verdict. Run again; "
                    "`ssh -o ServerAliveInterval=5` reports a link that stalls. At the first "
                    f"attempt the command {first.cause}"
                )
            second.retried = True
            return second
        lost = [ending for ending in (second, first) if ending.blame is Blame.LINK]
        if lost and second.blame is not Blame.KERNEL:
            raise OutOfReachError(
                f"{name}: the link was lost twice in {case}, so there is no verdict. If that case "
                f"brings the board down, leave it out with --skip. The command {lost[0].cause}"
            )
        return failure(second.cause)

    def _attempt(self, request: Request, mode: CallMode) -> Reply | Ending:
        process, token = self._process or self._start_again(request), str(next(self._tokens))
        process.printed.clear()
        budget, timeout = self._budget, self._target.timeout
        elements = math.prod(request.case.shape)
        seconds = budget.patience(elements) if timeout is None else timeout or math.inf
        slots = (*request.inputs.values(), *request.outputs.values())
        try:
            # Importing ml_dtypes can take a second, which must not count as the kernel's time.
            if timeout and self._unprepared and not all(slot.dtype.is_native for slot in slots):
                process.send(encode("prepare", []), min(_START_SECONDS, budget.seconds_left()))
                read_reply(process.stream, noise=process.hear)
                self._unprepared = False
            started, allowed = time.monotonic(), min(seconds, budget.seconds_left())
            process.send(request.message(mode, f"token {token}"), allowed)
            reply = read_reply(process.stream, request, token, process.hear)
        except _BREAKDOWNS as error:
            return self._end(process, error, seconds)
        except BaseException:
            self.close(patient=False)  # half a message is on the wire
            raise
        budget.learn(elements, time.monotonic() - started)
        if reply.status == "error":
            reply.reason += process.last_output()
        if "restart" in reply.lines:
            self.close(patient=False)
        return reply

    def _end(self, process: Process, error: Exception, seconds: float, when: str = "") -> Ending:
        """Clear away a process that failed, and say what became of it."""
        self._process = None
        status = process.finish(patient=isinstance(error, EOFError))
        if isinstance(error, TimeoutError):
            self._budget.check_deadline()
            cause, blame = f"timed out after {seconds:g} s{when}", Blame.EITHER
        elif isinstance(error, WireError):
            cause, blame = f"broke the wire format{when}: {error}", Blame.KERNEL
        else:
            cause, blame = process.describe_exit(status) + when, process.blame_for_exit(status)
        return Ending(cause + process.last_output(), blame, status)

    def _start_again(self, request: Request) -> Process:
        if self._given_up:
            raise OutOfReachError(self._given_up)
        for pause in _PAUSES:
            time.sleep(pause)
            try:
                hello = self.start()
                if hello.status == "ok" and self._process:
                    return self._process
                problem = hello.reason
            except NormcheckError as error:
                problem = str(error)
            self.close(patient=False)
        self._given_up = (
            f"{self._target.name} could not be started again for {request.case.id}, in "
            f"{len(_PAUSES)} attempts. The last: {problem}"
        )
        raise OutOfReachError(self._given_up)


def _kind(request: Request, reply: Reply) -> tuple[str, str]:
    """An error, without the sizes and addresses in which its cases differ."""
    return request.op.name, without_numbers(reply.reason.partition("\n")[0])
