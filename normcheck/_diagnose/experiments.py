"""The study of one cause, by calling the kernel again on one of its cases, the *witness*.

Three questions are asked, each with a budget of its own:

- Does the cause predict what the kernel does on other data? If not, it is refuted.
- Where the clues name no cause, does a change to the inputs make the case pass? That names one.
- Under which allowance would all the failures pass?
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

from normcheck._bounds.error_model import Entry
from normcheck._core.case import Case
from normcheck._core.findings import Clue, Code, Finding, Strength
from normcheck._core.keywords import as_typed
from normcheck._diagnose import allowances
from normcheck._diagnose.causes import HANDY_ELEMENTS, Cause, clearest_first
from normcheck._diagnose.excerpt import group_of
from normcheck._diagnose.lab import Call, Lab, Outcome, Probe, Rearranged
from normcheck._diagnose.places import CONSTANT_END, LIMIT_FIX
from normcheck._diagnose.shrinking import Shrinking
from normcheck._diagnose.trials import would_fail
from normcheck._diagnose.triggers import Condition
from normcheck._judge.results import CaseResult
from normcheck._ops import op_for
from normcheck._runners.budget import OutOfBudgetError
from normcheck._runners.guards import WRONG_IN_PLACE

_OTHER_SEEDS = 2  # a clue may miss on one set of data by chance, but hardly on two
# An error this many times its limit does not pass by chance after a change to the data.
_CLEAR_RATIO = 16
_ROUND = 4  # the length of a buffer or a block is a multiple of this
# The causes that a kernel may have on purpose. An allowance would only hide any other.
_DELIBERATE = (Code.LOW_PRECISION, Code.ONE_PASS_VARIANCE, Code.QUANTIZATION)
_WRONG_STRIDES = Clue(
    Code.LAYOUT,
    "the gaps of an input are read, and the outputs are wrong even if those hold zeros",
    "Address each tensor by its own strides.",
    Strength.SIGN,
)


@dataclass
class Study:
    cause: Cause
    failures: list[CaseResult]  # all that it explains, examined or not
    shrinking: Shrinking  # of the witness. It has no `start` if that was not shrunk
    calls: Mapping[str, Call]  # by the id of a failure
    passed: Sequence[Case]  # the op's cases that passed in the run
    new_lab: Callable[[], Lab]

    @property
    def call(self) -> Call:
        return self.calls[self.cause.witness.case.id]

    @property
    def cases(self) -> list[Case]:
        return [result.case for result in self.failures]

    @property
    def is_of_state(self) -> bool:
        """Whether the witness failed because of an earlier call."""
        return self.shrinking.passes_alone or self.cause.clue.code == Code.STATE

    def conditions(self) -> list[Condition]:
        return self.shrinking.conditions(self.cases, self.passed)

    def is_refuted(self) -> bool:
        """Whether the kernel behaves otherwise than the cause predicts.

        Each kind of clue has its own prediction. A cause that needs hard data spares plain ones.
        Errors at a place stay there when the data are reversed. A misread parameter does no harm
        once it is the same everywhere. Rounding is on every path, and stays within its allowance.
        Any other clue shows again on other data.
        """
        clue, witness, call = self.cause.clue, self.cause.witness, self.call
        if clue.strength in (Strength.NOTE, Strength.OBSERVED) or self.is_of_state:
            return False
        lab, probe = self.new_lab(), self.shrinking.start or Probe.like(call)
        with suppress(OutOfBudgetError):
            # Plain data in tiny groups may be hard by chance, but then they show the clue too.
            if clue.needs_hard_data and self.shrinking.fails_on_plain_data:
                return not _shows(lab, clue, lab.charged(probe))
            if clue.strength == Strength.PLACE:
                return not _shows(lab, clue, lab.charged(Rearranged.reversed(call)))
            if clue.strength == Strength.FIT and clue.code == Code.AFFINE and witness.worst:
                uniform = Rearranged.repeating(
                    call, _parameters(call.case), witness.worst.index, {}
                )
                return lab.status_of(uniform) == "fail"
            if clue.strength == Strength.ADMITTED:
                return _is_on_one_path(self.conditions()) or _exceeds_allowance(lab, clue, probe)
            if math.prod(call.case.shape) < HANDY_ELEMENTS.stop:
                probe = Probe.like(call)
            return not witness.verdicts_disagree and not _predicts(lab, clue, probe)
        return clue.strength == Strength.PLACE  # a place is never blamed untested

    def finding(self) -> Finding:
        """The cause as a report states it, revised by what the experiments have shown."""
        clue, smallest, conditions = self.cause.clue, self.shrinking.smallest, self.conditions()
        finding = replace(
            self.cause.finding(),
            cases=tuple(case.id for case in self.cases),
            trigger=self.shrinking.trigger(conditions, self.cases),
            spec=smallest.id if smallest else "",
        )
        if better := self._better_clue():
            clue, finding = better, replace(finding, message=better.message, fix=better.fix)
            finding = replace(finding, code=clue.code.value, evidence="contrast")
        elif (code := _code_of_trigger(clue, conditions, bool(smallest))) and code != finding.code:
            finding = replace(finding, code=code.value, fix="", evidence="contrast")
        elif _is_at_an_end(clue) and smallest and self.shrinking.has_ended:
            finding = _without_unfounded_tail(finding, conditions)
        if _may_be_deliberate(clue, conditions) and (entry := self._allowance(clue.allowance)):
            fix = f"{finding.fix} If that is meant, {as_typed('allow', entry)} admits these cases."
            finding = replace(finding, fix=fix.strip(), allowance=str(entry))
        return finding

    def _better_clue(self) -> Clue | None:
        """A cause that a change to the inputs reveals, if it says more than the clue."""
        clue, call, start, lab = self.cause.clue, self.call, self.shrinking.start, self.new_lab()
        with suppress(OutOfBudgetError):
            if clue.code == Code.PADDING and (call.case.memory or call.case.row_padding):
                return _WRONG_STRIDES if lab.fails_with_zeros_in_gaps(call) else None
            # Errors from a round position on may only be those of the second sample or group.
            is_a_limit = clue.strength == Strength.PLACE and clue.figure
            is_weak = clue.strength in (Strength.NOTE, Strength.FIT) or is_a_limit
            # A fault that needs rare data may pass after any change, which would prove nothing.
            if start and self.shrinking.fails_on_plain_data and is_weak:
                return next(_mix_ups(lab, start, clue), None)
        return None

    def _allowance(self, suggested: str) -> Entry | None:
        """The mildest value of --allow under which the failures would pass."""
        failures = sorted(self.failures, key=clearest_first)
        calls = [self.calls[failure.case.id] for failure in failures]
        # Most allowances are ruled out by the first call, so that one is small and is kept.
        if self.shrinking.start and failures[0].elements >= HANDY_ELEMENTS.stop:
            calls.insert(0, self.shrinking.start)
        lab = replace(self.new_lab(), elements=math.inf)

        def judge_of(call: Call) -> Callable[[Entry], CaseResult]:
            outcome = lab.charged(call)
            assert outcome is not None
            return partial(lab.judged_with, call, outcome)

        with suppress(OutOfBudgetError):
            first = judge_of(calls[0])
            return allowances.narrowest(
                suggested, failures, lambda: chain([first], map(judge_of, calls[1:]))
            )
        return None


def _is_on_one_path(conditions: Sequence[Condition]) -> bool:
    """Whether a size or a feature decides, as it does for a bug and not for rounding.

    Errors of rounding do grow with the size in a narrow type, and any error may hide in the wide
    bound of a long sum.
    """
    kinds = {each.kind for each in conditions if not (each.kind == "below" and each.is_of_a_sum)}
    return bool(kinds - {"layout"}) and "dtype" not in kinds


def _shows(lab: Lab, clue: Clue, outcome: Outcome | None) -> bool:
    """Whether another call fails with the same clue, and the same fitted number if it has one."""
    if outcome is None:
        return False
    clues = outcome.examined(lab.subject.model, lambda topic: topic == clue.topic).clues
    same = (each for each in clues if (each.topic, each.figure) == (clue.topic, clue.figure))
    return any(each.strength > Strength.NOTE for each in same)


def _predicts(lab: Lab, clue: Clue, probe: Probe) -> bool:
    """Whether a cause says what the kernel does on other data of the same case.

    If the kernel fails again, the clue must show at least once. Where it passes, a kernel with the
    wrong formula must not fail.
    """
    has_failed = has_shown = False
    reseeded = (replace(probe, seed=probe.seed + n + 1) for n in range(_OTHER_SEEDS))
    # Among many sets of data, one would give the same fitted number by chance.
    hard = () if clue.figure else replace(probe, data=None).on_hard_data()
    for other in (*reseeded, *hard):
        if has_shown and not clue.formula:
            break
        if (outcome := lab.charged(other)) is None:
            continue
        result = outcome.result
        if result.status == "fail":
            has_failed, has_shown = True, has_shown or _shows(lab, clue, outcome)
        elif result.status == "pass" and clue.formula:
            data = replace(outcome.data, case=result.case)
            if would_fail(data, clue.formula, lab.subject.model, result.unjudged):
                return False
    return has_shown or not has_failed


def _exceeds_allowance(lab: Lab, clue: Clue, probe: Probe) -> bool:
    """Whether hard data make the case fail even under the widest setting of the allowance."""
    widest = allowances.widest(clue.allowance)
    for other in probe.on_hard_data():
        outcome = lab.charged(other)
        if outcome and lab.judged_with(other, outcome, widest).status == "fail":
            return True
    return False


def _mix_ups(lab: Lab, probe: Probe, clue: Clue) -> Iterator[Clue]:
    """A kernel that takes a value from a wrong place is right once all places hold the same."""
    outcome = lab.charged(probe)
    if not (outcome and outcome.result.worst and (outcome.result.max_ratio or 0) > _CLEAR_RATIO):
        return
    case, op, index = probe.case, op_for(probe.case), outcome.result.worst.index

    def found(code: Code, message: str, fix: str) -> Clue:
        # A backward op or a quantized output keeps the finding code of the earlier clue.
        is_specific = op.forward is not None or case.output_dtype.is_quantized
        return Clue(clue.code if is_specific else code, message, fix, Strength.SIGN)

    parameters = _parameters(case)
    for names in [[name] for name in parameters] + ([parameters] if parameters[1:] else []):
        if lab.status_of(Rearranged.repeating(probe, names, index, {})) == "pass":
            listed, verb = " and ".join(names), "are" if names[1:] else "is"
            message = f"a failing case passes once {listed} {verb} the same at every position"
            yield found(Code.AFFINE, message, f"Check at which position {listed} {verb} read.")
    group = None if op.exact or op.moved_axes(case) else op.data_group(case)
    if not group or clue.strength == Strength.FIT or case.memory:
        return
    if lab.status_of(Rearranged.repeating(probe, op.like_x, index, group.sizes)) != "pass":
        return
    if group_of(case):
        message = "a failing case passes once all its groups hold the same data"
        fix = "Check which group's elements and sums each output is computed from."
        yield found(Code.WRONG_STATISTICS, message, fix)
    else:
        message = "a failing case passes once all its rows hold the same data"
        yield found(Code.LAYOUT, message, "Check from which row each input is read.")


def _parameters(case: Case) -> list[str]:
    """The names of the inputs that lack some of x's axes, such as gamma."""
    inputs = (tensor for tensor in op_for(case).inputs if tensor.name in case.inputs)
    return [tensor.name for tensor in inputs if tensor.over != "all" and not tensor.offered]


