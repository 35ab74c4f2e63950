"""Which known mistakes a case would show. The kernel is not called.

This is what `audit` reports, and what a passing run says that it has ruled out.
"""

import math
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Generic, TypeVar

import numpy as np

from normcheck._bounds.error_model import STANDARD, ErrorModel
from normcheck._core.case import CaseData
from normcheck._core.findings import Code
from normcheck._diagnose.excerpt import Excerpt, is_vast, window
from normcheck._diagnose.mistakes import known_mistakes
from normcheck._formula.evaluation import Mistake, Outputs
from normcheck._judge import reference
from normcheck._judge.comparison import JudgedPiece
from normcheck._judge.passes import block_around, boxes_of
from normcheck._judge.reference import Piece
from normcheck._judge.results import CaseResult, RuledOut, grouped, in_turn, interleaved
from normcheck._ops import op_for

if TYPE_CHECKING:  # a passing run needs no lab
    from normcheck._diagnose.lab import Call

AnyCall = TypeVar("AnyCall", bound="Call")

_TRIED_ELEMENTS = 1 << 19  # room for every kind of group that `data: hard` has, at any size
# Mistakes with these codes come after the sums, so a part of a group shows them as the whole does.
_AFTER_THE_SUMS = (Code.EPSILON, Code.AFFINE, Code.ACTIVATION, Code.QUANTIZATION)
_CLEARLY = 4  # times the allowed error: more than a wrong formula's own roundings could undo
# Trying a case costs about as much as checking ten. So a survey tries at most 16 forms of case, and
# then stops once 8 further cases in a row have shown none of the mistakes that are left open.
_FORMS, _FRUITLESS_TRIES = 16, 8
_HANDY_ELEMENTS = 1000  # such cases show the most for the least work


@dataclass(frozen=True)
class Trial:
    """The largest share of the allowed error that a kernel with one mistake uses in one case."""

    mistake: Mistake
    ratio: float
    derived_ratio: float  # under the derived bound, even if the spec has a tolerance


def trials(
    data: CaseData,
    skipped: Collection[str],
    model: ErrorModel = STANDARD,
    unjudged: Collection[str] = (),
    wanted: Callable[[Mistake], bool] = lambda mistake: True,
) -> list[Trial]:
    """Try the case's `wanted` mistakes, less the `skipped` and those in `unjudged` outputs alone.

    Of a large case, only the first box is tried.
    """
    case, op, model = data.case, op_for(data.case), model.for_case(data.case)
    block = block_around(case, {}, _TRIED_ELEMENTS)
    with np.errstate(all="ignore"):
        if is_vast(case, block):
            box = boxes_of(case, block, limit=_TRIED_ELEMENTS)[0]
            names = [name for name in op.output_slots(case) if name in op.like_x]
            excerpt, pieces = window(data, model, block, box, names)
        else:
            excerpt = Excerpt.of(data, block)
            pieces = reference.evaluate(case, data.inputs, block, model)
        mistakes = (m for m in known_mistakes(excerpt) if m.name not in skipped and wanted(m))
        return list(filter(None, (_try(m, data, excerpt, pieces, unjudged) for m in mistakes)))


def would_fail(data: CaseData, formula: str, model: ErrorModel, unjudged: Collection[str]) -> bool:
    """Whether the case has mistakes of that name, and each of them clearly fails it."""
    found = trials(data, (), model, unjudged, lambda mistake: mistake.name == formula)
    return bool(found) and all(trial.derived_ratio > _CLEARLY for trial in found)


def _try(
    mistake: Mistake,
    data: CaseData,
    excerpt: Excerpt,
    pieces: list[Piece],
    unjudged: Collection[str],
) -> Trial | None:
    # A part of a group would show a wrong sum, such as a lost tail, that the whole may hide.
    if not (excerpt.has_whole_groups or mistake.basic or mistake.code in _AFTER_THE_SUMS):
        return Trial(mistake, 0.0, 0.0)
    computed, checks = mistake.compute(), []
    if unjudged and _changes_only(unjudged, computed, excerpt):
        return None
    computed = excerpt.completed(computed)
    pieces = [piece for piece in pieces if piece.output not in unjudged]
    # Statistics over other axes have another shape than the output that would hold them.
    for piece in (p for p in pieces if computed[p.output].value.size == p.expected.size):
        slot = excerpt.slots[piece.output]
        returned = slot.dtype.round(excerpt.stored(slot.name, computed[slot.name]).value)
        actual = returned.astype(np.float64).reshape(piece.expected.shape)
        checks.append(JudgedPiece(data, slot, piece, actual))
    misshapen = math.inf if pieces else 0.0  # the ratio if no output has its shape
    return Trial(
        mistake,
        max((checked.in_force.largest_ratio for checked in checks), default=misshapen),
        max((checked.derived.largest_ratio for checked in checks), default=misshapen),
    )


