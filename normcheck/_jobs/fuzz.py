"""A seeded search for failing cases, by changing those that the kernel is known to take."""

import math
import random
import time
from collections import Counter, deque
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from normcheck._core.case import Case
from normcheck._core.findings import STATE_FIX, Code, Finding
from normcheck._diagnose import conclude
from normcheck._diagnose.rules import surviving
from normcheck._jobs.checker import Checker
from normcheck._jobs.lab import Lab, Probe
from normcheck._jobs.project import Project
from normcheck._jobs.shrinking import STEPS, Shrunk, resized, shrink
from normcheck._judge.ranking import grouped, in_turn
from normcheck._judge.results import FAILING, CaseResult
from normcheck._runners.adapter import Adapter
from normcheck._spec.fills.hard import MIXED
from normcheck._spec.fills.kinds import KINDS
from normcheck._spec.loader import load_spec
from normcheck._spec.suites import spec_files
from normcheck._spec.writing import as_yaml

_SHRINK_SECONDS = 30  # beyond the time limit, for a fault that is found at its end
_SHRINK_ELEMENTS = 1 << 24
_SHRINKS_OF_A_KIND = 3
_OTHER_DATA = 7  # on which a shrunk case is diagnosed too
_LARGEST = 1 << 18  # elements
_LONGEST = 20_000
_COMMON_SIZES = 2048
_LEAST_PASSES = 10  # for each op
_HISTORY = 64  # calls that may have left something behind for a later one
_KEPT = 2000  # cases of one op to start from


@dataclass(frozen=True)
class Fault:
    finding: Finding
    calls: tuple[Probe, ...]  # the failing case, after any that it needs

    @property
    def spec(self) -> str:
        comment = " ".join(f"{self.finding.code}: {self.finding.message}".split())
        return f"# {comment}\n" + "---\n".join(as_yaml(call.document) for call in self.calls)


@dataclass
class _Search:
    """What has been learnt about the kernel's ways with one op."""

    untried: list[Case]
    taken: list[Case] = field(default_factory=list)
    statuses: Counter[str] = field(default_factory=Counter)
    # For each way to draw a size, how often it was tried and how often the kernel took the case.
    tries: Counter[tuple[str, int]] = field(default_factory=Counter)
    takes: Counter[tuple[str, int]] = field(default_factory=Counter)


