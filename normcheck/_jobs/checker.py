"""One case, from its inputs to its verdict."""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeAlias

from normcheck._bounds.error_model import STANDARD, ErrorModel
from normcheck._core.case import CaseData
from normcheck._core.dtypes import Array
from normcheck._core.findings import Clue
from normcheck._diagnose import with_clues
from normcheck._diagnose.lab import Call, Subject
from normcheck._jobs.entries import CaseEntry, is_large
from normcheck._jobs.known import KnownFailures
from normcheck._jobs.parallel import Work
from normcheck._jobs.recording import Recording, record
from normcheck._jobs.watch import OnSlow, watching
from normcheck._judge.advice import Search
from normcheck._judge.results import FAILING, CaseResult
from normcheck._judge.saved import with_saved
from normcheck._judge.verdict import judge
from normcheck._ops import op_for
from normcheck._runners.adapter import Adapter
from normcheck._runners.guards import WRONG_IN_PLACE
from normcheck._runners.launch import open_adapter
from normcheck._runners.request import Request
from normcheck._runners.target import Answer, Target

# Sees each result while its tensors are at hand, and may add to it.
Observer: TypeAlias = Callable[[CaseData, Mapping[str, Array], CaseResult, ErrorModel], CaseResult]
Outcome: TypeAlias = tuple[CaseResult, Recording | None]


@dataclass(frozen=True)
class Checker:
    """How cases are checked. It pickles, so that every process checks them alike."""

    model: ErrorModel = STANDARD
    require_all: bool = False
    known: KnownFailures = field(default_factory=KnownFailures)
    recording: bool = False
    observe: Observer | None = None
    # The clues of a failure are gathered at once if its x has more elements than this. Those of
    # the others can be had by running them again.
    examines_above: float = 0
    ranks: bool = False  # find every error model that a case meets, which only the JSON lists
    search: Search | None = None  # each process carries on with its own copy
    on_slow: OnSlow | None = None

    def subject(self, adapter: Adapter, pinned: frozenset[str]) -> Subject:
        """The kernel as experiments see it: called and judged as the cases of the run are."""

        def call_kernel(call: Call, data: CaseData) -> Answer:
            on_slow = self.on_slow
            # A probe's id is costly, so it is made only when it is printed.
            with watching(on_slow and (lambda _, seconds: on_slow(call.id, seconds))):
                return ask(adapter, adapter.request(data, call.shipped), self.model)

        def verdict(call: Call, data: CaseData, answer: Answer, model: ErrorModel) -> CaseResult:
            checker = replace(self, model=model, examines_above=math.inf)
            return checker.verdict(data, answer, call.shipped)

        return Subject(adapter, self.model, call_kernel, verdict, pinned)

    @contextmanager
    def start(self, target: Target) -> Iterator[Work[CaseEntry, Outcome]]:
        with open_adapter(target) as adapter:
            yield partial(self.check, adapter)

    def check(self, adapter: Adapter, entries: Sequence[CaseEntry]) -> list[Outcome]:
        """Load a batch of cases, call the kernel on each, and judge its answers.

        Each step is taken for the whole batch before the next: for small cases, warm caches save a
        fifth of the time. Cases that differ only in their layouts share inputs and references.
        """
        loaded = []
        first_of: dict[Hashable, CaseData] = {}
        for entry in entries:
            data = entry.load()
            if data.memo is None and not is_large(entry):
                data = replace(data, memo={})
            first = first_of.setdefault(entry.tensors_key, data)
            loaded.append(
                data if data is first else replace(data, inputs=first.inputs, memo=first.memo)
            )
        requests = list(map(adapter.request, loaded, (entry.shipped for entry in entries)))
        answers, times = [], []
        with watching(self.on_slow) as watch:
            for entry, request in zip(entries, requests, strict=True):
                watch.start(entry.id)
                answers.append(ask(adapter, request, self.model))
                times.append(watch.seconds)
        outcomes = []
        for entry, data, answer, seconds in zip(entries, loaded, answers, times, strict=True):
            result = self.verdict(data, answer, entry.shipped)
            result = replace(
                result, seconds=seconds, retried=answer.retried, options_asked=adapter.options_asked
            )
            outcomes.append(self._hand_over(entry, data, answer.outputs, result))
        return outcomes

    def verdict(self, data: CaseData, answer: Answer, shipped: bool) -> CaseResult:
        """The status of one case, from the kernel's answer. No status is decided anywhere else."""
        model = self.model.for_case(data.case)
        if answer.status == "ok":
            result = judge_answer(data, answer, model, self.search, self.ranks)
        else:
            result = CaseResult(data.case, answer.status, answer.reason)
        has_wrong_outputs = result.status == "fail"
        if has_wrong_outputs:
            result = replace(result, unfetched=answer.unfetched)
        if self.require_all:
            result = _requiring_all(result, answer)
        if answer.clues:
            result = _with_tripped_guards(result, answer.clues)
        data, outputs = with_saved(data, answer.outputs, promised=answer.contract.gives)
        result = self.known.apply(result, data, outputs, model, shipped)
        if has_wrong_outputs and math.prod(data.case.shape) > self.examines_above:
            shares = answer.contract.shares(data.case)
            result = with_clues(data, outputs, result, model, shares)
        if self.search and result.status in FAILING:
            self.search.give_up()
        return result

    def _hand_over(
        self, entry: CaseEntry, data: CaseData, outputs: Mapping[str, Array], result: CaseResult
    ) -> Outcome:
        """Show the tensors to whoever needs them, before they are let go."""
        if result.case is not data.case:
            data = replace(data, case=result.case)
        model = self.model.for_case(data.case)
        if self.observe and outputs:
            result = self.observe(data, outputs, result, model)
        return result, record(entry, data, outputs, model) if self.recording else None