def _changes_only(names: Collection[str], computed: Outputs, excerpt: Excerpt) -> bool:
    changed = [
        name
        for name in excerpt.slots
        if not np.array_equal(computed[name].value, excerpt.right[name].value, equal_nan=True)
    ]
    return bool(changed) and all(name in names for name in changed)


class Survey(Generic[AnyCall]):
    """Which known mistakes of one op the cases that a kernel passed would have shown.

    Which mistakes a case can have at all depends on its *form*: its inputs, attributes and layouts.
    So one case of each form is tried, and then more of the forms that have a mistake still open.
    """

    def __init__(self, model: ErrorModel, result_of: Callable[[AnyCall], CaseResult]) -> None:
        self._model, self._result_of = model, result_of
        self._mistakes: dict[str, Mistake] = {}
        self._forms_with: dict[str, set[Hashable]] = {}  # by the name of a mistake
        self._shown: set[str] = set()
        self._tried: dict[str, bool] = {}  # by id, whether only the basic mistakes were tried

    @property
    def open(self) -> list[Mistake]:
        return [mistake for name, mistake in self._mistakes.items() if name not in self._shown]

    def of(self, passed: Sequence[AnyCall]) -> RuledOut:
        by_form = grouped(sorted(passed, key=self._handiest_first), self._form)
        firsts = [calls[0] for calls in by_form.values()]
        for call in in_turn(firsts, self._features)[:_FORMS]:
            self.try_on(call)
        others = in_turn(interleaved(by_form.values()), lambda call: call.id.partition("[")[0])
        fruitless = 0
        for call in filter(self._may_help, others):
            fruitless = 0 if self.try_on(call) else fruitless + 1
            if fruitless == _FRUITLESS_TRIES:
                break
        self.settle_basics(others)
        cases = [self._result_of(call).case for call in passed]
        op = op_for(cases[0])
        lengths = [group.count for case in cases if (group := op.data_group(case))]
        return RuledOut(
            op.name,
            ruled_out=tuple(sorted(self._shown)),
            not_ruled_out=tuple(mistake.name for mistake in self.open),
            group_lengths=(min(lengths), max(lengths)) if lengths else None,
        )

    def settle_basics(self, calls: Iterable[AnyCall]) -> list[str]:
        """Try cases until no basic mistake is open, and return the names of those that stay so."""
        calls = (call for call in calls if call.id not in self._tried)
        while basics := [mistake.name for mistake in self.open if mistake.basic]:
            if (call := next(calls, None)) is None:
                break
            self.try_on(call, only_basics=True)
        return basics

    def try_on(self, call: AnyCall, only_basics: bool = False) -> bool:
        """Try the mistakes that are not yet ruled out, and say whether this case shows any."""
        self._tried[call.id] = only_basics
        result, form = self._result_of(call), self._form(call)  # it says which outputs were judged
        data = replace(call.load(), case=result.case)
        found = trials(
            data, self._shown, self._model, result.unjudged, lambda m: m.basic or not only_basics
        )
        for trial in found:
            self._mistakes[trial.mistake.name] = trial.mistake
            self._forms_with.setdefault(trial.mistake.name, set()).add(form)
        self._shown |= {trial.mistake.name for trial in found if trial.ratio > 1}
        return any(trial.ratio > 1 for trial in found)

    def _may_help(self, call: AnyCall) -> bool:
        forms = (self._forms_with[mistake.name] for mistake in self.open)
        form, has_more_to_try = self._form(call), self._tried.get(call.id, True)
        return has_more_to_try and any(form in each for each in forms)

    def _features(self, call: AnyCall) -> Hashable:
        case = self._result_of(call).case  # a golden file's call may yet have to parse its own
        return case.inputs, tuple(op_for(case).decisive_attributes(case)), bool(case.quantization)

    def _form(self, call: AnyCall) -> Hashable:
        case = self._result_of(call).case
        return self._features(call), case.layout, case.output_layout

    def _handiest_first(self, call: AnyCall) -> tuple[float, int]:
        case = self._result_of(call).case
        size = math.prod(case.shape) / _HANDY_ELEMENTS
        return max(size, 1 / size), -case.dtype.precision
