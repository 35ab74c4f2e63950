"""A search for failing cases: the rule of the standard suite, drawn again and again.

This module chooses the calls and decides which failures are new. `investigate_one` diagnoses each.
"""

import math
import time
from collections import Counter, deque
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, count, islice
from pathlib import Path

from normcheck._core.case import Case
from normcheck._core.findings import Finding
from normcheck._core.output_files import write_text
from normcheck._diagnose.investigation import SECONDS, investigate_one, undiagnosed
from normcheck._diagnose.lab import GRACE_SECONDS, Call, Lab, Probe, variations
from normcheck._jobs.config import find_project
from normcheck._jobs.entries import CaseEntry, planned_entry
from normcheck._jobs.selection import filter_entries
from normcheck._jobs.settings import Settings
from normcheck._jobs.verification import KernelVerification
from normcheck._judge.results import FAILING, CaseResult, Report, grouped, in_turn, interleaved
from normcheck._runners.budget import LEAST_PATIENCE_SECONDS, OutOfBudgetError
from normcheck._spec.loader import load_shipped, load_spec
from normcheck._spec.suites import shipped_specs, spec_files
from normcheck._spec.writing import as_yaml

_SHRINKS_OF_A_KIND = 3  # further failures that look alike are mostly the same fault
_LARGEST = 1 << 18  # elements; a larger case takes as long as hundreds of small ones
_DRAWS = 1 << 32  # each --seed has so many draws to itself
_FORMS_OF_A_DRAW = 8  # drawing the variations of one form takes some milliseconds
_STRETCH = 16  # cases of one form, before the next has its turn
_LEAST_PASSES = 10  # for each op; with fewer, to find no fault says nothing
_HISTORY = 64  # calls that may have left something behind for a later one


@dataclass(frozen=True)
class Fault:
    finding: Finding
    result: CaseResult  # of the case in which it was first seen
    # The failing case, after any that it needs; none if only a case of the user's own shows it.
    calls: tuple[Probe, ...]
    timeout: int | None = None  # for a hang, the seconds after which it was cut off

    def write(self, folder: Path) -> Path:
        """Write the calls as a spec under a free name, unless the very same is there already."""
        finding = self.finding
        comment = " ".join(f"{finding.code}: {finding.message}".split())
        text = f"# {comment}\n" + "---\n".join(as_yaml(call.document) for call in self.calls)
        stem = f"{finding.op}_{finding.code.replace('-', '_')}"
        paths = (folder / (f"{stem}_{n}.yaml" if n > 1 else f"{stem}.yaml") for n in count(1))
        path = next(p for p in paths if not p.exists() or p.read_bytes() == text.encode())
        write_text(path, text)
        return path