def _requiring_all(result: CaseResult, answer: Answer) -> CaseResult:
    """Under --require-all, an unsupported case fails, and so does an output that is not given."""
    if result.status == "unsupported":
        return replace(
            result, status="fail", reason=f"unsupported, with --require-all: {result.reason}"
        )
    lacking = [name for name in result.unjudged if name not in answer.withheld]
    if lacking and result.status != "fail":
        return replace(
            result, status="fail", reason=f"not given, with --require-all: {', '.join(lacking)}"
        )
    return result


def _with_tripped_guards(result: CaseResult, clues: Sequence[Clue]) -> CaseResult:
    """A guard fails a case whatever its values are."""
    own_reason = result.reason if result.status in FAILING else ""
    return replace(
        result,
        status="error" if result.status == "error" else "fail",
        reason=own_reason or clues[0].message,
        clues=(*clues, *result.clues),
    )


def judge_answer(
    data: CaseData,
    answer: Answer,
    model: ErrorModel,
    search: Search | None = None,
    ranks: bool = False,
) -> CaseResult:
    """The result's case has the statistics that the kernel saves among its outputs."""
    op, contract = op_for(data.case), answer.contract
    data, outputs = with_saved(data, answer.outputs, promised=contract.gives)
    result = judge(data, outputs, model, search, contract.omitted(op), ranks)
    unknown = tuple(name for name in outputs if name not in op.possible_outputs)
    if not (unknown or answer.withheld):
        return result
    return replace(result, unjudged=(*result.unjudged, *answer.withheld), unknown=unknown)


def ask(adapter: Adapter, request: Request | Answer, model: ErrorModel) -> Answer:
    """Get the kernel's answer to a request.

    A case that fails in place is run again with an output of its own, to say whether sharing is
    the cause. One that passes is not, as a sound kernel may work only in place.
    """
    if isinstance(request, Answer):
        return request
    data, answer = request.data, adapter.answer(request)
    if answer.status != "ok" or answer.clues or not data.case.in_place:
        return answer
    if judge_answer(data, answer, model).status == "fail":
        apart = adapter.run_apart(request, answer)
        if apart and judge_answer(data, replace(answer, outputs=apart), model).status == "pass":
            return replace(answer, clues=(WRONG_IN_PLACE,))
    return answer
