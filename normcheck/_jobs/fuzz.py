"""A seeded search for failing cases, by changing those that the kernel is known to take."""

import math
import random
import time
from collections import Counter, deque
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from normcheck._core.case import Case
from normcheck._core.findings import STATE_FIX, Code, Finding
from normcheck._diagnose import conclude
from normcheck._diagnose.rules import surviving
from normcheck._jobs.entries import CaseEntry
from normcheck._jobs.lab import GRACE_SECONDS, Call, Lab, Probe, pinned_by
from normcheck._jobs.project import Project
from normcheck._jobs.shrinking import STEPS, Shrunk, resized, shrink
from normcheck._jobs.verification import KernelVerification
from normcheck._judge.ranking import grouped, in_turn, interleaved
from normcheck._judge.results import FAILING, CaseResult, Report, cause
from normcheck._runners.budget import LEAST_PATIENCE_SECONDS, OutOfBudgetError
from normcheck._runners.fetches import with_unfetched
from normcheck._spec.fills.hard import MIXED
from normcheck._spec.fills.kinds import KINDS
from normcheck._spec.loader import load_spec
from normcheck._spec.suites import spec_files
from normcheck._spec.writing import as_yaml, on_one_line

_EXTRA_SECONDS = 30  # for the work on one fault, which may begin just before the time limit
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
    result: CaseResult  # of the case in which it was first seen
    # The failing case, after any that it needs; none if only a case of the user's own shows it.
    calls: tuple[Probe, ...]
    timeout: int | None = None  # for a hang, the seconds after which it was cut off

    @property
    def spec(self) -> str:
        comment = " ".join(f"{self.finding.code}: {self.finding.message}".split())
        return f"# {comment}\n" + "---\n".join(as_yaml(call.document) for call in self.calls)


@dataclass
class _Search:
    """What has been learnt about the kernel's ways with one op."""

    untried: list[Case]
    shipped: bool  # none of its cases is the user's own
    taken: list[Case] = field(default_factory=list)
    statuses: Counter[str] = field(default_factory=Counter)
    # For each way to draw a size, how often it was tried and how often the kernel took the case.
    tries: Counter[tuple[str, int]] = field(default_factory=Counter)
    takes: Counter[tuple[str, int]] = field(default_factory=Counter)


