"""Calling a kernel again: on a case of the run, on its data rearranged, or on a made-up *probe*."""

import math
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from normcheck._bounds.error_model import Entry, ErrorModel
from normcheck._core.case import Case, CaseData
from normcheck._core.dtypes import Array
from normcheck._core.errors import NormcheckError
from normcheck._diagnose.examination import with_clues
from normcheck._judge.reference import offered_inputs
from normcheck._judge.results import FAILING, CaseResult
from normcheck._judge.verdict import with_saved
from normcheck._ops import op_for
from normcheck._runners.adapter import Adapter
from normcheck._runners.budget import OutOfBudgetError
from normcheck._runners.target import Answer
from normcheck._spec.fills import hard
from normcheck._spec.loader import plan_case
from normcheck._spec.plan import DrawnData
from normcheck._spec.sampling.drawing import Given
from normcheck._spec.sampling.rule import draw_cases
from normcheck._spec.sampling.shapes import Frame
from normcheck._spec.writing import case_keys, on_one_line, presence

_CALL_ELEMENTS = 8192  # a call takes about as long as judging so many elements
GRACE_SECONDS = 5  # after a lab's deadline, for the calls that confirm what it has found


class Call(Protocol):
    """A case that a kernel can be called with."""

    @property
    def id(self) -> str: ...

    @property
    def case(self) -> Case: ...

    @property
    def shipped(self) -> bool:
        """Whether it comes from a suite, so that the kernel may decline it."""

    @property
    def drawn(self) -> DrawnData | None:
        """The name, kind of data and seed from which its inputs can be made again, if any."""

    def load(self) -> CaseData: ...


@dataclass(frozen=True)
class Probe:
    """A call whose data are made from a kind and a seed, so that its case can be changed freely."""

    case: Case
    data: str | None = None  # a value of the spec's key `data`; None for plain random data
    seed: int = 0
    name: str = "found"  # part of the seed of its data
    shipped: bool = True

    @classmethod
    def like(cls, call: Call) -> "Probe":
        """The call's case, on plain data unless it was drawn. A user's tolerance is kept."""
        if drawn := call.drawn:
            return cls(call.case, drawn.data, drawn.seed, drawn.name, call.shipped)
        case = replace(call.case, tolerance=None) if call.shipped else call.case
        return cls(case, shipped=call.shipped)

    @property
    def id(self) -> str:
        return on_one_line(self.document)

    @property
    def drawn(self) -> DrawnData:
        return DrawnData(self.name, self.data, self.seed)

    @property
    def document(self) -> dict[str, Any]:
        """The keys of a spec that gives just this case."""
        inputs = presence(op_for(self.case), self.case.inputs)
        rest: dict[str, Any] = {"inputs": inputs, "data": self.data, "seed": self.seed}
        if tolerance := self.case.tolerance:
            rest["tolerance"] = {k: v for k, v in vars(tolerance).items() if v} or {"atol": 0}
        return {"name": self.name, **case_keys(self.case), **{k: v for k, v in rest.items() if v}}

    def on_hard_data(self) -> Iterator["Probe"]:
        """The probe itself, and then with each part of `data: hard`."""
        parts = (part for part in hard.parts(op_for(self.case), self.case) if part in hard.DATA)
        return (replace(self, data=data) for data in dict.fromkeys([self.data, *parts]))

    def load(self) -> CaseData:
        """Raises NormcheckError if the parts of the case do not fit together."""
        data = plan_case(self.document).data()
        # The suite is kept, so that a rare case still goes only to a kernel that opted in to it.
        return replace(data, case=replace(data.case, suite=self.case.suite))


def variations(case: Case, draw: int) -> Iterator[Probe]:
    """This case with the sizes, the data and the epsilons that the standard rule draws."""
    op = op_for(case)
    attrs = {name: value for name, value in case.attrs.items() if name not in ("axes", "epsilon")}
    inputs = {tensor.name: "random" if tensor.name in case.inputs else None for tensor in op.inputs}
    given = Given("float32", Frame(case.layout, case.attrs.get("axes", "")), attrs, inputs)
    for draft in draw_cases(op, "standard", draw, given):
        epsilon = {"epsilon": draft.keys["epsilon"]} if "epsilon" in draft.keys else {}
        varied = replace(case, shape=draft.shape, attrs={**case.attrs, **epsilon})
        yield Probe(varied, draft.keys["data"], draft.keys["seed"] + draw)


