"""One implementation, ready to answer cases."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial

from normcheck._core.case import CaseData
from normcheck._core.dtypes import Array
from normcheck._core.errors import NormcheckError
from normcheck._judge.results import Implementation
from normcheck._judge.verdict import with_saved
from normcheck._runners import fetches, guards
from normcheck._runners.budget import Budget
from normcheck._runners.channels import Channel
from normcheck._runners.in_process import can_interrupt
from normcheck._runners.messages import FIRST, CallMode, Reply, Request
from normcheck._runners.needs import checked_promises, promises_needed, refusal_of
from normcheck._runners.signatures import Signature, read_signatures, takes_options
from normcheck._runners.target import Answer, Target
from normcheck._runners.worker import unescape

_TOO_OLD = "the runner knows only the first revision of the wire format; build it anew"


class Adapter:
    """Stands between the cases and a channel, whatever the kernel is written in.

    It declines the cases that the kernel does not support, sends the others, and runs the guards
    on each reply. A Python kernel's support is known from its signatures at the start. Any other
    kernel shows it in each reply, by what it fetched.
    """

    def __init__(
        self, target: Target, channel: Channel, hello: Reply, budget: Budget, built_in: bool
    ) -> None:
        self._target, self._channel, self._hello, self.budget = target, channel, hello, budget
        if hello.status != "ok":
            raise NormcheckError(hello.text("reason") or "it refuses to start.")
        versions = dict(unescape(line).partition("=")[::2] for line in hello.all("version"))
        self.implementation = Implementation(target.name, versions, hello.text("device"))
        self.has_signatures = hello.text("runner") == "python"
        self._signatures: dict[str, Signature] = {}
        self._lacking: dict[str, str] = {}  # the reason, for each op that it is known to decline
        promised = hello.text("promises").split()
        if self.has_signatures:
            self._signatures = read_signatures(hello, target)
            others = (op for op in target.ops if op not in self._signatures)
            self._lacking = {op: f"there is no function for {op}" for op in others}
            promised = [name for each in self._signatures.values() for name in each.promised]
        self.promises = checked_promises(promised, "its promises")  # for any op
        self.functions = {} if built_in else self._signatures  # those that the user wrote
        # Any kernel may read --impl-option, unless its signatures show that it does not.
        self.takes_options = not self.has_signatures or takes_options(hello, self._signatures)
        # The keys of --impl-option that the kernel has asked for; None if its runner does not tell.
        self.options_asked: frozenset[str] | None = None
        # For a file of answers, the ids of all its cases.
        self.answered: Collection[str] = getattr(channel, "ids", ())
        # Whether experiments may call the kernel. A bundle has no further answers, and a kernel
        # under --in-process would take the run down with it. A function that the caller passed
        # can run nowhere else, so it is called all the same if a hang can be cut off.
        on_its_own = not (target.in_process or target.has_answered)
        self.can_be_asked = on_its_own or (target.kernels is not None and can_interrupt())
        self._retried = False  # any call of the present case

    def lacks(self, op: str) -> bool:
        """Whether it is known to decline every case of the op."""
        return op in self._lacking

    def restart(self) -> None:
        """Have the next case run in a new process."""
        self._channel.close(patient=True)

    def request(self, data: CaseData, shipped: bool = False) -> Request | Answer:
        """What to ask the kernel; or its answer, if it is known to decline the case."""
        case, signature = data.case, self._signatures.get(data.case.op)
        if self.lacks(case.op):
            reason = self._lacking[case.op]
            return Answer("unsupported", reason=reason, lacks_function=self.has_signatures)
        reason = signature.refusal(case, shipped and bool(self.functions)) if signature else ""
        unmade = (name for name in promises_needed(case) if name not in self.promises)
        if reason := reason or next(map(refusal_of, unmade), ""):
            return Answer("unsupported", reason=reason)
        request = Request(data, offers_saved=not signature or bool(signature.gives))
        if self._hello.text("revision") in ("", "1") and request.needs_revision_2:
            return Answer("unsupported", reason=_TOO_OLD)
        return request

    def run(self, data: CaseData, shipped: bool = False) -> Answer:
        request = self.request(data, shipped)
        return request if isinstance(request, Answer) else self.answer(request)

    def answer(self, request: Request) -> Answer:
        if reason := self._lacking.get(request.op.name):  # learnt since the request was made
            return Answer("unsupported", reason=reason)
        self._retried = False
        answer = self._guarded_answer(request)
        return replace(answer, retried=True) if self._retried else answer

    def run_apart(self, request: Request, shared: Answer) -> Mapping[str, Array] | None:
        """An in-place case's outputs in memory of their own, if they differ from `shared`."""
        apart = self._exchange(request, guards.APART).outputs
        return apart if guards.far_apart(request, shared.outputs, apart) else None

    def run_with_clean_padding(self, data: CaseData, shipped: bool) -> Mapping[str, Array]:
        """A case's outputs if the gaps and unused lanes of its inputs hold zeros."""
        request = self.request(data, shipped)
        if isinstance(request, Answer):
            return {}
        return self._exchange(request, guards.CLEAN_PADDING).outputs

    def _guarded_answer(self, request: Request) -> Answer:
        reply, signature = self._exchange(request, FIRST), self._signatures.get(request.op.name)
        if signature:
            answer = Answer(reply.status, reply.outputs, reply.reason, contract=signature.contract)
        else:
            try:
                answer = fetches.read_answer(request, reply, self.promises)
            except NormcheckError as error:
                raise NormcheckError(f"{self._target.name}: {error}") from None
            # Having looked at nothing but the op, it would say the same to the op's other cases.
            if reply.status == "unsupported" and reply.all("fetched") == [""]:
                self._lacking[request.op.name] = reply.reason
        if answer.status != "ok":
            return Answer(answer.status, reason=answer.reason, raised_at=reply.text("raised_at"))
        runner, call = self._hello.text("runner"), partial(self._exchange, request)
        guarding = guards.Guards(request, answer.contract, runner, call)
        is_prefilled = not signature or "out" in signature.names
        try:
            clues = guarding.inspect(reply, self._target.repeat, is_prefilled)
        except guards.Interrupted as further:
            reason = f"on a further run of the same case: {further.reply.reason}"
            return Answer("error", reason=reason, raised_at=further.reply.text("raised_at"))
        return replace(answer, clues=clues) if clues else answer

    def _exchange(self, request: Request, mode: CallMode) -> Reply:
        reply = self._channel.exchange(request, mode)
        self._retried |= reply.retried
        if "options_asked" in reply.lines:
            asked = frozenset(reply.text("options_asked").split())
            self.options_asked = asked.union(self.options_asked or ())
        reply.outputs = dict(with_saved(request.data, reply.outputs)[1])
        return reply
