"""From the failures of one op to its findings, by asking the kernel again where it can be asked.

Some of the failures are run again and examined, and their clues are ranked into causes. One case
of each cause, its *witness*, is shrunk and then used to test the cause. If an experiment refutes a
cause, the clues are ranked again without it. `verify` and `fuzz` both come here.
"""

import math
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from normcheck._core.findings import Clue, Code, Finding, Strength, observation
from normcheck._diagnose import causes
from normcheck._diagnose.causes import Cause, ClueKey
from normcheck._diagnose.examination import DESCRIPTION
from normcheck._diagnose.experiments import Study
from normcheck._diagnose.lab import GRACE_SECONDS, Call, Lab, Outcome, Probe, Subject
from normcheck._diagnose.shrinking import Shrinking
from normcheck._diagnose.triggers import meeting
from normcheck._judge.results import CaseResult, grouped, worst_first
from normcheck._judge.results import cause as cause_of
from normcheck._ops import op_for
from normcheck._runners.budget import OutOfBudgetError
from normcheck._runners.fetches import with_unfetched

SECONDS = 30  # for all the experiments of a run, or on one fault that `fuzz` finds
_ELEMENTS = 1 << 23  # for one series of experiments: about a thousand small calls
_WITNESSES = 4  # that are shrunk for one op. A kernel with more faults should be mended first
# Most tests fit no case of a fault. So only the first few failures get every test, and the later
# ones those that have given a clue. If these give none, a few more failures get every test.
_THOROUGH, _MOST_THOROUGH = 3, 8
_SHOWN_FAILURES = 3  # the worst that a report prints, whose commands need their earlier call

_STATE_FIX = "Keep nothing from one call to the next, or key it on all that it depends on."
_PASSES_LATER = observation(Code.STATE, "a failing case passes when it is run again", _STATE_FIX)


class Diagnosis(NamedTuple):
    finding: Finding
    calls: tuple[Call, ...]  # the smallest that are known to show the fault; the last one fails


def investigate(subject: Subject, results: Mapping[Call, CaseResult]) -> list[Finding]:
    """The findings of a run. `results` are in the order of the calls."""
    deadline, found = time.monotonic() + SECONDS - GRACE_SECONDS, []
    # A crash has no values to examine, and each experiment on a hang would take as long again.
    failed = {
        call: result
        for call, result in results.items()
        if result.status == "fail" or (result.clues and result.status == "error")
    }
    for of_op in grouped(failed.items(), lambda pair: pair[1].case.op).values():
        investigation = _Investigation(subject, dict(of_op), results, deadline)
        found += [diagnosis.finding for diagnosis in investigation.diagnoses()]
    return found


def investigate_one(
    subject: Subject,
    call: Call,
    result: CaseResult,
    earlier: Iterable[tuple[Call, CaseResult]],
    deadline: float,
) -> Diagnosis:
    """Diagnose a single failure or crash, so that it can be written as a spec.

    `earlier` are the last calls before it, in their order. The calls of the diagnosis are probes,
    unless only the data of the call itself show the fault.
    """
    deadline = min(deadline, time.monotonic() + SECONDS - GRACE_SECONDS)
    fallback, lab = undiagnosed(call, result), Lab(subject, deadline)
    # A case that has failed is a fault, even if there is no time left to learn more.
    with suppress(OutOfBudgetError):
        if not isinstance(call, Probe):
            probe = Shrinking(lab, result).first_failing(Probe.like(call))
            if probe and (again := lab.result_of(probe)):
                call, result = probe, again
        if result.status == "error":  # it has no values to examine, but it can be shrunk
            note = Clue(Code.UNEXPLAINED, cause_of(result), "", Strength.NOTE, DESCRIPTION)
            result = replace(result, clues=(*result.clues, note))
        # An earlier call may be written beside this one, and two cases of a spec need two names.
        history: dict[Call, CaseResult] = {
            replace(Probe.like(each), name="before"): its_result for each, its_result in earlier
        }
        found = _Investigation(subject, {call: result}, history, deadline).diagnoses()
        finding, calls = found[0] if found else (fallback.finding, ())
        return Diagnosis(finding, calls if calls and isinstance(call, Probe) else (call,))
    return fallback


def undiagnosed(call: Call, result: CaseResult) -> Diagnosis:
    """What can be said of a failure without calling the kernel again."""
    message = cause_of(result) or "an output is beyond its allowed error"
    return Diagnosis(Finding(result.case.op, Code.UNEXPLAINED.value, message, "", ()), (call,))