class Rearranged:
    """A call with the elements of some inputs moved, to tell the data from their places."""

    drawn = None

    def __init__(
        self, call: Call, names: Collection[str], sources: Callable[[str, Array], Array]
    ) -> None:
        """Given an axis's letter and positions, `sources` says where each gets its value."""
        self._call, self._names, self._sources = call, names, sources
        self.id, self.shipped = f"{call.id}, rearranged", call.shipped
        self.case = replace(call.case, tolerance=None)

    @classmethod
    def reversed(cls, call: Call) -> "Rearranged":
        """Every input reversed along every axis. An error that the data cause moves with them."""
        return cls(call, call.case.inputs, lambda letter, positions: positions[::-1])

    @classmethod
    def repeating(
        cls, call: Call, names: Collection[str], index: Mapping[str, int], sizes: Mapping[str, int]
    ) -> "Rearranged":
        """The named inputs repeat the tile that holds `index`. Sizes that are not given are 1."""

        def sources(letter: str, positions: Array) -> Array:
            size = sizes.get(letter, 1)
            return np.asarray(index.get(letter, 0) // size * size + positions % size)

        return cls(call, names, sources)

    def load(self) -> CaseData:
        op, inputs = op_for(self.case), {}
        slots, offered = op.input_slots(self.case), {t.name for t in op.inputs if t.offered}
        for name, stored in self._call.load().inputs.items():
            values = stored[tuple(map(slice, stored.shape))]
            for axis, letter in enumerate(slots[name].layout.axes if name in self._names else ""):
                sources = self._sources(letter, np.arange(values.shape[axis]))
                values = values.take(sources, axis, mode="clip")
            inputs[name] = values
        if offered & inputs.keys():  # saved statistics have to follow the new data
            inputs |= offered_inputs(self.case, inputs)
        return CaseData(self.case, inputs)


@dataclass(frozen=True)
class Subject:
    """A kernel, with the ways in which its run calls and judges it."""

    adapter: Adapter
    model: ErrorModel
    ask: Callable[[Call, CaseData], Answer]
    judge: Callable[[Call, CaseData, Answer, ErrorModel], CaseResult]
    pinned: frozenset[str] = frozenset()  # "dtype" and "layout", if the user's filters fix them


class Outcome(NamedTuple):
    """One call, with its tensors."""

    data: CaseData
    answer: Answer
    result: CaseResult

    def examined(
        self, model: ErrorModel, wanted: Callable[[str], bool] = lambda topic: True
    ) -> CaseResult:
        """The result with its clues. `wanted` chooses by topic which clues are looked for."""
        answer = self.answer
        if answer.status != "ok":
            return self.result
        data, outputs = with_saved(self.data, answer.outputs, promised=answer.contract.gives)
        shares = answer.contract.shares(data.case)
        return with_clues(data, outputs, self.result, model.for_case(data.case), shares, wanted)


@dataclass
class Lab:
    """Calls under a budget, beyond which they raise OutOfBudgetError.

    Work is counted in elements, so that only with a slow kernel does the outcome depend on time.
    """

    subject: Subject
    deadline: float  # by time.monotonic
    elements: float = math.inf  # that are left to spend
    _results: dict[str, CaseResult | None] = field(default_factory=dict)

    def run(self, call: Call) -> Outcome | None:
        """Call the kernel without charging the budget. None if a probe's parts do not fit."""
        try:
            data = call.load()
        except NormcheckError:
            if isinstance(call, Probe):
                return None
            raise
        if math.prod(data.case.shape) <= _CALL_ELEMENTS and data.memo is None:
            data = replace(data, memo={})  # so that its examination need not derive it again
        started = time.monotonic()
        with self.subject.adapter.budget.until(self.deadline + GRACE_SECONDS):
            answer = self.subject.ask(call, data)
        seconds = time.monotonic() - started
        result = self.subject.judge(call, data, answer, self.subject.model)
        # A tolerance was chosen for its case's own data. On others, a kernel may need the bound.
        breaks_only_tolerance = result.status == "fail" and result.verdicts_disagree
        if isinstance(call, Probe) and breaks_only_tolerance and not result.reason:
            result = replace(result, status="pass")
        return Outcome(data, answer, replace(result, seconds=seconds))

    def charged(self, call: Call) -> Outcome | None:
        """As `run`, but raises OutOfBudgetError if there is not enough work or time left."""
        self.elements -= math.prod(call.case.shape) + _CALL_ELEMENTS
        if self.elements < 0 or time.monotonic() > self.deadline:
            raise OutOfBudgetError
        return self.run(call)

    def status_of(self, call: Call) -> str:
        outcome = self.charged(call)
        return outcome.result.status if outcome else ""

    def result_of(self, probe: Probe) -> CaseResult | None:
        """The probe's result. The same probe is run and charged only once."""
        key = repr(probe.document)
        if key not in self._results:
            outcome = self.charged(probe)
            self._results[key] = outcome.result if outcome else None
        return self._results[key]

    def judged_with(self, call: Call, outcome: Outcome, allowance: Entry) -> CaseResult:
        """The result of a call that was made, under one more allowance."""
        model = self.subject.model.for_case(call.case).adding(allowance)
        return self.subject.judge(call, outcome.data, outcome.answer, model)

    def fails_with_zeros_in_gaps(self, call: Call) -> bool:
        """Whether the outputs are still wrong if the inputs' gaps hold zeros in place of NaN."""
        if (outcome := self.charged(call)) is None:
            return False
        adapter, data = self.subject.adapter, outcome.data
        with adapter.budget.until(self.deadline + GRACE_SECONDS):
            outputs = adapter.run_with_clean_padding(data, call.shipped)
        answer = replace(outcome.answer, outputs=outputs, clues=())
        return bool(self.subject.judge(call, data, answer, self.subject.model).wrong_elements)

    def fails_alone(self, call: Call, earlier: Sequence[Call] = ()) -> bool:
        """Whether it fails in a new process, which gets no other calls than these."""
        self.subject.adapter.restart()
        for other in earlier:
            self.charged(other)
        outcome = self.run(call)
        return outcome is not None and outcome.result.status in FAILING

    def earlier_call_needed(self, call: Call, earlier: Sequence[Call]) -> Call | None:
        """One of the earlier calls after which this one fails, the nearer the better.

        We replay ever more of the last calls until the failure is back, and then halve those.
        """
        length = 1
        while not self.fails_alone(call, earlier[-length:]):
            if length >= len(earlier):
                return None
            length *= 4
        suspects = earlier[-length:]
        while len(suspects) > 1:
            first, second = suspects[: len(suspects) // 2], suspects[len(suspects) // 2 :]
            suspects = second if self.fails_alone(call, second) else first
        return suspects[0] if suspects and self.fails_alone(call, suspects) else None
