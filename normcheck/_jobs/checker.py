"""One case, from its inputs to its status."""

import math
import threading
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from time import monotonic
from typing import TYPE_CHECKING, TypeAlias

from normcheck._bounds.error_model import STANDARD, ErrorModel
from normcheck._core.case import CaseData
from normcheck._core.dtypes import Array
from normcheck._jobs.entries import CaseEntry
from normcheck._jobs.known import KnownFailures
from normcheck._judge.advice import DepthSearch
from normcheck._judge.results import FAILING, CaseResult
from normcheck._judge.verdict import judge, with_saved
from normcheck._ops import op_for
from normcheck._runners.adapter import Adapter
from normcheck._runners.contract import Contract
from normcheck._runners.guards import WRONG_IN_PLACE
from normcheck._runners.messages import Request
from normcheck._runners.target import Answer

if TYPE_CHECKING:
    from normcheck._jobs.recording import Recording

SLOW_SECONDS = 10.0  # a longer wait is named, so that the user can tell which case hangs

# Sees each result while its tensors are at hand, and may add to it.
Observer: TypeAlias = Callable[[CaseData, Mapping[str, Array], CaseResult, ErrorModel], CaseResult]
Recorder: TypeAlias = Callable[[CaseEntry, CaseData, Mapping[str, Array], ErrorModel], "Recording"]
Outcome: TypeAlias = tuple[CaseResult, "Recording | None"]
OnSlow: TypeAlias = Callable[[str, float], None]  # what is waited for, and for how long so far


@dataclass(frozen=True)
class Checker:
    """How cases are checked. It pickles, so that every process checks them alike."""

    model: ErrorModel = STANDARD
    require_all: bool = False
    known: KnownFailures = field(default_factory=KnownFailures)
    on_slow: OnSlow | None = None
    observe: Observer | None = None
    record: Recorder | None = None
    # The clues of a failure are gathered at once if its x has more elements than this. Those of
    # the others can be had by running them again.
    examines_above: float = 0
    ranks: bool = False  # find every error model that a case meets, which only the JSON lists
    # The search for the strictest assumptions that are met. Each process has its own copy.
    search: DepthSearch | None = None

    def check(self, adapter: Adapter, entries: Sequence[CaseEntry]) -> list[Outcome]:
        """Load a batch of cases, call the kernel on each, and judge its answers.

        Each step is taken for the whole batch before the next: for small cases, warm caches save a
        fifth of the time.
        """
        loaded = list(_load(entries))
        requests = list(map(adapter.request, loaded, (entry.shipped for entry in entries)))
        answers = []
        with watching(self.on_slow) as start_waiting:
            for entry, request in zip(entries, requests, strict=True):
                since = start_waiting(entry.id)
                answers.append((ask(adapter, request, self.model), monotonic() - since))
        outcomes = []
        for entry, data, (answer, seconds) in zip(entries, loaded, answers, strict=True):
            result = self.verdict(data, answer, entry.shipped)
            result = replace(
                result, seconds=seconds, retried=answer.retried, options_asked=adapter.options_asked
            )
            # Whoever needs the tensors sees them now, before they are let go.
            data = data if result.case is data.case else replace(data, case=result.case)
            model = self.model.for_case(data.case)
            if self.observe and answer.outputs:
                result = self.observe(data, answer.outputs, result, model)
            recording = self.record(entry, data, answer.outputs, model) if self.record else None
            outcomes.append((result, recording))
        return outcomes

    def check_given(
        self, data: CaseData, outputs: Mapping[str, Array], gives: Collection[str]
    ) -> CaseResult:
        """Check a case whose outputs exist already. Outputs that `gives` leaves out may lack."""
        answer = Answer("ok", outputs, contract=Contract(tuple(gives)))
        return self.verdict(data, answer, shipped=False)

    def verdict(self, data: CaseData, answer: Answer, shipped: bool) -> CaseResult:
        """The status of one case, from the kernel's answer. No status is decided anywhere else."""
        model = self.model.for_case(data.case)
        result = _judge_answer(data, answer, model, self.search, self.ranks)
        has_wrong_outputs = result.status == "fail"
        if self.require_all:
            result = _requiring_all(result, answer)
        if answer.clues:  # a guard fails a case whatever its values are
            own_reason = result.reason if result.status in FAILING else ""
            result = replace(
                result,
                status="error" if result.status == "error" else "fail",
                reason=own_reason or answer.clues[0].message,
                clues=(*answer.clues, *result.clues),
            )
        if result.status not in FAILING:
            return self.known.with_remark(result)
        data, outputs = with_saved(data, answer.outputs, promised=answer.contract.gives)
        result = self.known.apply(result, data, outputs, model, shipped)
        if has_wrong_outputs and math.prod(data.case.shape) > self.examines_above:
            from normcheck._diagnose.examination import with_clues

            result = with_clues(data, outputs, result, model, answer.contract.shares(data.case))
        if self.search and result.status in FAILING:
            self.search.give_up()
        return result


