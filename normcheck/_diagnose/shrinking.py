"""Change one thing at a time in a failing case: keep what still fails, and note what passes.

First the traits go, such as an attribute or a dtype. Sizes are cut last, because at a fault's very
edge any other change may pass by chance. A changed case counts as passing only if it passes on
every kind of hard data, since the data that failed before may not suit its new shape.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from normcheck._core.boxes import Shape
from normcheck._core.case import Case
from normcheck._core.errors import CaseError
from normcheck._diagnose import triggers
from normcheck._diagnose.lab import Lab, Probe
from normcheck._diagnose.triggers import Condition, Trait
from normcheck._judge.results import CaseResult
from normcheck._ops import op_for
from normcheck._runners.budget import OutOfBudgetError

_STEPS = (1, 8, 32, 128)  # a kernel may take only the multiples of one of these
_QUICK_SIZES = (1 << 12, 1 << 16, 1 << 20)  # elements to which a large case is cut for a first try
_LARGEST_LOOK = 1 << 17  # elements, for a look at a shape that is larger than the failing one
_HUNCHES = 3  # conditions that the run's passing cases suggest, and that are put to the test


@dataclass
class Shrinking:
    """The experiments on one failure, and what they have shown so far."""

    lab: Lab
    failure: CaseResult
    start: Probe | None = None  # fails at a roomy size, without the traits that it does not need
    smallest: Probe | None = None
    needed: list[Trait] = field(default_factory=list)  # without each of these, the case passed
    failed: list[Case] = field(default_factory=list)  # the experiments that failed
    fails_on_plain_data: bool | None = None  # of `start`; None if that is not known
    smallest_needs_hard_data: bool = False
    needs_own_data: bool = False  # the case passes on all the data that a probe can have
    passes_alone: bool = False  # in a new process, so an earlier call made it fail
    has_begun: bool = False
    has_ended: bool = False
    _passed_shapes: dict[Shape, Case] = field(default_factory=dict)  # `start` in other shapes

    def run(
        self, probe: Probe, failed_in_run: Sequence[Case], passed_in_run: Sequence[Case]
    ) -> None:
        """Shrink the probe, which is like the failed case, for as long as the budget lasts."""
        self.has_begun = True
        with suppress(OutOfBudgetError):
            if start := self.first_failing(probe):
                self.start = self.smallest = start  # in case the budget ends in the next step
                self.start = self.smallest = start = self._simplified(start)
                self._cut_sizes(start)
                self._follow_hunches(start, failed_in_run, passed_in_run)
            self.has_ended = True

    def conditions(self, failed: Sequence[Case], passed: Sequence[Case]) -> list[Condition]:
        """What the fault needs, given the run's cases that failed by it and those that passed."""
        if self.start is None:
            return triggers.conditions_in_run(failed, passed)
        failed = [self.start.case, *failed, *self.failed]
        found = list(filter(None, (trait.condition(failed) for trait in self.needed)))
        tested = list(self._passed_shapes.values())
        return found + triggers.size_conditions(failed, tested, triggers.meeting(found, passed))

    def trigger(self, conditions: Sequence[Condition], failed: Sequence[Case]) -> str:
        """What a report prints after "When:", given the run's cases that failed by the fault."""
        if self.needs_own_data:
            return f"on the data of {self.failure.case.id}, but not on others of that shape"
        clauses = triggers.in_words(conditions)
        if self.smallest_needs_hard_data:
            clauses.append("only on some data: the smallest case passes on plain random numbers")
        if self.has_begun and not self.has_ended:
            clauses.append("the search was cut short")
        if clauses or self.start is None:
            return "; ".join(clauses)
        failed = [self.start.case, *failed, *self.failed]
        if limits := triggers.trivial_limits(failed, list(self._passed_shapes.values())):
            sizes = " and ".join(f"{each.quantity} {each.text}" for each in limits)
            return f"not tied to any type or feature that was tried, but it needs {sizes}"
        return "not tied to any size, type or feature that was tried"

    def first_failing(self, probe: Probe) -> Probe | None:
        """A probe that fails as the case did. A large case is first tried at smaller sizes."""
        for elements in (size for size in _QUICK_SIZES if 2 * size < math.prod(probe.case.shape)):
            smaller = replace(probe, case=_cut_down(probe.case, elements))
            if self.fails(smaller):
                return smaller
        failing, self.needs_own_data = self._on_every_data(probe)
        return failing

    def fails(self, probe: Probe) -> bool:
        """Whether it fails in the same way. A crash without gamma says nothing of wrong values."""
        result, like = self.lab.result_of(probe), self.failure
        if result is None or result.status != like.status:
            return False
        return (result.worst is None) == (like.worst is None)

    def _on_every_data(self, probe: Probe) -> tuple[Probe | None, bool]:
        """The probe on data that make it fail, if any do; and whether it passed on all of them.

        A case that is unsupported, or that fails in another way, has done neither.
        """
        has_passed = False
        for tried in probe.on_hard_data():
            result = self.lab.result_of(tried)
            if result and self.fails(tried):
                self.failed.append(result.case)
                return replace(tried, case=result.case), False
            if result is None or result.status not in ("pass", "inconclusive"):
                return None, False
            has_passed |= result.status == "pass"
        return None, has_passed

    def _simplified(self, probe: Probe) -> Probe:
        """The probe without the traits that it fails without, and on plain data if that fails."""
        for trait in triggers.traits(probe.case):
            with suppress(CaseError):
                changed = replace(probe, case=trait.remove(probe.case))
                # A kernel for a spec of the user's own need not decline other types and layouts.
                # And under a filter, another type may fail for a cause that was not asked about.
                may_change = probe.shipped and trait.kind not in self.lab.subject.pinned
                known = len(self.failed)
                failing, has_passed = self._on_every_data(changed)
                if has_passed:
                    self.needed.append(trait)
                elif trait.kind != "feature" and not may_change:
                    del self.failed[known:]
                elif failing and len(changed.case.inputs) <= len(probe.case.inputs):
                    self.smallest = probe = failing
        plain = replace(probe, data=None)
        if self.fails(plain):
            self.fails_on_plain_data = True
            return plain
        if (result := self.lab.result_of(plain)) and result.status == "pass":
            self.fails_on_plain_data = False
        return probe

    def _cut_sizes(self, start: Probe) -> None:
        """Each axis is searched with the others at their roomy sizes, and then at their least."""
        smallest, sizes = start, start.case.sizes
        for letter in sorted(sizes, key=sizes.__getitem__, reverse=True):
            least = self._least(start, letter)
            self._look_above(start, letter)
            if smallest is not start:
                # An axis that is free of the others has the same least size beside any of them.
                guess = self._resized(smallest, letter, least.case.sizes[letter])
                least = guess or self._least(smallest, letter)
            self.smallest = smallest = least
        if self.fails(plain := replace(smallest, data=None)):
            self.smallest = plain
        elif self.fails_on_plain_data is False and (result := self.lab.result_of(plain)):
            self.smallest_needs_hard_data = result.status == "pass"

    def _least(self, probe: Probe, letter: str) -> Probe:
        """The probe with the least size of one axis at which it fails.

        Failures need not be monotonic, so sizes are tried from below before any bisection.
        """
        passing = 0  # the largest size below the probe's that is known not to fail

        def narrows(size: int) -> bool:
            """Try a size, and say whether that narrowed the range of those that are left."""
            nonlocal probe, passing
            case = _with_size(probe.case, letter, size)
            if not passing < case.sizes[letter] < probe.case.sizes[letter]:
                return False
            if failing := self._reshaped(probe, case.shape):
                probe = failing
            elif case.shape in self._passed_shapes:
                passing = case.sizes[letter]
            return bool(failing) or case.shape in self._passed_shapes

        powers = (1 << power for power in range(probe.case.sizes[letter].bit_length()))
        for size in sorted({power + extra for power in powers for extra in (0, 1)}):
            narrows(size)
        while any(
            narrows((passing + probe.case.sizes[letter]) // 2 // step * step) for step in _STEPS
        ):
            pass
        return probe

    def _look_above(self, probe: Probe, letter: str) -> None:
        """The next round sizes, and those just above them, tell a remainder from a limit."""
        size = probe.case.sizes[letter]
        rounded = {size + -size % 8, 1 << size.bit_length(), size + -size % 128}
        larger = {other + extra for other in (size, *rounded) for extra in (0, 1)}
        for other in sorted(larger - {size}):
            if other * math.prod(probe.case.shape) // size <= _LARGEST_LOOK:
                self._resized(probe, letter, other)

    def _follow_hunches(self, start: Probe, failed: Sequence[Case], passed: Sequence[Case]) -> None:
        """Try the shapes of the run's passing cases that the conditions so far do not explain."""
        for _ in range(_HUNCHES):
            left = triggers.meeting(self.conditions(failed, passed), passed)
            hunches = triggers.candidate_conditions([start.case, *failed, *self.failed], left)
            hunches = [hunch for hunch in hunches if not hunch.is_trivial]
            best = max(hunches, key=lambda each: triggers.breaking(each, left), default=None)
            shapes = {case.shape for case in left if best and not best.holds(case)}
            fitting = (shape for shape in shapes if len(shape) == len(start.case.shape))
            for shape in sorted(sorted(fitting), key=math.prod)[:2]:
                if math.prod(shape) <= _LARGEST_LOOK:
                    self._reshaped(start, shape)

    def _resized(self, probe: Probe, letter: str, size: int) -> Probe | None:
        return self._reshaped(probe, _with_size(probe.case, letter, size).shape)

    def _reshaped(self, probe: Probe, shape: Shape) -> Probe | None:
        """The probe in another shape, if that fails too. A pass is noted."""
        case = replace(probe.case, shape=op_for(probe.case).nearest_shape(probe.case.attrs, shape))
        probe = replace(probe, case=case)
        failing, has_passed = self._on_every_data(probe)
        if has_passed and self.fails_on_plain_data is False:
            # A fault that needs rare values may have been missed by chance, so it gets another.
            failing, has_passed = self._on_every_data(replace(probe, seed=probe.seed + 1))
        if has_passed:
            self._passed_shapes[case.shape] = case
        return failing


def _with_size(case: Case, letter: str, size: int) -> Case:
    """The case with that size, or with the next that the op's attributes admit."""
    shape = tuple((case.sizes | {letter: max(size, 1)}).values())
    return replace(case, shape=op_for(case).nearest_shape(case.attrs, shape))


def _cut_down(case: Case, elements: int) -> Case:
    """The case with about so many elements. Its longest axis is halved again and again."""
    while math.prod(case.shape) > elements:
        letter = max(case.sizes, key=case.sizes.__getitem__)
        smaller = _with_size(case, letter, case.sizes[letter] // 2)
        if smaller.shape == case.shape:
            break
        case = smaller
    return case
