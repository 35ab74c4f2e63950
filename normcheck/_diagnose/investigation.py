"""From the failures of one op to its findings, by asking the kernel again where it can be asked.

A sample of the failures is run again and examined, and their clues are ranked into causes. Each
cause is then put to the test on one of its cases, its *witness*. If an experiment refutes a cause,
the clues are ranked again without it. `verify` and `fuzz` both come here.
"""

import math
import time
import zlib
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain
from typing import NamedTuple

from normcheck._bounds.error_model import Entry
from normcheck._core.case import Case
from normcheck._core.findings import Clue, Code, Finding, Strength, observation
from normcheck._diagnose import allowances
from normcheck._diagnose.causes import Cause, Key, clearest_first, key_of, rank, untested_places
from normcheck._diagnose.lab import GRACE_SECONDS, Call, Lab, Outcome, Probe, Reversed, Subject
from normcheck._diagnose.shrinking import Shrinking, on_hard_data
from normcheck._diagnose.trials import would_fail
from normcheck._diagnose.triggers import Condition, meeting
from normcheck._judge.ranking import grouped, in_turn, worst_first
from normcheck._judge.results import CaseResult
from normcheck._ops import op_for
from normcheck._runners.budget import OutOfBudgetError
from normcheck._runners.fetches import with_unfetched

SECONDS = 30  # for all the experiments of a run, or on one fault that `fuzz` finds
_ELEMENTS = 1 << 23  # for the experiments on one witness: about a thousand small calls
_WITNESSES = 4  # of one op
_EXAMINED = 24  # failures of one op, which is enough to tell a fifth of them from chance
_THOROUGH = 3  # of those get every test. The others first get only the tests that have told
_MOST_THOROUGH = 8  # with the ones for which those tests then find nothing
_HANDY = range(32, 1 << 16)  # elements. Smaller cases fit any formula, and larger ones are slow
_OTHER_SEEDS = 2  # on which a cause must show again
_SHOWN_FAILURES = 3  # the worst that a report prints, whose commands need their earlier call

_STATE_FIX = "Keep nothing from one call to the next, or key it on all that it depends on."
_PASSES_LATER = observation(Code.STATE, "a failing case passes when it is run again", _STATE_FIX)
# The wrong formulas that a kernel may have on purpose. An allowance would only hide any other.
_DELIBERATE = (Code.LOW_PRECISION, Code.ONE_PASS_VARIANCE, Code.QUANTIZATION)


class Traced(NamedTuple):
    finding: Finding
    calls: tuple[Call, ...]  # the smallest that are known to show the fault; the last one fails


@dataclass
class _Study:
    """A cause, with the experiments on its witness."""

    cause: Cause
    shrinking: Shrinking | None  # None if no experiment was made
    passes_alone: bool
    ids: list[str]  # of all the failures that it explains, examined or not


def investigate(subject: Subject, results: Mapping[Call, CaseResult]) -> list[Finding]:
    """The findings of a run. `results` are in the order of the calls."""
    deadline, found = time.monotonic() + SECONDS - GRACE_SECONDS, []
    # A crash has no values to examine, and each experiment on a hang would take as long again.
    failed = {
        c: r for c, r in results.items() if r.status == "fail" or (r.clues and r.status == "error")
    }
    for of_op in grouped(failed.items(), lambda pair: pair[1].case.op).values():
        investigation = Investigation(subject, dict(of_op), results, deadline)
        found += [traced.finding for traced in investigation.findings()]
    return found


