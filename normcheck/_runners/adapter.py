"""One implementation, ready to answer cases."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial

from normcheck._core.case import CaseData
from normcheck._core.dtypes import Array
from normcheck._core.errors import NormcheckError
from normcheck._judge.results import Implementation
from normcheck._judge.saved import with_saved
from normcheck._ops.base.op import Op
from normcheck._runners import fetches, guards
from normcheck._runners.budget import Budget
from normcheck._runners.channels import Channel
from normcheck._runners.contract import Contract, read_contract
from normcheck._runners.in_process import can_interrupt
from normcheck._runners.needs import checked_promises, promises_needed, refusal_of
from normcheck._runners.reply import Reply
from normcheck._runners.request import FIRST, CallMode, Request
from normcheck._runners.signatures import Signature, check_placement, read_signatures, takes_options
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
        self, name: str, channel: Channel, target: Target, budget: Budget, built_in: bool
    ) -> None:
        self.budget = budget
        self._channel, self._repeat = channel, target.repeat
        # Whether experiments may call the kernel. A bundle has no further answers, and a kernel
        # under --in-process would take the run down with it. A function that the caller passed
        # can run nowhere else, so it is called all the same if a hang can be cut off.
        on_its_own = not (target.in_process or target.has_answered)
        self.can_be_asked = on_its_own or (target.kernels is not None and can_interrupt())
        self._signatures: dict[str, Signature] | None = None  # only Python kernels have them
        self._refused_ops: dict[str, Answer] = {}
        self._retried = False  # any call of the present case
        try:
            hello = channel.start()
            if hello.text("status") != "ok":
                raise NormcheckError(hello.text("reason") or "it refuses to start.")
            if hello.text("runner") == "python":
                self._signatures = read_signatures(hello, target)
                check_placement(hello, self._signatures, target.options)
                made = [
                    name for each in self._signatures.values() for name in each.declared.promises
                ]
            else:
                made = hello.text("promises").split()
            self.promises = checked_promises(made, "its promises")  # for any op
        except NormcheckError as error:
            raise NormcheckError(f"{name}: {error}") from None
        self._runner = hello.text("runner")
        self._is_current = hello.text("revision") not in ("", "1")
        # The keys of --impl-option that the kernel has asked for; None if its runner does not tell.
        self.options_asked: frozenset[str] | None = None
        # For a file of answers, the ids of all its cases.
        self.answered: Collection[str] = getattr(channel, "ids", ())
        stated = (unescape(line).partition("=") for line in hello.all("version"))
        versions = {library: version for library, _, version in stated}
        self.implementation = Implementation(name, versions, hello.text("device"))
        # Any kernel may read --impl-option, unless its signatures show that it does not.
        self.takes_options = self._signatures is None or takes_options(hello, self._signatures)
        # The ops for which the user wrote a Python function.
        self.functions = {} if built_in else self._signatures or {}

    def request(self, data: CaseData, shipped: bool = False) -> Request | Answer:
        """What to ask the kernel; or its answer, if it is known to decline the case."""
        case = data.case
        if self._signatures is not None:
            signature = self._signatures.get(case.op)
            if signature is None:
                return Answer("unsupported", reason=f"there is no function for {case.op}")
            if reason := signature.refusal(case, shipped and bool(self.functions)):
                return Answer("unsupported", reason=reason)
        if case.op in self._refused_ops:
            return self._refused_ops[case.op]
        if unmade := [name for name in promises_needed(case) if name not in self.promises]:
            return Answer("unsupported", reason=refusal_of(unmade[0]))
        may_give_saved = self._signatures is None or bool(self._signatures[case.op].declared.gives)
        request = Request(data, may_give_saved)
        if request.revision > 1 and not self._is_current:
            return Answer("unsupported", reason=_TOO_OLD)
        return request

    def run(self, data: CaseData, shipped: bool = False) -> Answer:
        request = self.request(data, shipped)
        return request if isinstance(request, Answer) else self.answer(request)

    def answer(self, request: Request) -> Answer:
        op = request.op.name
        if op in self._refused_ops:  # since the request was made
            return self._refused_ops[op]
        prefilled = self._signatures is None or self._signatures[op].takes("out")
        self._retried = False
        answer = self._answer(request, prefilled)
        return replace(answer, retried=True) if self._retried else answer

    def _answer(self, request: Request, prefilled: bool) -> Answer:
        reply = self._exchange(request, FIRST)
        try:
            contract = self._contract(request.op, reply)
            fetches.check_spelling(request.op, *map(reply.message.text, ("fetched", "compared")))
        except NormcheckError as error:
            raise NormcheckError(f"{self.implementation.name}: {error}") from None
        if answer := self._refusal(request, reply, contract):
            return answer
        terms = guards.Terms(contract, prefilled, self._repeat, self._runner)
        try:
            clues = guards.inspect(request, reply, partial(self._rerun, request), terms)
        except guards.Interrupted as error:
            return Answer("error", reason=str(error))
        fetched = reply.message.lines.get("fetched")
        return Answer(
            "ok",
            reply.outputs,
            clues=tuple(clues),
            contract=contract,
            withheld=tuple(reply.message.text("withheld").split()),
            unfetched=tuple(
                fetches.unfetched_core(request, fetched[0], contract) if fetched else ()
            ),
        )

    def _contract(self, op: Op, reply: Reply) -> Contract:
        """The kernel's contract: a Python function declares it once, and others in each reply."""
        if self._signatures is not None:
            return self._signatures[op.name].contract
        return read_contract(
            op, *(reply.message.text(key).split() for key in ("gives", "in_place"))
        )

    @property
    def has_signatures(self) -> bool:
        return self._signatures is not None

    def lacks(self, op: str) -> bool:
        """Whether it is known to decline every case of the op."""
        no_function = self._signatures is not None and op not in self._signatures
        return no_function or op in self._refused_ops

    def restart(self) -> None:
        """Have the next case run in a new process."""
        self._channel.close(patient=True)

    def run_apart(self, request: Request, shared: Answer) -> Mapping[str, Array] | None:
        """An in-place case's outputs in memory of their own, if they differ from `shared`."""
        reply = self._exchange(request, guards.APART)
        if reply.status == "ok" and guards.differs_apart(request, shared.outputs, reply.outputs):
            return reply.outputs
        return None

    def run_with_clean_padding(self, data: CaseData, shipped: bool) -> Mapping[str, Array]:
        """A case's outputs if the gaps and unused lanes of its inputs hold zeros."""
        request = self.request(data, shipped)
        if isinstance(request, Answer):
            return {}
        return self._exchange(request, guards.CLEAN_PADDING).outputs

    def _refusal(self, request: Request, reply: Reply, contract: Contract) -> Answer | None:
        """The answer for a case that was declined or ended in an error; None for any other."""
        if reason := contract.refusal(request.case):
            return Answer("unsupported", reason=reason)
        fetched = reply.message.text("fetched")
        if reply.status != "ok":
            answer = Answer("error" if reply.status == "error" else "unsupported", {}, reply.reason)
            # Having looked at nothing but the op, it would say the same to the op's other cases.
            if answer.status == "unsupported" and "fetched" in reply.message.lines and not fetched:
                self._refused_ops[request.op.name] = answer
            return answer
        if self._signatures is not None:
            return None
        told = fetched if "fetched" in reply.message.lines else None
        return fetches.refusal(request, told, contract, self.promises)

    def _exchange(self, request: Request, mode: CallMode) -> Reply:
        reply = self._channel.exchange(request, mode)
        self._retried |= reply.retried
        if "options_asked" in reply.message.lines:
            asked = frozenset(reply.message.text("options_asked").split())
            self.options_asked = asked.union(self.options_asked or ())
        reply.outputs = dict(with_saved(request.data, reply.outputs)[1])
        return reply

    def _rerun(self, request: Request, mode: CallMode) -> Reply:
        reply = self._exchange(request, mode)
        if reply.status != "ok":
            raise guards.Interrupted(f"on a further run of the same case: {reply.reason}")
        return reply