def _load(entries: Sequence[CaseEntry]) -> Iterator[CaseData]:
    """Load a batch. Cases that differ only in layout share their inputs and their references."""
    firsts: dict[Hashable, CaseData] = {}
    for entry in entries:
        data = entry.load()
        if first := firsts.get(entry.tensors_key):
            data = replace(data, inputs=first.inputs, memo=first.memo)
        elif data.memo is None and not entry.is_large:
            data = replace(data, memo={})
        if entry.tensors_key is not None:
            firsts.setdefault(entry.tensors_key, data)
        yield data


def ask(adapter: Adapter, request: Request | Answer, model: ErrorModel) -> Answer:
    """Get the kernel's answer to a request.

    A case that fails in place is run again with an output of its own, to say whether sharing is
    the cause. One that passes is not, as a sound kernel may work only in place.
    """
    if isinstance(request, Answer):
        return request
    data, answer = request.data, adapter.answer(request)
    if (
        data.case.in_place
        and not answer.clues
        and _judge_answer(data, answer, model).status == "fail"
    ):
        apart = adapter.run_apart(request, answer)
        if apart and _judge_answer(data, replace(answer, outputs=apart), model).status == "pass":
            return replace(answer, clues=(WRONG_IN_PLACE,))
    return answer


def _judge_answer(
    data: CaseData,
    answer: Answer,
    model: ErrorModel,
    search: DepthSearch | None = None,
    ranks: bool = False,
) -> CaseResult:
    """Judge the values alone. In the result's case, the statistics that were saved are outputs."""
    if answer.status != "ok":
        return CaseResult(
            data.case,
            answer.status,
            answer.reason,
            raised_at=answer.raised_at,
            lacks_function=answer.lacks_function,
        )
    op, contract = op_for(data.case), answer.contract
    data, outputs = with_saved(data, answer.outputs, promised=contract.gives)
    result = judge(data, outputs, model, search, contract.omitted(op), ranks)
    if result.status == "fail":
        result = replace(result, unfetched=answer.unfetched)
    unknown = tuple(name for name in outputs if name not in op.possible_outputs)
    if unknown or answer.withheld:
        result = replace(result, unjudged=(*result.unjudged, *answer.withheld), unknown=unknown)
    return result


def _requiring_all(result: CaseResult, answer: Answer) -> CaseResult:
    """Under --require-all, an unsupported case fails, and so does an output that is not given."""
    lacking = ", ".join(name for name in result.unjudged if name not in answer.withheld)
    if result.status == "unsupported":
        reason = f"unsupported, with --require-all: {result.reason}"
    elif lacking and result.status != "fail":
        reason = f"not given, with --require-all: {lacking}"
    else:
        return result
    return replace(result, status="fail", reason=reason)


@contextmanager
def watching(on_slow: OnSlow | None, what: str = "") -> Iterator[Callable[[str], float]]:
    """Tell `on_slow` of a long wait for `what`, and again each time that the wait has doubled.

    Gives a function that starts the wait for something else, and returns the time. The thread
    that watches ends with the block, so that a later fork is safe.
    """
    wait, done = (what, monotonic()), threading.Event()

    def start_waiting(what: str) -> float:
        nonlocal wait
        wait = what, monotonic()
        return wait[1]

    def watch(on_slow: OnSlow) -> None:
        seen, due = wait, SLOW_SECONDS
        while not done.wait(SLOW_SECONDS / 20):
            if wait is not seen:
                seen, due = wait, SLOW_SECONDS
            if monotonic() - seen[1] >= due:
                with suppress(OSError):
                    on_slow(seen[0], due)
                due *= 2

    if on_slow is None:
        yield start_waiting
        return
    thread = threading.Thread(target=watch, args=[on_slow], daemon=True)
    thread.start()
    try:
        yield start_waiting
    finally:
        done.set()
        thread.join()
