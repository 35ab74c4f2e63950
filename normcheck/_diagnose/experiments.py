"""Putting a cause to the test, by calling the kernel again on one of its cases, the *witness*.

Three questions are asked, each with a budget of its own:

- Does the cause predict what the kernel does on other data? If not, it is refuted.
- Where the clues name no cause, does a change to the inputs make the case pass? That names one.
- Under which allowance would all the failures pass?
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

from normcheck._bounds.error_model import Entry
from normcheck._core.case import Case
from normcheck._core.findings import Clue, Code, Strength
from normcheck._diagnose import allowances, alterations
from normcheck._diagnose.failures import HANDY_ELEMENTS
from normcheck._diagnose.lab import Call, Lab, Outcome, Probe
from normcheck._diagnose.shrinking import Shrinking, on_hard_data
from normcheck._diagnose.trials import would_fail
from normcheck._diagnose.triggers import Condition
from normcheck._judge.results import CaseResult
from normcheck._ops import op_for
from normcheck._runners.budget import OutOfBudgetError

_OTHER_SEEDS = 2  # a clue may miss on one set of data by chance, but hardly on two
# An error this many times its limit does not pass by chance after a change to the data.
_CLEAR_RATIO = 16
_WRONG_STRIDES = Clue(
    Code.LAYOUT,
    "the gaps of an input are read, and the outputs are wrong even if those hold zeros",
    "Address each tensor by its own strides.",
    Strength.SIGN,
)


@dataclass(frozen=True)
class Experiments:
    new_lab: Callable[[], Lab]
    witness: CaseResult
    call: Call  # the one that gave that result
    shrinking: Shrinking | None  # None if the witness was not shrunk

    @property
    def _start(self) -> Probe | None:
        """The probe from which the witness was shrunk, if it was."""
        return self.shrinking.start if self.shrinking else None

    @property
    def _fails_on_plain_data(self) -> bool:
        """Whether the fault shows on plain random data."""
        return bool(self.shrinking and self.shrinking.fails_on_plain_data)

    def refute(self, clue: Clue, conditions: Sequence[Condition]) -> bool:
        """Whether the kernel behaves otherwise than this cause predicts."""
        if clue.strength in (Strength.NOTE, Strength.OBSERVED):
            return False
        if clue.code == Code.AFFINE and self._start and not _parameters(self._start.case):
            return clue.strength == Strength.FIT  # the kernel fails without parameters too
        lab, probe = self.new_lab(), self._start or Probe.like(self.call)
        with suppress(OutOfBudgetError):
            # Plain data in tiny groups may be hard by chance, but then they show the clue too.
            if clue.needs_hard_data and self._fails_on_plain_data:
                return not _shows(lab, clue, lab.charged(probe))
            if clue.strength == Strength.PLACE:
                return not _shows(lab, clue, lab.charged(alterations.reversed_data(self.call)))
            if clue.strength == Strength.FIT and clue.code == Code.AFFINE:
                return _fails_with_uniform_parameters(lab, self.call, self.witness)
            if clue.strength == Strength.ADMITTED:
                return is_on_one_path(conditions) or _exceeds_allowance(lab, clue, probe)
            if math.prod(self.call.case.shape) < HANDY_ELEMENTS.stop:
                probe = Probe.like(self.call)
            return not self.witness.verdicts_disagree and not _predicts(lab, clue, probe)
        return clue.strength == Strength.PLACE  # a place is never blamed untested

    def better_clue(self, clue: Clue) -> Clue | None:
        """A cause that a change to the inputs reveals, if it says more than this clue."""
        lab = self.new_lab()
        with suppress(OutOfBudgetError):
            if clue.code == Code.PADDING and (self.call.case.memory or self.call.case.row_padding):
                return _WRONG_STRIDES if lab.fails_with_zeros_in_gaps(self.call) else None
            # A fault that needs rare data may pass after any change, which would prove nothing.
            is_weak = clue.strength in (Strength.NOTE, Strength.FIT) or _is_a_limit(clue)
            if self._start and self._fails_on_plain_data and is_weak:
                return next(_mix_ups(lab, self._start, clue), None)
        return None

    def allowance(
        self, clue: Clue, failures: Sequence[CaseResult], calls: Sequence[Call]
    ) -> Entry | None:
        """The mildest value of --allow under which these failures, of these calls, would pass."""
        # Most allowances are ruled out by the first call, so that one is small and is kept.
        if self._start and failures[0].elements >= HANDY_ELEMENTS.stop:
            calls = [self._start, *calls]
        lab = replace(self.new_lab(), elements=math.inf)

        def judge_of(call: Call) -> Callable[[Entry], CaseResult]:
            outcome = lab.charged(call)
            assert outcome is not None
            return partial(lab.judged_with, call, outcome)

        with suppress(OutOfBudgetError):
            first = judge_of(calls[0])
            return allowances.narrowest(
                clue.allowance, failures, lambda: chain([first], map(judge_of, calls[1:]))
            )
        return None


def is_on_one_path(conditions: Sequence[Condition]) -> bool:
    """Whether a size or a feature decides, as it does for a bug and not for rounding.

    Errors of rounding do grow with the size in a narrow type, and any error may hide in the wide
    bound of a long sum.
    """
    kinds = {each.kind for each in conditions if not (each.kind == "below" and each.is_of_a_sum)}
    return bool(kinds - {"layout"}) and "dtype" not in kinds


def _is_a_limit(clue: Clue) -> bool:
    """Whether the errors start at a round position, as they do after an index that wraps."""
    return clue.strength == Strength.PLACE and bool(clue.figure)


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
    hard = () if clue.figure else on_hard_data(replace(probe, data=None))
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
    for other in on_hard_data(probe):
        outcome = lab.charged(other)
        if outcome and lab.judged_with(other, outcome, widest).status == "fail":
            return True
    return False


def _fails_with_uniform_parameters(lab: Lab, call: Call, failure: CaseResult) -> bool:
    index = failure.worst.index if failure.worst else {}
    outcome = lab.charged(alterations.with_uniform(call, _parameters(call.case), index))
    return outcome is not None and outcome.result.status == "fail"


def _mix_ups(lab: Lab, probe: Probe, clue: Clue) -> Iterator[Clue]:
    """A kernel that takes a value from a wrong place is right once all places hold the same."""
    outcome = lab.charged(probe)
    if not (outcome and outcome.result.worst and (outcome.result.max_ratio or 0) > _CLEAR_RATIO):
        return
    op, index = op_for(probe.case), outcome.result.worst.index

    def passes(call: Call) -> bool:
        altered = lab.charged(call)
        return altered is not None and altered.result.status == "pass"

    def found(code: Code, message: str, fix: str) -> Clue:
        # A backward op or a quantized output keeps the finding code of the earlier clue.
        is_backward = op.forward is not None
        is_specific = is_backward or probe.case.output_dtype.is_quantized
        return Clue(clue.code if is_specific else code, message, fix, Strength.SIGN)

    parameters = _parameters(probe.case)
    for names in [[name] for name in parameters] + ([parameters] if parameters[1:] else []):
        if passes(alterations.with_uniform(probe, names, index)):
            listed, verb = " and ".join(names), "are" if names[1:] else "is"
            message = f"a failing case passes once {listed} {verb} the same at every position"
            yield found(Code.AFFINE, message, f"Check at which position {listed} {verb} read.")
    has_groups = op.data_group(probe.case) and not (op.exact or op.moved_axes(probe.case))
    may_blame_groups = clue.strength != Strength.FIT and not probe.case.memory
    if has_groups and may_blame_groups and passes(alterations.with_equal_groups(probe, index)):
        message = "a failing case passes once all its groups hold the same data"
        fix = "Check which group's elements and sums each output is computed from."
        yield found(Code.WRONG_STATISTICS, message, fix)


def _parameters(case: Case) -> list[str]:
    """The names of the inputs that lack some of x's axes, such as gamma."""
    inputs = (tensor for tensor in op_for(case).inputs if tensor.name in case.inputs)
    return [tensor.name for tensor in inputs if tensor.over != "all" and not tensor.offered]