class Fuzzer:
    """Checks the user's own cases as `verify` does, and then searches among variations of all."""

    def __init__(self, verification: KernelVerification, seed: int) -> None:
        self._verification, self._adapter = verification, verification.adapter
        self._checker = replace(verification.checker, diagnose=False)
        self._largest = min(verification.settings.max_elements or _LARGEST, _LARGEST)
        self._random = random.Random(seed)
        entries = verification.selection.entries
        own = (entry for entry in entries if not entry.shipped)
        self._unchecked = deque(in_turn(own, lambda entry: _form(entry.case)))
        by_op = grouped(self._random.sample(entries, len(entries)), lambda entry: entry.op)
        self._searches = {
            op: _Search(_each_form_first(of_op, self._largest), all(e.shipped for e in of_op))
            for op, of_op in by_op.items()
        }
        self._shrunk: Counter[object] = Counter()
        self._reported: set[object] = set()
        self._faults: list[Fault] = []
        self._unanswered = ""  # the call that was cut off at the end
        self._last_deadline = math.inf

    @property
    def statuses(self) -> dict[str, Counter[str]]:
        """For each op of which the kernel took a case, how the cases ended."""
        return {op: found.statuses for op, found in sorted(self._searches.items()) if found.taken}

    def report(self) -> Report:
        """The verdict, with a case for each fault."""
        verification = self._verification
        options = verification.unread_options(())
        problems = [*self._problems(), *options.problems]
        if self._unchecked:
            problems.append(
                f"The time ran out before {len(self._unchecked):,} of your own cases were "
                "checked. Give more --time, or fewer cases."
            )
        else:
            problems += verification.problems_of_own(verification.selection.entries)
        return Report(
            self._adapter.implementation,
            verification.selection.source,
            tuple(fault.result for fault in self._faults),
            self._checker.model,
            problems=tuple(problems),
            notes=tuple(options.notes),
        )

    def _problems(self) -> Iterator[str]:
        if self._unanswered:
            yield (
                f"The time ran out in a call that may have hung: {self._unanswered}. "
                "Say with --timeout how long a case may take."
            )
        wanted = {*self._verification.selection.named_ops, *self._adapter.functions}
        for op, search in sorted(self._searches.items()):
            judged = sum(search.statuses[status] for status in ("pass", *FAILING))
            if judged < _LEAST_PASSES and (search.taken or op in wanted):
                yield f"Too few cases of {op} were judged ({judged}) to say anything."
        if not self.statuses:
            yield "The kernel took no case."

    def faults(self, seconds: float) -> Iterator[Fault]:
        """No call starts after `seconds`, and none lasts more than `_EXTRA_SECONDS` beyond that."""
        deadline = time.monotonic() + seconds
        self._last_deadline = deadline + _EXTRA_SECONDS - GRACE_SECONDS
        earlier: deque[Probe] = deque(maxlen=_HISTORY)
        for call, draw in self._calls():
            if time.monotonic() > deadline:
                return
            if draw and math.prod(call.case.shape) > self._largest:
                continue
            try:
                result = self._lab(call.case).run_again(call)
            except OutOfBudgetError:
                self._unanswered = (
                    on_one_line(call.document) if isinstance(call, Probe) else call.id
                )
                return
            if result is None:
                continue
            if isinstance(call, CaseEntry):
                self._verification.results[self._unchecked.popleft()] = result
            self._learn(self._searches[call.case.op], result, draw)
            if result.status in FAILING and (fault := self._new_fault(call, result, earlier)):
                self._faults.append(fault)
                yield fault
            if result.status != "unsupported":
                earlier.append(call if isinstance(call, Probe) else Probe.like(call))

    def _calls(self) -> Iterator[tuple[Call, tuple[str, int] | None]]:
        """Each with the way in which its size was drawn, if it was."""
        yield from ((entry, None) for entry in list(self._unchecked))
        while searches := [s for s in self._searches.values() if s.untried or s.taken]:
            yield from map(self._next, searches)

    def _lab(self, case: Case) -> Lab:
        shipped, pinned = self._searches[case.op].shipped, pinned_by(self._verification.settings)
        return Lab(
            self._checker, self._adapter, self._last_deadline, shipped=shipped, pinned=pinned
        )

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
            search.taken.append(_cut_down(result.case, self._largest))
        if self._adapter.lacks(result.case.op):
            search.untried.clear()

    def _new_fault(self, call: Call, result: CaseResult, earlier: Sequence[Probe]) -> Fault | None:
        """None if it looks like one that is known already."""
        case = result.case
        kind = (case.op, result.status, case.dtype, result.worst and result.worst.output)
        self._shrunk[kind] += 1
        # Ever more rarely, so that a second fault behind a common one has its chance.
        if self._shrunk[kind] > _SHRINKS_OF_A_KIND and self._shrunk[kind].bit_count() > 1:
            return None
        # A case that has failed is a fault, even if there is no time left to learn more.
        calls = (call,) if isinstance(call, Probe) else ()
        fault = Fault(_unexplained(result), result, calls)
        has_hung = result.status == "error" and result.seconds >= LEAST_PATIENCE_SECONDS
        if has_hung and self._verification.target.timeout is None:
            # Each step of shrinking would take as long again.
            sizes = " ".join(f"{letter}={size}" for letter, size in case.sizes.items())
            finding = replace(fault.finding, trigger=f"at {sizes}; no other size was tried")
            fault = Fault(finding, result, calls, timeout=round(result.seconds))
        else:
            with suppress(OutOfBudgetError):
                fault = self._investigated(call, result, earlier)
        finding = fault.finding
        if (case.op, finding.code, finding.formula) in self._reported:
            return None
        self._reported |= {(case.op, finding.code, formula) for formula in (finding.formula, "")}
        return fault

    def _investigated(self, call: Call, result: CaseResult, earlier: Sequence[Probe]) -> Fault:
        unhurried = self._lab(result.case)
        deadline = min(time.monotonic() + _EXTRA_SECONDS - GRACE_SECONDS, unhurried.deadline)
        lab = replace(
            self._lab(result.case), deadline=deadline, elements=_SHRINK_ELEMENTS, like=result
        )
        diagnosing = replace(self._lab(result.case), checker=replace(self._checker, diagnose=True))
        probe = call if isinstance(call, Probe) else lab.try_every_data(Probe.like(call))
        if not isinstance(probe, Probe):
            again = diagnosing.run_again(call) or result
            found = with_unfetched(conclude([again]), [again]) or [_unexplained(result)]
            return Fault(found[0], result, ())
        if not lab.fails_alone(probe):
            primer = unhurried.primer(probe, [replace(other, name="before") for other in earlier])
            message = "a case failed, but passes alone in a new process"
            if primer is None:
                message += ", and no single earlier call brings the failure back"
            finding = Finding(result.case.op, Code.STATE.value, message, STATE_FIX, ())
            return Fault(finding, result, (primer, probe) if primer else (probe,))
        shrunk = shrink(lab, replace(probe, case=replace(probe.case, saved=result.case.saved)))
        smallest = shrunk.probe if lab.fails_alone(shrunk.probe) else probe
        finding = _unexplained(result)
        with suppress(OutOfBudgetError):
            finding = self._finding(
                diagnosing, smallest, diagnosing.run_again(probe) or result, shrunk
            )
        return Fault(replace(finding, trigger=shrunk.summary), result, (smallest,))

    def _finding(self, diagnosing: Lab, probe: Probe, first: CaseResult, shrunk: Shrunk) -> Finding:
        """The cause of the failure of `probe`, which was shrunk from that of `first`."""
        result = diagnosing.run_again(probe) or first
        failed = [result]
        if result.status == "fail":  # a crash or a hang has no values to fit
            others = (
                diagnosing.run_again(replace(probe, name=f"n{n}")) for n in range(_OTHER_DATA)
            )
            failed += [other for other in others if other and other.status == "fail"]

        def contradicted(finding: Finding) -> bool:
            # One small row may fit a wrong formula by chance. The true one fits other data too,
            # and the case before it was shrunk.
            fits = sum(any(c.formula == finding.formula for c in each.clues) for each in failed)
            fits_first = any(clue.formula == finding.formula for clue in first.clues)
            is_chance = bool(finding.formula) and not (fits_first and 4 * fits >= 3 * len(failed))
            return is_chance or diagnosing.contradicts(finding, result.case)

        found = surviving(
            lambda aside: conclude(failed, aside=aside),
            lambda _: shrunk.learnt,
            contradicted,
            self._checker.model,
        )
        if not found:
            return _unexplained(result if result.reason else first)
        return with_unfetched(found, failed)[0]