class Investigation:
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
        self._failed = {result.case.id: result for result in failed.values()}
        self._op = next(iter(failed.values())).case.op
        self._can_ask = subject.adapter.can_be_asked
        self._experiments: dict[str, tuple[Shrinking | None, bool]] = {}  # by witness
        self._has_stopped_answering = False

    def findings(self) -> list[Traced]:
        studies = self._surviving_studies()
        self._count_the_others(studies)
        studies = self._merged(studies)
        states = [s for s in studies if s.passes_alone or s.cause.clue.code == Code.STATE]
        found = [self._state(states)] if states else []
        found += [self._concluded(study) for study in studies if study not in states]
        findings = with_unfetched((traced.finding for traced in found), self._with_lapses())
        return [Traced(new, traced.calls) for new, traced in zip(findings, found, strict=True)]

    def _with_lapses(self) -> Iterator[CaseResult]:
        """The failures, less the doubt that the kernel applies scales if it passed with some."""
        applies_scales = any(op_for(case).needs_quantization(case) for case in self._passed)
        for result in self._failed.values():
            kept = (u for u in result.unfetched if u.is_suspect or u.code != Code.QUANTIZATION)
            yield replace(result, unfetched=tuple(kept)) if applies_scales else result

    def _lab(self, elements: float = _ELEMENTS) -> Lab:
        return Lab(self._subject, self._deadline, elements)

    @cached_property
    def _passed(self) -> list[Case]:
        results = self._history.values()
        return [r.case for r in results if r.status == "pass" and r.case.op == self._op]

    def _cases(self, ids: Sequence[str]) -> list[Case]:
        return [self._failed[case_id].case for case_id in ids]

    def _surviving_studies(self) -> list[_Study]:
        examined = self._examined(frozenset())
        refuted: set[Key] = set() if self._can_ask else untested_places(examined)
        while True:
            studies = []
            for cause in rank(examined, refuted):
                studies.append(study := self._study(cause))
                if self._is_refuted(study):
                    refuted.add(key_of(cause.clue))
                    break
            else:
                return studies
            if cause.clue.strength == Strength.PROOF:  # it had made further tests needless
                examined = self._examined(
                    frozenset(k[1] for k in refuted if k[0] == Strength.PROOF)
                )

    def _examined(self, left_out: frozenset[str]) -> list[CaseResult]:
        """A sample of the failures, with their clues. The topics `left_out` are not tested."""
        examined, thorough = [], 0
        telling: set[str] = set()
        for result in _sample(list(self._failed.values())):
            # A guard's clue needs no other, and a large case was examined during the run.
            if not result.clues and (outcome := self._run_again(result)):
                model, quick = self._subject.model, None
                if thorough >= _THOROUGH:
                    quick = outcome.examined(model, telling.__contains__)
                if quick and (thorough >= _MOST_THOROUGH or _telling_topics(quick)):
                    result = quick
                else:
                    result = outcome.examined(model, lambda topic: topic not in left_out)
                    thorough += 1
                telling |= _telling_topics(result)
                if outcome.result.status != "fail":
                    result = replace(self._failed[result.case.id], clues=(_PASSES_LATER,))
            examined += [result] if result.clues else []
        return examined

    def _run_again(self, failed: CaseResult) -> Outcome | None:
        """Outputs are not kept during a run, so a case runs again to be examined.

        That is no experiment, and goes on past their deadline, until a call gives no answer.
        """
        if self._has_stopped_answering:
            return None
        deadline = time.monotonic() + SECONDS + 2 * failed.seconds
        # Under --in-process, the kernel may be stopped in a debugger.
        lab = Lab(self._subject, deadline if self._can_ask else math.inf)
        with suppress(OutOfBudgetError):
            outcome = lab.run(self._calls[failed.case.id])
            if outcome and outcome.result.status != "error":
                return outcome
        self._has_stopped_answering = time.monotonic() > self._deadline
        return None

    def _study(self, cause: Cause) -> _Study:
        witness, ids = cause.witness.case.id, [result.case.id for result in cause.cases]
        may_experiment = self._can_ask and cause.clue.code != Code.NONDETERMINISTIC
        if (
            may_experiment
            and witness not in self._experiments
            and len(self._experiments) < _WITNESSES
        ):
            self._experiments[witness] = self._experiment(cause)
        return _Study(cause, *self._experiments.get(witness, (None, False)), ids)

    def _experiment(self, cause: Cause) -> tuple[Shrinking | None, bool]:
        """The witness is shrunk. The second result says whether it passes in a new process."""
        failure, lab = cause.witness, self._lab()
        call, shrinking = self._calls[failure.case.id], None
        # A spec's tolerance suits no other data, and any small case passes a statistical test.
        is_statistical = cause.clue.code == Code.LOW_PRECISION and not failure.wrong_elements
        if not (failure.verdicts_disagree or is_statistical or cause.clue.code == Code.STATE):
            shrinking = Shrinking(lab, failure)
            shrinking.run(Probe.like(call), [result.case for result in cause.cases], self._passed)
        with suppress(OutOfBudgetError):
            if shrinking and shrinking.smallest:
                if lab.fails_alone(shrinking.smallest):
                    return shrinking, False
                shrinking = None  # its failures came from the calls before them
            return shrinking, not lab.fails_alone(call)
        return shrinking, False

    def _conditions(self, study: _Study) -> list[Condition]:
        if study.shrinking is None:
            return []
        return study.shrinking.conditions(self._cases(study.ids), self._passed)

    def _is_refuted(self, study: _Study) -> bool:
        clue, shrinking = study.cause.clue, study.shrinking
        if not self._can_ask or study.passes_alone:
            return False
        if clue.strength in (Strength.NOTE, Strength.OBSERVED):
            return False
        if clue.needs_hard_data and shrinking and shrinking.fails_on_plain_data:
            return True
        start = shrinking.start if shrinking else None
        if clue.code == Code.AFFINE and start and not _has_parameters(start.case):
            return clue.strength == Strength.FIT  # it fails without them too
        call = self._calls[study.cause.witness.case.id]
        with suppress(OutOfBudgetError):
            if clue.strength == Strength.PLACE:
                return not self._shows(clue, self._lab().charged(Reversed(call)))
            probe = start or Probe.like(call)
            if clue.strength == Strength.ADMITTED:
                return _is_on_one_path(self._conditions(study)) or self._exceeds(clue, probe)
            if math.prod(call.case.shape) < _HANDY.stop:
                probe = Probe.like(call)
            return not study.cause.witness.verdicts_disagree and not self._predicts(clue, probe)
        return clue.strength == Strength.PLACE

    def _shows(self, clue: Clue, outcome: Outcome | None) -> bool:
        """Whether another call fails with the same clue."""
        if outcome is None:
            return False
        clues = outcome.examined(self._subject.model, clue.topic.__eq__).clues
        same = (each for each in clues if (each.topic, each.figure) == (clue.topic, clue.figure))
        return any(each.strength > Strength.NOTE for each in same)

    def _predicts(self, clue: Clue, probe: Probe) -> bool:
        """Whether a cause says what the kernel does on other data of the same case.

        Where the kernel fails again, the clue must show at least once. Where it passes, a kernel
        with the wrong formula must not fail.
        """
        lab, model, shown = self._lab(), self._subject.model, list[bool]()
        reseeded = (replace(probe, seed=probe.seed + n + 1) for n in range(_OTHER_SEEDS))
        for other in (*reseeded, *on_hard_data(replace(probe, data=None))):
            if any(shown) and not clue.formula:
                break
            if (outcome := lab.charged(other)) is None:
                continue
            result = outcome.result
            if result.status == "fail" and not any(shown):
                shown.append(self._shows(clue, outcome))
            elif result.status == "pass" and clue.formula:
                data = replace(outcome.data, case=result.case)
                if would_fail(data, clue.formula, model, result.unjudged):
                    return False
        return any(shown) or not shown

    def _exceeds(self, clue: Clue, probe: Probe) -> bool:
        """Whether hard data make the case fail even under the widest setting of the allowance."""
        lab, entry = self._lab(), allowances.widest(clue.allowance)
        outcomes = ((other, lab.charged(other)) for other in on_hard_data(probe))
        return any(o and self._judged(other, o, entry).status == "fail" for other, o in outcomes)

    def _judged(self, call: Call, outcome: Outcome, entry: Entry) -> CaseResult:
        model = self._subject.model.for_case(call.case).adding(entry)
        return self._subject.judge(call, outcome.data, outcome.answer, model)

    def _count_the_others(self, studies: list[_Study]) -> None:
        """A failure outside the sample goes with the examined one that is most like it."""
        examined = {case_id: study for study in studies for case_id in study.ids}
        kinds = grouped(examined, lambda case_id: _kind(self._failed[case_id]))
        others = (result for case_id, result in self._failed.items() if case_id not in examined)
        for (kind, form), alike in grouped(others, lambda r: (_kind(r), _form(r))).items():
            if kind in kinds:
                nearest = max(kinds[kind], key=lambda id: len(_form(self._failed[id]) & form))
                examined[nearest].ids += [result.case.id for result in alike]

    def _merged(self, studies: list[_Study]) -> list[_Study]:
        """One fault does not leave the same marks in every case, so it may have got two causes.

        Two causes are one if the trigger of either covers the cases of the other, unless they are
        proved to be of different kinds. An empty trigger covers anything. So if both are empty,
        the later cause must be without proof, and be the rarer one or have the same code.
        """
        kept: list[_Study] = []
        for study in studies:
            host = next((each for each in kept if self._is_part_of(study, each)), None)
            if host is None:
                kept.append(study)
            else:
                host.ids += study.ids
                host.cause = replace(host.cause, cases=host.cause.cases + study.cause.cases)
        return kept

    def _is_part_of(self, study: _Study, host: _Study) -> bool:
        clue, lead = study.cause.clue, host.cause.clue
        is_proved = clue.strength >= Strength.PROOF
        if host.shrinking is None or (is_proved and clue.code != lead.code):
            return False
        sides = [(self._conditions(host), study.ids), (self._conditions(study), host.ids)]
        if triggered := [(own, self._cases(ids)) for own, ids in sides if own]:
            return any(meeting(own, others) == others for own, others in triggered)
        is_rarer = len(study.cause.cases) < len(host.cause.cases)
        return not (is_proved and lead.formula) and (is_rarer or clue.code == lead.code)

    def _concluded(self, study: _Study) -> Traced:
        shrinking, conditions = study.shrinking, self._conditions(study)
        finding = replace(study.cause.finding(), cases=tuple(study.ids))
        if shrinking is None:
            return Traced(self._with_allowance(finding, study, conditions), ())
        finding = replace(finding, trigger=_trigger(shrinking, conditions))
        if shrinking.is_complete:
            finding = _named_by_trigger(finding, study.cause.clue, shrinking, conditions)
        finding = self._with_allowance(finding, study, conditions)
        if smallest := shrinking.smallest:
            return Traced(replace(finding, spec=smallest.id), (smallest,))
        return Traced(finding, ())

    def _with_allowance(
        self, finding: Finding, study: _Study, conditions: list[Condition]
    ) -> Finding:
        """With a value for --allow under which its cases pass, unless that would hide a bug."""
        clue = study.cause.clue
        if clue.strength >= Strength.SIGN and clue.code not in _DELIBERATE:
            return finding
        if clue.strength < Strength.PROOF and _is_on_one_path(conditions):
            return finding
        failures = sorted(map(self._failed.__getitem__, study.ids), key=clearest_first)
        first, *others = (self._calls[failure.case.id] for failure in failures)
        # Most allowances are ruled out by the first call, so that one is small and is kept.
        start = study.shrinking.start if study.shrinking else None
        if start and failures[0].elements >= _HANDY.stop:
            first, others = start, [first, *others]
        lab = self._lab(math.inf)

        def judge_of(call: Call) -> Callable[[Entry], CaseResult]:
            outcome = lab.charged(call)
            assert outcome is not None
            return partial(self._judged, call, outcome)

        with suppress(OutOfBudgetError):
            kept = judge_of(first)
            entry = allowances.narrowest(
                clue.allowance, failures, lambda: chain([kept], map(judge_of, others))
            )
            if entry:
                offer = f"If that is meant, --allow {entry} admits these cases."
                return replace(finding, fix=f"{finding.fix} {offer}".strip(), allowance=str(entry))
        return finding

    def _state(self, studies: list[_Study]) -> Traced:
        """With the earlier call that its witness needs, and those of the worst failures."""
        ids = tuple(case_id for study in studies for case_id in study.ids)
        worst = worst_first(r for r in self._failed.values() if r.status == "fail")[
            :_SHOWN_FAILURES
        ]
        # Looking for one earlier call replays many, so this has a larger budget.
        lab, pairs = self._lab(8 * _ELEMENTS), []
        with suppress(OutOfBudgetError):
            for case_id in dict.fromkeys([ids[0], *(result.case.id for result in worst)]):
                if primer := self._primer(lab, self._calls[case_id]):
                    pairs.append((primer, case_id))
        calls = tuple((self._history[primer].case.id, later) for primer, later in pairs)
        trigger = "no single earlier call was found to bring it back, so it may be chance"
        if calls:
            trigger = f"{calls[0][1]} fails after {calls[0][0]}"
        message = "a case that failed passes alone, so its answer depends on an earlier call"
        finding = Finding(self._op, Code.STATE.value, message, _STATE_FIX, ids, "proof", trigger)
        shown = (pairs[0][0], self._calls[pairs[0][1]]) if pairs else (self._calls[ids[0]],)
        return Traced(replace(finding, calls=calls), shown)

    def _primer(self, lab: Lab, call: Call) -> Call | None:
        if not self._can_ask or lab.fails_alone(call):
            return None
        calls = list(self._history)
        before = calls[: calls.index(call)] if call in self._history else calls
        return lab.primer(call, [c for c in before if self._history[c].status != "unsupported"])