class Fuzzer:
    """Checks the user's own cases as `verify` does, and then searches among cases that it draws."""

    def __init__(self, verification: KernelVerification, seed: int) -> None:
        self._verification, self._adapter = verification, verification.adapter
        self._subject = verification.subject(verification.checker.known)
        entries, settings = verification.selection.entries, verification.settings
        own = (entry for entry in entries if not entry.shipped)
        self._unchecked = deque(in_turn(own, lambda entry: _form(entry.case)))
        by_op = grouped(entries, lambda entry: entry.op)
        self._to_come = {op: _probes(of_op, settings, seed) for op, of_op in by_op.items()}
        self._statuses = {op: Counter[str]() for op in sorted(by_op)}
        self._failures: Counter[Hashable] = Counter()  # how many there were of each kind
        self._reported: set[tuple[str, str, str]] = set()  # op, code and formula
        self._faults: list[Fault] = []
        self._unanswered = ""  # the call that was cut off at the end
        self._last_deadline = math.inf

    @property
    def statuses(self) -> dict[str, Counter[str]]:
        """For each op of which the kernel took a case, how the cases ended."""
        return {op: n for op, n in self._statuses.items() if n.total() > n["unsupported"]}

    def report(self) -> Report:
        """The verdict, with a case for each fault."""
        verification = self._verification
        unread, notes = verification.unread_options(())
        problems = [*self._problems(), *unread]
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
            self._subject.model,
            problems=tuple(problems),
            notes=tuple(notes),
        )

    def _problems(self) -> Iterator[str]:
        if self._unanswered:
            yield (
                f"The time ran out in a call that may have hung: {self._unanswered}. "
                "Say with --timeout how long a case may take."
            )
        wanted = {*self._verification.selection.named_ops, *self._adapter.functions, *self.statuses}
        for op, statuses in self._statuses.items():
            judged = sum(statuses[status] for status in ("pass", *FAILING))
            if judged < _LEAST_PASSES and op in wanted:
                yield f"Too few cases of {op} were judged ({judged}) to say anything."
        if not self.statuses:
            yield "The kernel took no case."

    def faults(self, seconds: float) -> Iterator[Fault]:
        """Search for so many seconds. The last call or diagnosis may take `SECONDS` more."""
        deadline = time.monotonic() + seconds
        self._last_deadline = deadline + SECONDS - GRACE_SECONDS
        earlier: deque[tuple[Call, CaseResult]] = deque(maxlen=_HISTORY)
        for call in self._calls():
            if time.monotonic() > deadline:
                return
            try:
                outcome = Lab(self._subject, self._last_deadline).run(call)
            except OutOfBudgetError:
                self._unanswered = call.id
                return
            if outcome is None:
                continue
            result = outcome.result
            if isinstance(call, CaseEntry):
                self._verification.results[self._unchecked.popleft()] = result
            self._statuses[call.case.op][result.status] += 1
            if result.status in FAILING and (fault := self._new_fault(call, result, earlier)):
                self._faults.append(fault)
                yield fault
            if result.status != "unsupported":
                earlier.append((call, result))

    def _calls(self) -> Iterator[Call]:
        """The user's own cases, and then the ops in turn, as long as the kernel has any."""
        yield from list(self._unchecked)
        while self._to_come:
            for op, probes in list(self._to_come.items()):
                if not self._adapter.lacks(op) and (probe := next(probes, None)):
                    yield probe
                else:
                    del self._to_come[op]

    def _new_fault(
        self, call: Call, result: CaseResult, earlier: Iterable[tuple[Call, CaseResult]]
    ) -> Fault | None:
        """Diagnose a failure. Return None if it looks like one that has been reported."""
        case, timeout = result.case, None
        kind = (case.op, result.status, case.dtype, result.worst and result.worst.output)
        self._failures[kind] += 1
        # After the first few, only the 4th, the 8th, the 16th and so on are diagnosed. That still
        # gives its chance to a second fault behind a common one.
        if self._failures[kind] > _SHRINKS_OF_A_KIND and self._failures[kind].bit_count() > 1:
            return None
        has_hung = result.status == "error" and result.seconds >= LEAST_PATIENCE_SECONDS
        if has_hung and self._verification.target.timeout is None:
            # Each step of shrinking would take as long again.
            (finding, calls), timeout = undiagnosed(call, result), round(result.seconds)
            sizes = " ".join(f"{letter}={size}" for letter, size in case.sizes.items())
            finding = replace(finding, trigger=f"at {sizes}; no other size was tried")
        else:
            deadline = self._last_deadline
            finding, calls = investigate_one(self._subject, call, result, earlier, deadline)
        if (case.op, finding.code, finding.formula) in self._reported:
            return None
        # A later finding with this code and no formula is most likely the same fault.
        self._reported |= {(case.op, finding.code, formula) for formula in (finding.formula, "")}
        probes = tuple(each for each in calls if isinstance(each, Probe))
        return Fault(replace(finding, spec=""), result, probes, timeout)


def _probes(entries: Sequence[CaseEntry], settings: Settings, seed: int) -> Iterator[Probe]:
    """Draw after draw for the cases of one op, until a draw has none that may be run."""
    largest = min(settings.max_elements or _LARGEST, _LARGEST)
    shipped = all(entry.shipped for entry in entries)
    for draw in count(seed * _DRAWS + 1):
        drawn = _drawn(entries, settings, draw)
        if not (small := [probe for probe in drawn if math.prod(probe.case.shape) <= largest]):
            return
        yield from (replace(probe, shipped=shipped) for probe in small)


def _drawn(entries: Sequence[CaseEntry], settings: Settings, draw: int) -> Iterator[Probe]:
    """One draw: the op's cases of the suite anew, and variations of some of its other cases."""
    op = entries[0].op
    series: list[list[Probe]] = []
    specs = [spec for name in settings.suite for spec in shipped_specs(name) if spec.op == op]
    for spec in (load_shipped(spec, seed=draw, draw=draw) for spec in specs):
        drawn = [planned_entry(plan, spec.sha256, shipped=True) for plan in spec.cases]
        series.append(list(map(Probe.like, filter_entries(drawn, settings.without("case", "op")))))
    others = (Probe.like(entry).case for entry in entries if not (specs and entry.case.suite))
    # Each draw takes the forms that follow those of the draw before it.
    forms = deque({_form(case): case for case in others}.values())
    forms.rotate(-draw * _FORMS_OF_A_DRAW)
    series += (list(variations(case, draw)) for case in islice(forms, _FORMS_OF_A_DRAW))
    # The series take turns by stretches, so that calls which belong together stay together.
    return chain.from_iterable(interleaved(map(_stretches, series)))


def defining_specs() -> tuple[Path, ...]:
    """The project's specs that define an op of their own."""
    specs = spec_files(find_project().specs)
    return tuple(path for path in specs if any(plan.case.define for plan in load_spec(path).cases))


def _form(case: Case) -> Hashable:
    """What the variations of a case keep: about all but its sizes and its data."""
    return case.op, case.dtype, case.layout, case.inputs, repr(case.attrs)


def _stretches(probes: list[Probe]) -> list[Iterable[Probe]]:
    return [probes[start : start + _STRETCH] for start in range(0, len(probes), _STRETCH)]