def _unexplained(result: CaseResult) -> Finding:
    message = cause(result) or "an output is beyond its allowed error"
    return Finding(result.case.op, Code.UNEXPLAINED.value, message, "", ())


def defining_specs(project: Project) -> tuple[Path, ...]:
    specs = spec_files(project.specs)
    return tuple(path for path in specs if any(plan.case.define for plan in load_spec(path).cases))


def _form(case: Case) -> Hashable:
    return case.op, case.dtype, case.layout, case.inputs, repr(case.attrs)


def _each_form_first(entries: Sequence[CaseEntry], largest: int) -> list[Case]:
    """One size of each form, then a second, and so on. A kernel may take few sizes.

    Large cases are slow, so they are used only for a form that has no others.
    """
    by_form = grouped((Probe.like(entry).case for entry in entries), _form).values()
    return interleaved(
        [case for case in cases if math.prod(case.shape) <= _LARGEST // 16]
        or [_cut_down(case, largest) for case in cases]
        for cases in by_form
    )


def _cut_down(case: Case, largest: int) -> Case:
    """The case with at most so many elements. Inner sizes are the last to go."""
    for letter in case.sizes:
        if (elements := math.prod(case.shape)) > largest:
            case = resized(case, letter, max(case.sizes[letter] * largest // elements, 1))
    return case
