"""Asking a running kernel about cases that no spec holds."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias, TypeVar

from normcheck._core.case import Case
from normcheck._core.errors import NormcheckError
from normcheck._core.findings import Finding
from normcheck._diagnose.trials import would_fail
from normcheck._jobs.checker import Checker
from normcheck._jobs.entries import CaseEntry, SpecEntry
from normcheck._jobs.settings import Settings
from normcheck._judge.results import FAILING, CaseResult
from normcheck._ops import op_for
from normcheck._runners.adapter import Adapter
from normcheck._runners.budget import OutOfBudgetError
from normcheck._spec.fills import hard
from normcheck._spec.loader import plan_case
from normcheck._spec.sampling.drawing import Given
from normcheck._spec.sampling.rule import draw_cases
from normcheck._spec.sampling.shapes import Frame
from normcheck._spec.writing import case_keys, on_one_line, presence

_CALL_ELEMENTS = 8192  # a call takes about as long as judging so many elements
# After a lab's deadline, the calls that confirm what it found have this long.
GRACE_SECONDS = 5


@dataclass(frozen=True)
class Probe:
    """A case whose data follow from a word, so that any other part of it can be changed."""

    case: Case
    data: str | None = None  # a value of the key `data`; None for plain random data
    seed: int = 0
    name: str = "found"

    @classmethod
    def like(cls, entry: CaseEntry) -> "Probe":
        """The entry's case on plain data, unless it was drawn. An own case keeps its tolerance."""
        if isinstance(entry, SpecEntry) and (drawn := entry.plan.drawn):
            return cls(entry.case, drawn.data, drawn.seed, drawn.name)
        return cls(replace(entry.case, tolerance=None) if entry.shipped else entry.case)

    @property
    def document(self) -> dict[str, Any]:
        """The keys of a spec that gives just this case. Its name is part of its data's seed."""
        inputs = presence(op_for(self.case), self.case.inputs)
        rest: dict[str, Any] = {"inputs": inputs, "data": self.data, "seed": self.seed}
        if tolerance := self.case.tolerance:
            rest["tolerance"] = {k: v for k, v in vars(tolerance).items() if v} or {"atol": 0}
        return {"name": self.name, **case_keys(self.case), **{k: v for k, v in rest.items() if v}}

    def entry(self, shipped: bool) -> SpecEntry | None:
        """None if the parts do not fit together."""
        try:
            plan = plan_case(self.document)
        except NormcheckError:
            return None
        # What descends from a suite's case assumes no more promises than that.
        return SpecEntry(replace(plan, case=replace(plan.case, suite=self.case.suite)), "", shipped)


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


Call: TypeAlias = Probe | CaseEntry
Earlier = TypeVar("Earlier", bound=Call)


def pinned_by(settings: Settings) -> frozenset[str]:
    """The kinds of trigger that the user's filters keep a search from changing."""
    return frozenset(name for name in ("dtype", "layout") if getattr(settings, name))


@dataclass
class Lab:
    """Work is counted in elements, so that only a slow kernel makes the outcome hang on time."""

    checker: Checker
    adapter: Adapter
    deadline: float  # by time.monotonic
    elements: float = math.inf
    like: CaseResult | None = None  # the failure under study
    shipped: bool = True  # the cases descend from a suite's, not from the user's own
    pinned: frozenset[str] = frozenset()  # as `pinned_by` gives
    _known: dict[str, CaseResult | None] = field(default_factory=dict)

    def spend(self, elements: int) -> None:
        self.elements -= elements + _CALL_ELEMENTS
        if self.elements < 0 or time.monotonic() > self.deadline:
            raise OutOfBudgetError

    def run(self, probe: Probe) -> CaseResult | None:
        key = repr(probe.document)
        if key not in self._known:
            self.spend(math.prod(probe.case.shape))
            self._known[key] = self.run_again(probe)
        return self._known[key]

    def run_again(self, call: Call) -> CaseResult | None:
        """None if the parts of a probe do not fit together. Raises OutOfBudgetError."""
        entry, checker = self._entry(call), self.checker
        if entry is None:
            return None
        if isinstance(call, Probe) and (on_slow := checker.on_slow):
            # A probe's id says nothing of it.
            checker = replace(checker, on_slow=lambda _, s: on_slow(on_one_line(call.document), s))
        with self.adapter.budget.until(self.deadline + GRACE_SECONDS):
            [(result, _)] = checker.check(self.adapter, [entry])
        # A tolerance was chosen for its case's own data. On others, a kernel may need the bound.
        breaks_only_tolerance = result.status == "fail" and result.verdicts_disagree
        if isinstance(call, Probe) and breaks_only_tolerance and not result.reason:
            return replace(result, status="pass", clues=())
        return result

    def fails(self, result: CaseResult | None) -> bool:
        """In the same way: a kernel that crashes without gamma tells nothing of a wrong value."""
        return result is not None and self.like is not None and _way(result) == _way(self.like)

    def fails_alone(self, call: Call, earlier: Sequence[Call] = ()) -> bool:
        """In a new process, which gets no other calls than these."""
        self.adapter.restart()
        for other in earlier:
            if entry := self._entry(other):
                self.spend(entry.elements)
                with self.adapter.budget.until(self.deadline + GRACE_SECONDS):
                    self.adapter.run(entry.load(), entry.shipped)
        result = self.run_again(call)
        return result is not None and result.status in FAILING

    def primer(self, call: Call, earlier: Sequence[Earlier]) -> Earlier | None:
        """One of the earlier calls after which this one fails, the nearer the better."""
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

    def contradicts(self, finding: Finding, case: Case) -> bool:
        """Whether the kernel does on other data of this case what the finding rules out."""
        probes = [Probe(case, data) for data in (None, *hard.parts(op_for(case), case))]
        if finding.formula:
            return any(self._is_spared(probe, finding.formula) for probe in probes)
        if not finding.allowance or finding.evidence == "proof":
            return False
        relaxed = replace(self, checker=self.checker.allowing(finding.allowance), _known={})
        return any(result and result.status == "fail" for result in map(relaxed.run, probes))

    def _is_spared(self, probe: Probe, formula: str) -> bool:
        """The kernel passes, where one with that formula would not."""
        result, entry = self.run(probe), self._entry(probe)
        if result is None or entry is None or result.status != "pass":
            return False
        data = replace(entry.load(), case=result.case)
        return would_fail(data, formula, self.checker.model, result.unjudged)

    def _entry(self, call: Call) -> CaseEntry | None:
        return call.entry(self.shipped) if isinstance(call, Probe) else call

    def try_every_data(self, probe: Probe) -> Probe | bool:
        """A probe of this case that fails; or else whether the case is known to pass.

        Its own data come first, and then all of `data: hard`.
        """
        passed = False
        parts = [p for p in hard.parts(op_for(probe.case), probe.case) if p in hard.DATA]
        for data in dict.fromkeys([probe.data, *parts]):
            tried = replace(probe, data=data)
            result = self.run(tried)
            if result and self.fails(result):
                return replace(tried, case=result.case)
            if result is None or result.status not in ("pass", "inconclusive"):
                return False
            passed |= result.status == "pass"
        return passed


def _way(result: CaseResult) -> tuple[str, bool]:
    return result.status, result.worst is None