def _may_be_deliberate(clue: Clue, conditions: Sequence[Condition]) -> bool:
    """Whether to look for an allowance. None is offered where it would hide a bug."""
    if clue.strength >= Strength.SIGN and clue.code not in _DELIBERATE:
        return False
    return clue.strength >= Strength.PROOF or not _is_on_one_path(conditions)


def _is_at_an_end(clue: Clue) -> bool:
    """Whether all that speaks for the cause is that the errors lie in the last positions."""
    return clue.strength == Strength.PLACE and not clue.figure and clue.topic != CONSTANT_END


def _without_unfounded_tail(finding: Finding, conditions: Sequence[Condition]) -> Finding:
    """Blame errors in the last positions on a tail only if the sizes that fail bear that out.

    A fault in what follows the last whole block comes and goes with a remainder, and one at the end
    of a buffer starts above a round size. Any other fault may lie at the end too, as one in the
    last row does, or one at N=2 in a batch of three.
    """
    if any(each.kind == "remainder" for each in conditions):
        return finding
    if any(each.kind == "above" and each.limit % _ROUND == 0 for each in conditions):
        return replace(finding, fix=LIMIT_FIX)
    return replace(finding, code=Code.UNEXPLAINED.value, fix="")


def _code_of_trigger(clue: Clue, conditions: Sequence[Condition], is_searched: bool) -> Code | None:
    """Where the clue says little of a cause, what the fault needs may still say where it lies."""
    is_vague = clue.code == Code.FORMULA and clue.strength < Strength.PROOF
    codes = {condition.code for condition in conditions if condition.code}
    if clue.strength == Strength.PLACE:
        codes -= {Code.QUANTIZATION}  # codes often take a path of their own, with a tail of its own
    if codes and (is_vague or clue.strength <= Strength.PLACE):
        return codes.pop() if len(codes) == 1 else None
    # A last vector that overlaps the one before it is harmless, except in place.
    may_be_a_tail = clue.strength <= Strength.FIT or clue == WRONG_IN_PLACE
    if may_be_a_tail and any(condition.kind == "remainder" for condition in conditions):
        return Code.TAIL
    if is_vague and is_searched and not conditions:
        return Code.FORMULA  # the kernel computes something else, wherever it is tried
    return None
