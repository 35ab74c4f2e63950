"""A search for failing cases: the rule of the standard suite, drawn again and again."""

import math
import time
from collections import Counter, deque
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import TypeAlias

from normcheck._core.atomic import write_text
from normcheck._core.case import Case
from normcheck._core.findings import Clue, Code, Finding, Strength
from normcheck._diagnose.examination import DESCRIPTION
from normcheck._diagnose.investigation import SECONDS, Investigation
from normcheck._diagnose.lab import GRACE_SECONDS, Call, Lab, Probe, variations
from normcheck._diagnose.shrinking import Shrinking
from normcheck._jobs.config import find_project
from normcheck._jobs.entries import CaseEntry, planned_entry
from normcheck._jobs.selection import filter_entries
from normcheck._jobs.verification import KernelVerification
from normcheck._judge.results import (
    FAILING,
    CaseResult,
    Report,
    cause,
    grouped,
    in_turn,
    interleaved,
)
from normcheck._runners.budget import LEAST_PATIENCE_SECONDS, OutOfBudgetError
from normcheck._spec.loader import load_shipped, load_spec
from normcheck._spec.suites import shipped_specs, spec_files
from normcheck._spec.writing import as_yaml

_SHRINKS_OF_A_KIND = 3  # further failures that look alike are mostly the same fault
_LARGEST = 1 << 18  # elements; a larger case takes as long as hundreds of small ones
_DRAWS = 1 << 32  # that each --seed has to itself
_FORMS_OF_A_DRAW = 8  # drawing takes some milliseconds for each
_STRETCH = 16  # cases of one form, before the next has its turn
_LEAST_PASSES = 10  # for each op; with fewer, to find no fault says nothing
_HISTORY = 64  # calls that may have left something behind for a later one

Earlier: TypeAlias = Sequence[tuple[Probe, CaseResult]]  # the last calls, in their order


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
        self._largest = min(verification.settings.max_elements or _LARGEST, _LARGEST)
        self._seed = seed
        entries = verification.selection.entries
        own = (entry for entry in entries if not entry.shipped)
        self._unchecked = deque(in_turn(own, lambda entry: _form(entry.case)))
        by_op = grouped(entries, lambda entry: entry.op)
        self._to_come = {op: self._probes(of_op) for op, of_op in by_op.items()}
        self._statuses = {op: Counter[str]() for op in sorted(by_op)}
        self._shrunk: Counter[object] = Counter()
        self._reported: set[object] = set()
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
        """No call starts after `seconds`, and none lasts more than `SECONDS` beyond that."""
        deadline = time.monotonic() + seconds
        self._last_deadline = deadline + SECONDS - GRACE_SECONDS
        earlier: deque[tuple[Probe, CaseResult]] = deque(maxlen=_HISTORY)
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
                earlier.append((Probe.like(call), result))

    def _calls(self) -> Iterator[Call]:
        """The user's own cases, and then the ops in turn, as long as the kernel has any."""
        yield from list(self._unchecked)
        while self._to_come:
            for op, probes in list(self._to_come.items()):
                if not self._adapter.lacks(op) and (probe := next(probes, None)):
                    yield probe
                else:
                    del self._to_come[op]

    def _probes(self, entries: Sequence[CaseEntry]) -> Iterator[Probe]:
        """One draw after another, until the filters and the limit on sizes leave nothing of one."""
        shipped = all(entry.shipped for entry in entries)
        for draw in count(self._seed * _DRAWS + 1):
            drawn = self._drawn(entries, draw)
            if not (small := [p for p in drawn if math.prod(p.case.shape) <= self._largest]):
                return
            yield from (replace(probe, shipped=shipped) for probe in small)

    def _drawn(self, entries: Sequence[CaseEntry], draw: int) -> Iterable[Probe]:
        """The suite's cases anew; and for any other case, those that differ from it as they do."""
        op, settings = entries[0].op, self._verification.settings
        lists: list[Iterable[Probe]] = []
        specs = [spec for name in settings.suite for spec in shipped_specs(name) if spec.op == op]
        for spec in (load_shipped(spec, seed=draw, draw=draw) for spec in specs):
            drawn = [planned_entry(plan, spec.sha256, shipped=True) for plan in spec.cases]
            lists.append(map(Probe.like, filter_entries(drawn, settings.without("case", "op"))))
        others = (Probe.like(e).case for e in entries if not (specs and e.case.suite))
        forms = list({_form(case): case for case in others}.values())
        start = draw * _FORMS_OF_A_DRAW % max(len(forms), 1)
        lists += (
            variations(case, draw)
            for case in (forms[start:] + forms)[: min(len(forms), _FORMS_OF_A_DRAW)]
        )
        # Calls that belong together stay so, within each stretch of a list.
        stretches = ([*_stretches(list(probes))] for probes in lists)
        return (probe for stretch in interleaved(stretches) for probe in stretch)

    def _new_fault(self, call: Call, result: CaseResult, earlier: Earlier) -> Fault | None:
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

    def _investigated(self, call: Call, result: CaseResult, earlier: Earlier) -> Fault:
        deadline = min(time.monotonic() + SECONDS - GRACE_SECONDS, self._last_deadline)
        lab, failure = Lab(self._subject, deadline), result
        # Only a probe can be written as a spec, so one stands in for a case of the user's own.
        if not isinstance(call, Probe):
            probe = Shrinking(lab, result).first_failing(Probe.like(call))
            if probe and (again := lab.result_of(probe)):
                call, failure = probe, again
        if failure.status == "error":  # it has no values to examine, but it can be shrunk
            note = Clue(Code.UNEXPLAINED, cause(failure), "", Strength.NOTE, DESCRIPTION)
            failure = replace(failure, clues=(*failure.clues, note))
        history: dict[Call, CaseResult] = {replace(p, name="before"): r for p, r in earlier}
        found = Investigation(self._subject, {call: failure}, history, deadline).findings()
        finding, calls = found[0] if found else (_unexplained(result), ())
        probes = tuple(each for each in calls or [call] if isinstance(each, Probe))
        return Fault(replace(finding, spec=""), result, probes if isinstance(call, Probe) else ())


def _unexplained(result: CaseResult) -> Finding:
    message = cause(result) or "an output is beyond its allowed error"
    return Finding(result.case.op, Code.UNEXPLAINED.value, message, "", ())


def defining_specs() -> tuple[Path, ...]:
    specs = spec_files(find_project().specs)
    return tuple(path for path in specs if any(plan.case.define for plan in load_spec(path).cases))


def _form(case: Case) -> Hashable:
    return case.op, case.dtype, case.layout, case.inputs, repr(case.attrs)


def _stretches(probes: list[Probe]) -> Iterator[list[Probe]]:
    return (probes[start : start + _STRETCH] for start in range(0, len(probes), _STRETCH))
