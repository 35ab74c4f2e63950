"""From failed cases to findings, by asking the kernel again where it can be asked."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from normcheck._core.findings import STATE_FIX, Code, Finding, observation
from normcheck._diagnose import from_sample
from normcheck._diagnose.rules import Learnt, is_on_one_path, surviving
from normcheck._jobs.entries import CaseEntry
from normcheck._jobs.known import KnownFailures
from normcheck._jobs.lab import GRACE_SECONDS, Lab, Probe, pinned_by
from normcheck._jobs.shrinking import Shrunk, shrink
from normcheck._judge.ranking import grouped, worst_first
from normcheck._judge.results import CaseResult
from normcheck._runners.budget import OutOfBudgetError
from normcheck._runners.fetches import with_unfetched
from normcheck._spec.writing import on_one_line

if TYPE_CHECKING:
    from normcheck._jobs.verification import KernelVerification

_SECONDS = 30  # for all the experiments of a run
_ELEMENTS = 1 << 23  # for those of one finding
_WITNESSES = 4  # failing cases of one op to experiment on
_PASSES_LATER = observation(Code.STATE, "a failing case passes when it is run again", STATE_FIX)


@dataclass(frozen=True)
class _Outcome:
    """What the experiments on one failing case showed."""

    passes_alone: bool = False
    needs_own_data: bool = False
    is_in_vain: bool = False  # they were made, and brought the failure back on no other data
    was_cut_short: bool = False
    shrunk: Shrunk | None = None


class Investigation:
    def __init__(self, verification: "KernelVerification") -> None:
        entries = verification.selection.entries
        checker = replace(verification.checker, diagnose=False, known=KnownFailures())
        self._checker, self._adapter = checker, verification.adapter
        self._pinned = pinned_by(verification.settings)
        self._entries = {entry.id: entry for entry in entries}
        self._results = {entry.id: verification.result_of(entry) for entry in entries}
        self._has_stopped_answering = False
        self._again: dict[str, CaseResult] = {}
        self._outcomes: dict[str, _Outcome] = {}
        self._deadline = time.monotonic() + _SECONDS - GRACE_SECONDS

    def findings(self) -> list[Finding]:
        return with_unfetched(self._findings(), self._results.values())

    def _findings(self) -> Iterator[Finding]:
        results = (self._results[case_id] for case_id in self._entries)
        for of_op in grouped(results, lambda result: result.case.op).values():
            self._outcomes.clear()
            conclude = partial(from_sample, of_op, self._examined)
            found = surviving(conclude, self._learnt, self._contradicted, self._checker.model)
            states = [f for f in found if f.code == Code.STATE or self._outcome(f).passes_alone]
            if states:
                yield self._state(states, of_op)
            yield from (self._completed(finding) for finding in found if finding not in states)

    def _examined(self, failed: CaseResult) -> CaseResult:
        """The case with its clues. Outputs are not kept, so it runs again.

        That is no experiment, and goes on past their deadline, until a call gives no answer.
        """
        entry = self._entries[failed.case.id]
        if entry.id not in self._again and not self._has_stopped_answering:
            deadline = time.monotonic() + _SECONDS + 2 * failed.seconds
            if not self._adapter.can_be_asked:
                deadline = math.inf  # under --in-process, it may be stopped in a debugger
            lab = Lab(replace(self._checker, diagnose=True), self._adapter, deadline)
            with suppress(OutOfBudgetError):
                if (again := lab.run_again(entry)) and again.status != "error":
                    self._again[entry.id] = again
            is_late = time.monotonic() > self._deadline
            self._has_stopped_answering = is_late and entry.id not in self._again
        result = self._again.get(entry.id, failed)
        if result.status == "fail":
            return result
        return failed if failed.clues else replace(failed, clues=(_PASSES_LATER,))

    def _learnt(self, finding: Finding) -> Learnt | None:
        shrunk = self._outcome(finding).shrunk
        return shrunk.learnt if shrunk else None

    def _contradicted(self, finding: Finding) -> bool:
        witness = self._entries[finding.cases[0]]
        lab = Lab(self._checker, self._adapter, self._deadline, _ELEMENTS, None, witness.shipped)
        with suppress(OutOfBudgetError):
            return self._adapter.can_be_asked and lab.contradicts(finding, Probe.like(witness).case)
        return False

    def _outcome(self, finding: Finding) -> _Outcome:
        witness = self._entries[finding.cases[0]]
        can_ask = self._adapter.can_be_asked and finding.code != Code.NONDETERMINISTIC
        if can_ask and witness.id not in self._outcomes and len(self._outcomes) < _WITNESSES:
            self._outcomes[witness.id] = _Outcome(was_cut_short=True)
            with suppress(OutOfBudgetError):
                self._outcomes[witness.id] = self._experiment(witness)
        return self._outcomes.get(witness.id, _Outcome())

    def _experiment(self, witness: CaseEntry) -> _Outcome:
        failure = self._results[witness.id]
        lab = Lab(
            self._checker,
            self._adapter,
            self._deadline,
            _ELEMENTS,
            failure,
            witness.shipped,
            self._pinned,
        )
        if not lab.fails_alone(witness):
            return _Outcome(passes_alone=True)
        if failure.verdicts_disagree:
            return _Outcome()  # only the spec's tolerance objects, which suits no other data
        leans = any(clue.code == Code.LOW_PRECISION for clue in failure.clues)
        if leans and failure.wrong_elements == 0:
            return _Outcome()  # a statistical test, which any small case passes
        start = lab.try_every_data(Probe.like(witness))
        if not isinstance(start, Probe):
            return _Outcome(needs_own_data=start, is_in_vain=True)
        shrunk = shrink(lab, start)
        return _Outcome(shrunk=shrunk if lab.fails_alone(shrunk.probe) else None)

    def _completed(self, finding: Finding) -> Finding:
        outcome = self._outcome(finding)
        if shrunk := outcome.shrunk:
            spec = on_one_line(shrunk.probe.document)
            finding = replace(finding, trigger=shrunk.summary, spec=spec)
        elif outcome.needs_own_data:
            trigger = f"on the data of {finding.cases[0]}, but not on others of that shape"
            finding = replace(finding, trigger=trigger)
        elif outcome.was_cut_short:
            finding = replace(finding, trigger="the search was cut short")
        if not (allowance := finding.allowance):
            return finding
        # A flag that is offered for a logic bug would hide it. Truncation is proved only on enough
        # values, which is no trigger of the kernel's.
        may_be_logic = is_on_one_path(shrunk.triggers) if shrunk else outcome.is_in_vain
        if (may_be_logic and finding.evidence != "proof") or not self._pass_with(
            allowance, finding.cases
        ):
            return replace(finding, allowance="")
        return replace(finding, fix=f"{finding.fix} If it is meant, pass --allow {allowance}.")

    def _state(self, findings: Sequence[Finding], results: Sequence[CaseResult]) -> Finding:
        """With the earlier call of its first case, and of those that a report prints first."""
        ids = tuple(case_id for finding in findings for case_id in finding.cases)
        message = "a case that failed passes alone, so its answer depends on an earlier call"
        state = Finding(findings[0].op, Code.STATE.value, message, STATE_FIX, ids, "proof")
        worst = worst_first(result for result in results if result.status == "fail")
        lab = Lab(self._checker, self._adapter, self._deadline, 8 * _ELEMENTS)
        pairs = []
        with suppress(OutOfBudgetError):
            for case_id in dict.fromkeys([state.cases[0], *(r.case.id for r in worst[:3])]):
                if primer := self._primer(lab, self._entries[case_id]):
                    pairs.append((primer.id, case_id))
        trigger = "no single earlier call was found to bring it back, so it may be chance"
        if pairs:
            trigger = f"{pairs[0][1]} fails after {pairs[0][0]}"
        return replace(state, trigger=trigger, calls=tuple(pairs))

    def _primer(self, lab: Lab, witness: CaseEntry) -> CaseEntry | None:
        if not self._adapter.can_be_asked or lab.fails_alone(witness):
            return None
        entries = list(self._entries.values())
        before = entries[: entries.index(witness)]
        return lab.primer(
            witness, [e for e in before if self._results[e.id].status != "unsupported"]
        )

    def _pass_with(self, allowance: str, case_ids: Sequence[str]) -> bool:
        """Whether all these cases were seen to pass with it, before the time ran out."""
        lab = Lab(self._checker.allowing(allowance), self._adapter, self._deadline)
        results = (lab.run_again(self._entries[case_id]) for case_id in case_ids)
        with suppress(OutOfBudgetError):
            return all(result and result.status == "pass" for result in results)
        return False