class Fuzzer:
    def __init__(
        self,
        checker: Checker,
        adapter: Adapter,
        models: Sequence[Case],
        seed: int,
        largest: int | None,
    ) -> None:
        self._checker, self._adapter = replace(checker, diagnose=False), adapter
        self._largest = min(largest or _LARGEST, _LARGEST)
        self._random = random.Random(seed)
        shuffled = self._random.sample(models, len(models))
        by_op = grouped(shuffled, lambda case: case.op)
        self._searches = {op: _Search(_each_form_first(cases)) for op, cases in by_op.items()}
        self._shrunk: Counter[object] = Counter()
        self._reported: set[object] = set()

    @property
    def statuses(self) -> dict[str, Counter[str]]:
        """For each op of which the kernel took a case, how the cases ended."""
        return {op: found.statuses for op, found in sorted(self._searches.items()) if found.taken}

    def problems(self, named_ops: Collection[str]) -> Iterator[str]:
        wanted = {*named_ops, *self._adapter.functions}
        for op, search in sorted(self._searches.items()):
            judged = sum(search.statuses[status] for status in ("pass", *FAILING))
            if judged < _LEAST_PASSES and (search.taken or op in wanted):
                yield f"Too few cases of {op} were judged ({judged}) to say anything."
        if not self.statuses:
            yield "The kernel took no case."

    def faults(self, seconds: float) -> Iterator[Fault]:
        deadline = time.monotonic() + seconds
        lab = Lab(self._checker, self._adapter, math.inf)
        earlier: deque[Probe] = deque(maxlen=_HISTORY)
        while searches := [s for s in self._searches.values() if s.untried or s.taken]:
            for search in searches:
                if time.monotonic() > deadline:
                    return
                probe, draw = self._next(search)
                too_large = draw and math.prod(probe.case.shape) > self._largest
                result = None if too_large else lab.run_again(probe)
                if result is None:
                    continue
                self._learn(search, result, draw)
                if result.status in FAILING and (fault := self._fault(probe, result, earlier)):
                    yield fault
                if result.status != "unsupported":
                    earlier.append(probe)

    def _next(self, search: _Search) -> tuple[Probe, tuple[str, int] | None]:
        """A new form of the op, or more often a case that was taken, with one size changed."""
        chance = self._random
        data = chance.choice([None, MIXED, *KINDS])
        seed = chance.randrange(100)
        if search.untried and (not search.taken or chance.random() < 0.2):
            return Probe(search.untried.pop(0), data, seed), None
        case = chance.choice(search.taken)
        if case.attrs.get("epsilon") is not None and chance.random() < 0.1:
            epsilon = float(f"{10 ** chance.uniform(-7, -1):.1g}")
            case = replace(case, attrs={**case.attrs, "epsilon": epsilon})
        draws = [(letter, step) for letter in case.sizes for step in STEPS]
        # A kernel that takes any size gains little from the coarse steps.
        odds = [(search.takes[d] + 1) / (search.tries[d] + 2) / math.sqrt(d[1]) for d in draws]
        [(letter, step)] = chance.choices(draws, odds)
        size = self._size(self._largest * case.sizes[letter] // math.prod(case.shape))
        return Probe(resized(case, letter, -(-size // step) * step), data, seed), (letter, step)

    def _size(self, room: int) -> int:
        """Half of them even over the common sizes, and half even in their logarithm."""
        if room >= _COMMON_SIZES and self._random.random() < 0.5:
            return self._random.randint(1, _COMMON_SIZES)
        return round(math.pow(min(max(room, 1), _LONGEST), self._random.random()))

    def _learn(self, search: _Search, result: CaseResult, draw: tuple[str, int] | None) -> None:
        search.statuses[result.status] += 1
        is_taken = result.status != "unsupported"
        if draw:
            search.tries[draw] += 1
            search.takes[draw] += is_taken
        # Only small cases are changed further, or all would grow to the limit.
        is_small = draw is None or math.prod(result.case.shape) <= _LARGEST // 64
        if is_taken and is_small and len(search.taken) < _KEPT:
            search.taken.append(result.case)
        if self._adapter.lacks(result.case.op):
            search.untried.clear()

    def _fault(self, probe: Probe, result: CaseResult, earlier: Sequence[Probe]) -> Fault | None:
        """None if it looks like one that is known already."""
        case = result.case
        kind = (case.op, result.status, case.dtype, result.worst and result.worst.output)
        self._shrunk[kind] += 1
        # Ever more rarely, so that a second fault behind a common one has its chance.
        if self._shrunk[kind] > _SHRINKS_OF_A_KIND and self._shrunk[kind].bit_count() > 1:
            return None
        deadline = time.monotonic() + _SHRINK_SECONDS
        lab = Lab(self._checker, self._adapter, deadline, _SHRINK_ELEMENTS, result)
        if not lab.fails_alone(probe):
            unhurried = Lab(self._checker, self._adapter, math.inf)
            primer = unhurried.primer(probe, [replace(other, name="before") for other in earlier])
            calls = (primer, probe) if primer else (probe,)
            message = "a case failed, but passes alone in a new process"
            if primer is None:
                message += ", and no single earlier call brings the failure back"
            finding = Finding(case.op, Code.STATE.value, message, STATE_FIX, ())
        else:
            shrunk = shrink(lab, replace(probe, case=case))
            smallest = shrunk.probe if lab.fails_alone(shrunk.probe) else probe
            finding = replace(self._finding(smallest, result, shrunk), trigger=shrunk.summary)
            calls = (smallest,)
        if (case.op, finding.code, finding.formula) in self._reported:
            return None
        self._reported |= {(case.op, finding.code, formula) for formula in (finding.formula, "")}
        return Fault(finding, calls)

    def _finding(self, probe: Probe, first: CaseResult, shrunk: Shrunk) -> Finding:
        diagnosing = Lab(replace(self._checker, diagnose=True), self._adapter, math.inf)
        result = diagnosing.run_again(probe) or first
        failed = [result]
        if result.status == "fail":  # a crash or a hang has no values to fit
            others = (
                diagnosing.run_again(replace(probe, name=f"n{n}")) for n in range(_OTHER_DATA)
            )
            failed += [other for other in others if other and other.status == "fail"]

        def contradicted(finding: Finding) -> bool:
            # One small row may fit a wrong formula by chance. The true one fits other data too.
            fits = sum(any(c.formula == finding.formula for c in each.clues) for each in failed)
            is_chance = bool(finding.formula) and 4 * fits < 3 * len(failed)
            return is_chance or diagnosing.contradicts(finding, result.case)

        reason = (result.reason or first.reason).partition("\n")[0]
        plain = Finding(result.case.op, Code.UNEXPLAINED.value, reason, "", ())
        found = surviving(
            lambda aside: conclude(failed, aside=aside),
            lambda _: shrunk.learnt,
            contradicted,
            self._checker.model,
        )
        return found[0] if found else plain


def defining_specs(project: Project) -> tuple[Path, ...]:
    specs = spec_files(project.specs)
    return tuple(path for path in specs if any(plan.case.define for plan in load_spec(path).cases))


def _each_form_first(cases: list[Case]) -> list[Case]:
    """One size of each form, then a second, and so on. A kernel may take few sizes."""
    small = [case for case in cases if math.prod(case.shape) <= _LARGEST // 16]
    return in_turn(small or cases, lambda c: (c.dtype, c.layout, c.inputs, repr(c.attrs)))