class _Investigation:
    def __init__(
        self,
        subject: Subject,
        failed: Mapping[Call, CaseResult],
        history: Mapping[Call, CaseResult],
        deadline: float,
    ) -> None:
        """`failed` are of one op. `history` has all the calls so far, of any op, in their order."""
        self._subject, self._history, self._deadline = subject, history, deadline
        self._calls = {result.case.id: call for call, result in failed.items()}
        self._failed = list(failed.values())
        self._op = self._failed[0].case.op
        of_op = (result for result in history.values() if result.case.op == self._op)
        self._passed = [result.case for result in of_op if result.status == "pass"]
        self._can_ask = subject.adapter.can_be_asked
        self._shrunk: dict[str, Shrinking] = {}  # by the witness's id
        self._has_stopped_answering = False

    def diagnoses(self) -> list[Diagnosis]:
        """One for each fault, the likeliest first."""
        studies = self._surviving_studies()
        self._add_unexamined_failures(studies)
        studies = _merged(studies)
        self._forget_strayed_shrinkings(studies)
        states = [study for study in studies if study.is_of_state]
        found = [self._diagnosis_of_state(states)] if states else []
        for study in (study for study in studies if not study.is_of_state):
            smallest = study.shrinking.smallest
            found.append(Diagnosis(study.finding(), (smallest,) if smallest else ()))
        findings = with_unfetched((each.finding for each in found), self._failures_with_suspects())
        return [Diagnosis(new, each.calls) for new, each in zip(findings, found, strict=True)]

    def _failures_with_suspects(self) -> Iterator[CaseResult]:
        """The failures, each with the unfetched values that may be to blame.

        A kernel that never fetched the scales is cleared of that if it passed a case with some.
        """
        applies_scales = any(op_for(case).needs_quantization(case) for case in self._passed)
        for result in self._failed:
            kept = (u for u in result.unfetched if u.is_suspect or u.code != Code.QUANTIZATION)
            yield replace(result, unfetched=tuple(kept)) if applies_scales else result

    def _lab(self, elements: float = _ELEMENTS) -> Lab:
        # Under --in-process, the kernel may be stopped in a debugger.
        return Lab(self._subject, self._deadline if self._can_ask else math.inf, elements)

    def _surviving_studies(self) -> list[Study]:
        """The causes are ranked again and again, until no experiment refutes any of them."""
        examined = self._examined()
        refuted: set[ClueKey] = set() if self._can_ask else causes.untested_places(examined)
        while True:
            studies = []
            for cause in causes.rank(examined, refuted):
                studies.append(study := self._study(cause))
                if self._can_ask and study.is_refuted():
                    refuted.add(causes.key_of(cause.clue))
                    break
            else:
                return studies

    def _examined(self) -> list[CaseResult]:
        """Some of the failures, with their clues."""
        examined, thorough, model = [], 0, self._subject.model
        telling: set[str] = set()
        for result in causes.chosen_to_examine(self._failed):
            # A guard's clue needs no other, and a large case was examined during the run.
            outcome = None if result.clues else self._run_again(result)
            if outcome and outcome.result.status != "fail":
                result = replace(result, clues=(_PASSES_LATER,))
            elif outcome:
                if thorough >= _THOROUGH:
                    result = outcome.examined(model, telling.__contains__)
                if thorough < _MOST_THOROUGH and not _telling_topics(result):
                    result = outcome.examined(model)
                    thorough += 1
                telling |= _telling_topics(result)
            if result.clues:
                examined.append(result)
        return examined

    def _run_again(self, failed: CaseResult) -> Outcome | None:
        """Outputs are not kept during a run, so a case runs again to be examined.

        That is no experiment, and goes on past their deadline, until a call gives no answer.
        """
        if self._has_stopped_answering:
            return None
        deadline = time.monotonic() + SECONDS + 2 * failed.seconds
        lab = Lab(self._subject, deadline if self._can_ask else math.inf)
        with suppress(OutOfBudgetError):
            outcome = lab.run(self._calls[failed.case.id])
            if outcome and outcome.result.status != "error":
                return outcome
        self._has_stopped_answering = time.monotonic() > self._deadline
        return None

    def _study(self, cause: Cause) -> Study:
        witness = cause.witness.case.id
        may_shrink = self._can_ask and cause.clue.code != Code.NONDETERMINISTIC
        if may_shrink and witness not in self._shrunk and len(self._shrunk) < _WITNESSES:
            self._shrunk[witness] = self._shrink(cause)
        shrinking = self._shrunk.get(witness) or Shrinking(self._lab(), cause.witness)
        return Study(cause, list(cause.cases), shrinking, self._calls, self._passed, self._lab)

    def _shrink(self, cause: Cause) -> Shrinking:
        """Shrink the witness, and see whether it fails in a new process too."""
        failure, lab = cause.witness, self._lab()
        call, shrinking = self._calls[failure.case.id], Shrinking(lab, failure)
        # A spec's tolerance suits no other data, and any small case passes a statistical test.
        is_statistical = cause.clue.code == Code.LOW_PRECISION and not failure.wrong_elements
        if not (failure.verdicts_disagree or is_statistical or cause.clue.code == Code.STATE):
            shrinking.run(Probe.like(call), [result.case for result in cause.cases], self._passed)
        with suppress(OutOfBudgetError):
            if shrinking.smallest:
                if lab.fails_alone(shrinking.smallest):
                    return shrinking
                shrinking = Shrinking(lab, failure)  # its failures came from the calls before them
            shrinking.passes_alone = not lab.fails_alone(call)
        return shrinking

    def _add_unexamined_failures(self, studies: list[Study]) -> None:
        study_of = {result.case.id: study for study in studies for result in study.failures}
        # As they were in the run: their examination may have added clues that others would lack.
        examined = [result for result in self._failed if result.case.id in study_of]
        others = (result for result in self._failed if result.case.id not in study_of)
        for nearest, alike in causes.most_alike(examined, others):
            study_of[nearest.case.id].failures += alike

    def _forget_strayed_shrinkings(self, studies: list[Study]) -> None:
        """Drop what shrinking has shown for a cause, if it ended at a likelier cause's case.

        Any failure counts while a case is shrunk. So where one fault shows everywhere, the search
        for a second one strays into it, and would report that the second shows everywhere too.
        """
        reached: list[str] = []
        for study in studies:
            if (smallest := study.shrinking.smallest) is None:
                continue
            if (form := Probe(smallest.case, smallest.data).id) in reached:  # whatever its seed
                study.shrinking = Shrinking(self._lab(), study.cause.witness)
            reached.append(form)

    def _diagnosis_of_state(self, studies: list[Study]) -> Diagnosis:
        """One finding for all the failures that come of earlier calls.

        The earlier call is looked for only where a report prints the command that repeats it: for
        the first witness, and for the worst failures.
        """
        ids = tuple(case.id for study in studies for case in study.cases)
        worst = worst_first(result for result in self._failed if result.status == "fail")
        shown = [ids[0], *(result.case.id for result in worst[:_SHOWN_FAILURES])]
        # Looking for one earlier call replays many, so this has a larger budget.
        lab, pairs = self._lab(8 * _ELEMENTS), []
        with suppress(OutOfBudgetError):
            for case_id in dict.fromkeys(shown):
                if earlier := self._earlier_call(lab, self._calls[case_id]):
                    pairs.append((earlier, case_id))
        calls = tuple((self._history[earlier].case.id, later) for earlier, later in pairs)
        trigger = "no single earlier call was found to bring it back, so it may be chance"
        if calls:
            trigger = f"{calls[0][1]} fails after {calls[0][0]}"
        message = "a case that failed passes alone, so its answer depends on an earlier call"
        finding = Finding(self._op, Code.STATE.value, message, _STATE_FIX, ids, "proof", trigger)
        needed = (pairs[0][0], self._calls[pairs[0][1]]) if pairs else (self._calls[ids[0]],)
        return Diagnosis(replace(finding, calls=calls), needed)

    def _earlier_call(self, lab: Lab, call: Call) -> Call | None:
        """A call of the run after which this one fails, although it passes alone."""
        if not self._can_ask or lab.fails_alone(call):
            return None
        calls = list(self._history)
        before = calls[: calls.index(call)] if call in self._history else calls
        taken = [each for each in before if self._history[each].status != "unsupported"]
        return lab.earlier_call_needed(call, taken)