def _sample(failed: list[CaseResult]) -> list[CaseResult]:
    """Mostly handy cases, of as many forms as there are, and at least one of each kind."""
    shuffled = sorted(failed, key=lambda r: zlib.crc32(r.case.id.encode(errors="replace")))
    handy_first = sorted(in_turn(shuffled, _form), key=lambda r: r.elements not in _HANDY)
    handy = sum(result.elements in _HANDY for result in failed)
    chosen = handy_first[: min(_EXAMINED, max(handy, _MOST_THOROUGH))]
    met = set(map(_kind, chosen))
    return chosen + [own[0] for kind, own in grouped(handy_first, _kind).items() if kind not in met]


def _kind(result: CaseResult) -> Hashable:
    """Failures that differ in this are never taken to have one cause without being examined."""
    guards = (clue.code for clue in result.clues if clue.strength == Strength.OBSERVED)
    output = result.worst.output if result.worst else None
    return result.case.dtype, output, frozenset(guards)


def _form(result: CaseResult) -> frozenset[Hashable]:
    case = result.case
    parts = (case.id.partition("[")[0], case.layout, case.output_dtype, case.inputs)
    return frozenset((*enumerate(parts), *((name, repr(v)) for name, v in case.attrs.items())))


def _has_parameters(case: Case) -> bool:
    inputs = (tensor for tensor in op_for(case).inputs if tensor.name in case.inputs)
    return any(tensor.over != "all" and not tensor.offered for tensor in inputs)


