"""One case, from its inputs to its verdict."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeAlias

from normcheck._bounds.error_model import STANDARD, ErrorModel
from normcheck._core.boxes import Sliceable
from normcheck._core.case import CaseData, StoredBound
from normcheck._core.dtypes import Array
from normcheck._diagnose import with_clues
from normcheck._jobs.entries import CaseEntry, is_large
from normcheck._jobs.known import KnownFailures
from normcheck._jobs.parallel import Work
from normcheck._jobs.recording import Recording, record
from normcheck._judge.reference import whole_bound
from normcheck._judge.results import CaseResult
from normcheck._judge.verdict import judge
from normcheck._runners.adapter import Adapter
from normcheck._runners.guards import WRONG_IN_PLACE
from normcheck._runners.launch import open_adapter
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

    @contextmanager
    def start(self) -> Iterator[Work[CaseEntry, Outcome]]:
        with open_adapter(self.target) as adapter:
            yield partial(self.check, adapter)

    def check(self, adapter: Adapter, entries: Sequence[CaseEntry]) -> list[Outcome]:
        """Cases that differ only in their layouts share their inputs and their reference."""
        # One step at a time for all: for small cases, warm caches save a seventh of the time.
        loaded = [entry.load() for entry in entries]
        inputs: dict[Hashable, Mapping[str, Sliceable]] = {}
        for number, (entry, data) in enumerate(zip(entries, loaded, strict=True)):
            if inputs.setdefault(entry.tensors_key, data.inputs) is not data.inputs:
                loaded[number] = replace(data, inputs=inputs[entry.tensors_key])
        answers = [ask(adapter, data) for data in loaded]
        bounds: dict[Hashable, StoredBound] = {}
        outcomes = []
        for entry, data, answer in zip(entries, loaded, answers, strict=True):
            if answer.status == "ok" and data.stored is None and not is_large(entry):
                if entry.tensors_key not in bounds:
                    bounds[entry.tensors_key] = whole_bound(data)
                data = replace(data, stored=bounds[entry.tensors_key])
            outcomes.append(self._conclude(entry, data, answer))
        return outcomes

    def _conclude(self, entry: CaseEntry, data: CaseData, answer: Answer) -> Outcome:
        outputs = answer.outputs if answer.status == "ok" else {}
        if answer.status == "ok":
            result = judge(data, outputs, self.model)
            if not self.known.reason_for(entry.id):
                result = with_clues(data, outputs, result, self.model)
        elif answer.status == "unsupported" and self.require_all:
            reason = f"unsupported, with --require-all: {answer.reason}"
            result = CaseResult(data.case, "fail", reason)
        else:
            result = CaseResult(data.case, answer.status, answer.reason)
        if answer.clues:
            own_reason = result.reason if result.status in ("fail", "error") else ""
            result = replace(
                result,
                status="error" if result.status == "error" else "fail",
                reason=own_reason or answer.clues[0].message,
                clues=(*answer.clues, *result.clues),
            )
        result = self.known.mark(self.known.excuse(result))
        if self.observe and outputs:
            result = self.observe(data, outputs, result, self.model)
        return result, record(entry, data, outputs, self.model) if self.recording else None


def ask(adapter: Adapter, data: CaseData) -> Answer:
    """A case that fails in place is run apart too, but only to explain the failure.

    A sound kernel may have another path in place, or only that one.
    """
    answer = adapter.run(data)
    tried_in_place = data.case.in_place and answer.status == "ok" and not answer.clues
    if tried_in_place and judge(data, answer.outputs).status == "fail":
        apart = adapter.run_apart(data, answer)
        if apart is not None and judge(data, apart).status == "pass":
            return replace(answer, reason=WRONG_IN_PLACE.message, clues=(WRONG_IN_PLACE,))
    return answer
