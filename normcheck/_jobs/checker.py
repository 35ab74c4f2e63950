"""One case, from its inputs to its verdict."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeAlias

from normcheck._bounds.error_model import STANDARD, ErrorModel
from normcheck._core.case import CaseData
from normcheck._core.dtypes import Array
from normcheck._core.errors import some_of
from normcheck._diagnose import with_clues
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
from normcheck._runners.fetches import IGNORES_SCALES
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

    target: Target
    model: ErrorModel = STANDARD
    require_all: bool = False
    known: KnownFailures = field(default_factory=KnownFailures)
    recording: bool = False
    observe: Observer | None = None
    diagnose: bool = True  # gather the clues of each failure
    search: Search | None = None  # each process carries on with its own copy
    on_slow: OnSlow | None = None

    def allowing(self, relaxation: str) -> "Checker":
        return replace(self, model=replace(self.model, allow=self.model.allow | {relaxation}))

    @contextmanager
    def start(self) -> Iterator[Work[CaseEntry, Outcome]]:
        with open_adapter(self.target) as adapter:
            yield partial(self.check, adapter)

    def check(self, adapter: Adapter, entries: Sequence[CaseEntry]) -> list[Outcome]:
        """Cases that differ only in their layouts share their inputs and their references."""
        # One step at a time for all: for small cases, warm caches save a fifth of the time.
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
        return list(map(self._conclude, entries, loaded, answers, times))

    def _conclude(self, entry: CaseEntry, data: CaseData, answer: Answer, time: float) -> Outcome:
        outputs = answer.outputs if answer.status == "ok" else {}
        is_wrong = False  # by its outputs, and not only by a guard or a flag
        if answer.status == "ok":
            result = judge_answer(data, answer, self.model, self.search)
            is_wrong = result.status == "fail"
            if result.case is not data.case:
                data = replace(data, case=result.case)
            lacking = [name for name in result.unjudged if name not in answer.withheld]
            if self.require_all and result.status != "fail" and lacking:
                reason = f"not given, with --require-all: {', '.join(lacking)}"
                result = replace(result, status="fail", reason=reason)
        elif answer.status == "unsupported" and self.require_all:
            reason = f"unsupported, with --require-all: {answer.reason}"
            result = CaseResult(data.case, "fail", reason)
        else:
            result = CaseResult(data.case, answer.status, answer.reason)
        if answer.clues:
            own_reason = result.reason if result.status in FAILING else ""
            result = replace(
                result,
                status="error" if result.status == "error" else "fail",
                reason=own_reason or answer.clues[0].message,
                clues=(*answer.clues, *result.clues),
            )
        result = replace(result, seconds=time, retried=answer.retried)
        result = self.known.apply(result, data, outputs, self.model, entry.shipped)
        if self.diagnose and is_wrong:
            shares = answer.contract.shares(data.case)
            result = with_clues(data, outputs, result, self.model, answer.prefilled, shares)
        if self.search and result.status in FAILING:
            self.search.give_up()
        if self.observe and outputs:
            result = self.observe(data, outputs, result, self.model)
        return result, record(entry, data, outputs, self.model) if self.recording else None


def judge_answer(
    data: CaseData, answer: Answer, model: ErrorModel, search: Search | None = None
) -> CaseResult:
    """The result's case has the statistics that the kernel saves among its outputs."""
    op, contract = op_for(data.case), answer.contract
    data, outputs = with_saved(data, answer.outputs, promised=contract.gives)
    result = judge(data, outputs, model, search, may_lack=contract.omitted(op))
    unknown = tuple(name for name in outputs if name not in op.possible_outputs)
    if not (unknown or answer.withheld):
        return result
    return replace(result, unjudged=(*result.unjudged, *answer.withheld), unknown=unknown)


def ask(adapter: Adapter, request: Request | Answer, model: ErrorModel) -> Answer:
    """A case that fails in place is run apart too, but only to explain the failure.

    A sound kernel may have another path in place, or only that one.
    """
    if isinstance(request, Answer):
        return request
    data, answer = request.data, adapter.answer(request)
    if answer.status != "ok" or answer.clues:
        return answer
    in_doubt = data.case.in_place or answer.may_ignore_scales
    status = judge_answer(data, answer, model).status if in_doubt else None
    if answer.may_ignore_scales and adapter.ignores_scales(request, answer, status):
        return Answer("unsupported", reason=IGNORES_SCALES)
    if status == "fail" and data.case.in_place:
        apart = adapter.run_apart(request, answer)
        if apart and judge_answer(data, replace(answer, outputs=apart), model).status == "pass":
            return replace(answer, clues=(WRONG_IN_PLACE,))
    return answer


def notes_on_lost_links(results: Sequence[CaseResult]) -> Iterator[str]:
    if ids := [result.case.id for result in results if result.retried]:
        verb = "were" if len(ids) > 1 else "was"
        yield f"The link to the kernel was lost in {some_of(ids)}, which {verb} run again."
