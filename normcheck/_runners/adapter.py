"""One implementation, ready to answer cases."""

from collections.abc import Mapping
from dataclasses import replace

from normcheck._core.case import CaseData
from normcheck._core.dtypes import Array
from normcheck._core.errors import NormcheckError
from normcheck._judge.results import Implementation
from normcheck._runners import fetches, guards
from normcheck._runners.channels import Channel
from normcheck._runners.reply import Reply
from normcheck._runners.request import Request, Variant
from normcheck._runners.signatures import Signature, check_placement, read_signatures, takes_options
from normcheck._runners.target import Answer, Target
from normcheck._runners.worker import unescape


class Adapter:
    def __init__(self, name: str, channel: Channel, target: Target, built_in: bool) -> None:
        self._channel, self._repeat = channel, target.repeat
        # A bundle has no other answers, and a kernel in this process cannot be started afresh.
        self.can_be_asked = not target.in_process and target.answers_from is None
        self._signatures: dict[str, Signature] | None = None  # only Python kernels have them
        self._refused_ops: dict[str, Answer] = {}
        self._retried = False  # any call of the present case
        try:
            hello = channel.start()
            if hello.text("status") != "ok":
                raise NormcheckError(hello.text("reason") or "it refuses to start.")
            if hello.text("runner") == "python":
                self._signatures = read_signatures(
                    hello, target.ops, target.answers_from is not None
                )
                check_placement(hello, self._signatures, target.options)
        except NormcheckError as error:
            raise NormcheckError(f"{name}: {error}") from None
        stated = (unescape(line).partition("=") for line in hello.all("version"))
        versions = {library: version for library, _, version in stated}
        self.implementation = Implementation(name, versions, hello.text("device"))
        # Only a signature can tell that they are not read.
        self.takes_options = self._signatures is None or takes_options(hello, self._signatures)
        # The ops for which the user wrote a Python function.
        self.functions = {} if built_in else self._signatures or {}

    def run(self, data: CaseData, shipped: bool = False) -> Answer:
        case, prefilled = data.case, True
        if self._signatures is not None:
            signature = self._signatures.get(case.op)
            if signature is None:
                return Answer("unsupported", reason=f"there is no function for {case.op}")
            if reason := signature.refusal(case, shipped and bool(self.functions)):
                return Answer("unsupported", reason=reason)
            prefilled = "out" in signature.names
        if case.op in self._refused_ops:
            return self._refused_ops[case.op]
        self._retried = False
        answer = self._answer(Request(data), prefilled)
        return replace(answer, retried=True) if self._retried else answer

    def _answer(self, request: Request, prefilled: bool) -> Answer:
        reply = self._exchange(request, Variant())
        if answer := self._refusal(request, reply):
            return answer
        try:
            clues = guards.inspect(
                request, reply, lambda call: self._rerun(request, call), prefilled, self._repeat
            )
        except guards.Interrupted as error:
            return Answer("error", reason=str(error))
        return Answer(
            "ok", reply.outputs, "; ".join(clue.message for clue in clues), tuple(clues), prefilled
        )

    def lacks(self, op: str) -> bool:
        """Whether it is known to decline every case of the op."""
        no_function = self._signatures is not None and op not in self._signatures
        return no_function or op in self._refused_ops

    def restart(self) -> None:
        """Have the next case run in a new process."""
        self._channel.close(patient=True)

    def run_apart(self, data: CaseData, shared: Answer) -> Mapping[str, Array] | None:
        """An in-place case's outputs in memory of their own, if they differ from `shared`."""
        request = Request(data)
        reply = self._channel.exchange(request, guards.APART)
        if reply.status == "ok" and guards.differs_apart(request, shared.outputs, reply.outputs):
            return reply.outputs
        return None

    def _refusal(self, request: Request, reply: Reply) -> Answer | None:
        """The answer, if there are no outputs to judge."""
        fetched, compared = reply.message.text("fetched"), reply.message.text("compared")
        if fetched or compared:
            try:
                fetches.check_spelling(request.op, fetched, compared)
            except NormcheckError as error:
                raise NormcheckError(f"{self.implementation.name}: {error}") from None
        if reply.status != "ok":
            answer = Answer("error" if reply.status == "error" else "unsupported", {}, reply.reason)
            # Having looked at nothing but the op, it would say the same to the op's other cases.
            if answer.status == "unsupported" and "fetched" in reply.message.lines and not fetched:
                self._refused_ops[request.op.name] = answer
            return answer
        return fetches.unfetched(request, fetched) if "fetched" in reply.message.lines else None

    def _exchange(self, request: Request, variant: Variant) -> Reply:
        reply = self._channel.exchange(request, variant)
        self._retried |= reply.retried
        return reply

    def _rerun(self, request: Request, variant: Variant) -> Reply:
        reply = self._exchange(request, variant)
        if reply.status != "ok":
            raise guards.Interrupted(f"on a further run of the same case: {reply.reason}")
        return reply
