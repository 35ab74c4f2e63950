"""Keeping a lost link, or a process that an error has spoilt, from being blamed on a case."""

import math
import time
from collections import Counter

from normcheck._core.errors import NormcheckError
from normcheck._judge.results import without_numbers
from normcheck._runners.channels import ProcessChannel
from normcheck._runners.endings import Blame, Ending
from normcheck._runners.reply import Reply, failure
from normcheck._runners.request import Request, Variant
from normcheck._runners.worker import Message

_PAUSES = (0, 1, 4)  # seconds before each attempt to start again
_CONTROL_ELEMENTS = 1 << 20  # a larger case is not kept, for its memory
_FREE_RETRIES = 4


class OutOfReachError(NormcheckError):
    """The kernel can be asked no more, which says nothing about its answers."""


class RecoveringChannel:
    """One process for many cases, and a new one when it has died or is no longer sound."""

    def __init__(self, name: str, channel: ProcessChannel) -> None:
        self._name, self._channel = name, channel
        self._control: tuple[Request, Variant] | None = None  # the last call that was answered
        self._suspect = False  # this process has given an error, and no outputs since
        self._repeated: Counter[tuple[str, str]] = Counter()  # errors that a restart did not cure
        self._given_up = ""

    def start(self) -> Message:
        return self._channel.start()

    def close(self, patient: bool) -> None:
        self._channel.close(patient)

    def exchange(self, request: Request, variant: Variant) -> Reply:
        reply = self._across_link(request, variant)
        if self._is_raised(reply) and self._suspect and self._may_be_inherited(request, reply):
            kind = _kind(request, reply)
            self.close(patient=False)
            reply = self._across_link(request, variant)
            if _kind(request, reply) != kind:
                del self._repeated[kind]
        if reply.status == "ok":
            self._suspect = False
            if math.prod(request.case.shape) <= _CONTROL_ELEMENTS:
                self._control = request, variant
        elif self._is_raised(reply):
            self._check_process(reply)
        return reply

    def _is_raised(self, reply: Reply) -> bool:
        return reply.status == "error" and self._channel.is_running

    def _check_process(self, error: Reply) -> None:
        """A fault on a device may fail every later call. A call that worked before tells.

        Until there is one, the process is suspect, unless its runner calls the error harmless.
        """
        if self._control is None:
            self._suspect |= "harmless" not in error.message.lines
            return
        again = self._channel.exchange(*self._control)
        if not (isinstance(again, Reply) and again.status == "ok"):
            self.close(patient=False)

    def _may_be_inherited(self, request: Request, reply: Reply) -> bool:
        """Ever more rarely, or a kernel that always raises would be loaded for every case."""
        kind = _kind(request, reply)
        self._repeated[kind] += 1
        return self._repeated[kind] <= _FREE_RETRIES or self._repeated[kind].bit_count() == 1

    def _across_link(self, request: Request, variant: Variant) -> Reply:
        first = self._attempt(request, variant)
        if isinstance(first, Reply):
            return first
        if first.blame is Blame.KERNEL:
            return failure(first.cause)
        second, case = self._attempt(request, variant), request.case.id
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

    def _attempt(self, request: Request, variant: Variant) -> Reply | Ending:
        if not self._channel.is_running:
            self._start_again(request)
        return self._channel.exchange(request, variant)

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