def _telling_topics(result: CaseResult) -> set[str]:
    return {clue.topic for clue in result.clues if clue.strength >= Strength.FIT}


def _merged(studies: list[Study]) -> list[Study]:
    """One fault does not leave the same marks in every case, so it may have got two causes."""
    kept: list[Study] = []
    for study in studies:
        host = next((each for each in kept if _is_part_of(study, each)), None)
        if host is None:
            kept.append(study)
        else:
            host.failures += study.failures
            host.cause = replace(host.cause, cases=host.cause.cases + study.cause.cases)
    return kept


def _is_part_of(study: Study, host: Study) -> bool:
    """Whether a less likely cause is only another face of the `host`.

    One that is proved, and has another code, never is. Otherwise it is if the trigger of either
    cause holds for all the cases of the other. If neither has a trigger, it has to be the rarer
    one or have the host's code, and the two must not be different formulas.
    """
    clue, lead = study.cause.clue, host.cause.clue
    # The outputs of a single case may look badly rounded by chance.
    is_stray = clue.code == Code.LOW_PRECISION and len(study.failures) == 1
    is_proved = clue.strength >= Strength.PROOF and not is_stray
    if is_proved and clue.code != lead.code:
        return False
    sides = [(host.conditions(), study.cases), (study.conditions(), host.cases)]
    if triggered := [(conditions, cases) for conditions, cases in sides if conditions]:
        return any(meeting(conditions, cases) == cases for conditions, cases in triggered)
    if not host.shrinking.has_begun:  # no trigger may only mean that none was looked for
        return False
    is_rarer = len(study.cause.cases) < len(host.cause.cases)
    return not (is_proved and lead.formula) and (is_rarer or clue.code == lead.code)