def _telling_topics(result: CaseResult) -> set[str]:
    return {clue.topic for clue in result.clues if clue.strength >= Strength.FIT}


def _is_on_one_path(conditions: Sequence[Condition]) -> bool:
    """Whether a size or a feature decides, as it does for a bug and not for rounding.

    Errors of rounding do grow with the size in a narrow type, and any error may hide in the wide
    bound of a large case.
    """
    kinds = {condition.kind for condition in conditions}
    return bool(kinds & {"feature", "remainder", "above"}) and "dtype" not in kinds


def _trigger(shrinking: Shrinking, conditions: Sequence[Condition]) -> str:
    if shrinking.needs_own_data:
        return f"on the data of {shrinking.failure.case.id}, but not on others of that shape"
    texts = [condition.text for condition in conditions]
    if shrinking.smallest_needs_hard_data:
        texts.append("only on some data: the smallest case passes on plain random numbers")
    if not shrinking.is_complete:
        texts.append("the search was cut short")
    if texts or shrinking.start is None:
        return "; ".join(texts)
    return "no size, type or feature was found that it needs"


def _named_by_trigger(
    finding: Finding, clue: Clue, shrinking: Shrinking, conditions: Sequence[Condition]
) -> Finding:
    """Where the clue says nothing of a cause, what the fault needs may still say where it lies."""
    is_open = clue.code == Code.FORMULA and clue.strength < Strength.PROOF
    if clue.strength > Strength.PLACE and not is_open:
        return finding
    codes = {trait.code for trait in shrinking.needed if trait.code}
    if clue.strength == Strength.PLACE:
        codes -= {Code.QUANTIZATION}  # codes often take a path of their own, with a tail of its own
    if not codes and finding.code == Code.UNEXPLAINED:
        if any(condition.kind == "remainder" for condition in conditions):
            codes = {Code.TAIL}
        elif is_open and shrinking.start and not conditions:
            codes = {Code.FORMULA}  # the kernel computes something else, wherever it is tried
    if len(codes) != 1:
        return finding
    return replace(finding, code=codes.pop().value, fix="", evidence="contrast")
