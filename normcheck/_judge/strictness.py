"""Which error models a kernel's outputs satisfy, beside the one that they were judged by.

To derive a bound for each model would take as many times as long as the verdict. But the models are
partly ordered: outputs that meet a strict one meet every wider one, and outputs that fail a wide
one fail every stricter one. So we keep all the verdicts that are known, and derive a bound only for
a model that none of them settles.

`why_inconclusive` tries stricter models too, for one whose bound is narrow enough to decide a case.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from normcheck._bounds.arithmetic import Arithmetic
from normcheck._bounds.error_model import LADDER, RELAXATIONS, ROUNDING_EARLY, TIGHT, ErrorModel
from normcheck._bounds.reduction import Reduction
from normcheck._core.case import Case, CaseData
from normcheck._core.dtypes import Array
from normcheck._core.keywords import as_typed
from normcheck._core.lazy import lazy
from normcheck._judge.bias import LEAST_MISROUNDING, rounding_bias
from normcheck._judge.comparison import Observations, check_pieces, measure
from normcheck._judge.results import Indecision
from normcheck._ops import op_for

_GROSS = 1 / 8  # of the largest answer; no rounding explains such an error
# Two models to try early, as a failure under either rules out many others at once: every
# allowance together, and every one but those that widen the bound the most.
_WIDEST = ErrorModel(frozenset(RELAXATIONS))
_MILD = ErrorModel(_WIDEST.allow - {"one-pass-variance", *ROUNDING_EARLY})


class Strictness:
    """Holds one case's outputs against other models. `found` is their measure under `model`."""

    def __init__(
        self, data: CaseData, outputs: Mapping[str, Array], model: ErrorModel, found: Observations
    ) -> None:
        self.case, self.model = data.case, model
        self._data, self._outputs, self._found = data, outputs, found
        self._op = op_for(data.case)
        self._verdicts = {model: found.derived_ratio <= 1}  # by the bound alone, without the bias
        self._biases: dict[ErrorModel, float | None] = {}

    def names_met(self) -> frozenset[str]:
        """Name the models that the outputs meet, among the ladder's and the run's own."""
        if self._verdicts[self.model] and not self._found.truncated:
            met, doubtful = _after_a_pass(self.model)
        elif self._verdicts[self.model] or self._within(_WIDEST):
            self._within(_MILD)  # if this fails, so does each of its parts
            met, doubtful = frozenset(), (*LADDER, self.model)
        else:
            return frozenset()
        if self._surely_tight():
            self._verdicts[TIGHT] = True
        return met.union(model.name for model in doubtful if self.meets(model))

    def meets(self, model: ErrorModel) -> bool:
        """Whether the outputs are within a model's bound, and are rounded as it demands."""
        if self._found.truncated and not model.truncates:
            return False
        return self._within(model) and self.bias(model) is None

    def bias(self, model: ErrorModel) -> float | None:
        """Return the mean error in ulps, if `model` tests it and it is beyond what is sound."""
        if not model.tight or model.truncates or self._found.misrounded < LEAST_MISROUNDING:
            return None
        if model not in self._biases:
            self._biases[model] = rounding_bias(self._data, self._outputs, model)
        return self._biases[model]

    @lazy
    def deepest(self) -> int:
        """The depth of the case's longest sum. To assume a greater one changes nothing."""
        return max((reduction.count - 1 for reduction in self._reductions), default=0)

    def _within(self, model: ErrorModel) -> bool:
        """Whether every element is within a model's bound. A known verdict may settle that."""
        if self._found.all_rounded and self._verdicts[self.model]:
            return True
        for implies in (_always_implies, self._implies):
            for known, met in self._verdicts.items():
                if implies(known, model) if met else implies(model, known):
                    return met
        self._verdicts[model] = self._derive(model)
        return self._verdicts[model]

    def _derive(self, model: ErrorModel) -> bool:
        """Derive a model's bound, and say whether every element is within it."""
        # Under half arithmetic, one-sided limits admit anything on just the rows that need them.
        adds_half_arithmetic = "half-arithmetic" in model.allow - self.model.allow
        one_sided = self._found.needs_limits and not adds_half_arithmetic
        for checked in check_pieces(self._data, self._outputs, model, one_sided):
            found = checked.derived
            if found.largest_ratio > 1:
                return False
            # On a long row this model's bound admits everything. A gross error does not meet it.
            if model.allow == {"half-arithmetic"} and model in LADDER:
                largest = np.fmax.reduce(np.abs(found.expected), None)
                if found.largest_error > _GROSS * largest:
                    return False
        return True

    def _implies(self, strict: ErrorModel, wide: ErrorModel) -> bool:
        """Whether, in this case, the first bound is nowhere wider than the second."""
        return _allows_no_more(strict, wide) and self._least_share(wide, strict) == 1

    def _surely_tight(self) -> bool:
        """Whether the errors are so small a share of this bound that they are within `--tight`."""
        if not (self._verdicts[self.model] and self._found.conclusive):
            return False
        if self._found.all_rounded or not _allows_no_more(self.model, TIGHT):
            return False
        return self._found.excess_ratio <= self._least_share(TIGHT, self.model)

    def _least_share(self, model: ErrorModel, other: ErrorModel) -> float:
        """Return a factor, up to 1, such that `model`'s bound is at least that times `other`'s.

        Only their assumptions are considered. No term of a bound falls faster than the square of
        the depth of its sum.
        """
        own = self._op.arithmetic(self.case, model)
        if not (own.has_narrow_types or self.deepest):
            return 1.0
        others = self._op.arithmetic(self.case, other)
        if own.has_narrow_types and _early_roundings(own) < _early_roundings(others):
            return 0.0
        shares = (own.depth(r) / others.depth(r) for r in self._reductions if r.count > 1)
        return min(1.0, min(shares, default=1.0)) ** 2

    @lazy
    def _reductions(self) -> Sequence[Reduction]:
        return self._op.reductions(self.case)


def _early_roundings(arithmetic: Arithmetic) -> int:
    """Rank a model by the roundings that it grants before the output's own."""
    return -1 if arithmetic.model.one_rounding else arithmetic.stores_within_a_norm


def _allows_no_more(strict: ErrorModel, wide: ErrorModel) -> bool:
    """Whether the second model has every allowance of the first, and at least as much of it."""
    roots = (strict.rsqrt_bits or math.inf) >= (wide.rsqrt_bits or math.inf)
    exps = (strict.exp_bits or math.inf) >= (wide.exp_bits or math.inf)
    amounts = strict.steps <= wide.steps and strict.floor <= wide.floor
    return strict.allow <= wide.allow and roots and exps and amounts


@cache
def _after_a_pass(model: ErrorModel) -> tuple[frozenset[str], tuple[ErrorModel, ...]]:
    """Name the models that a pass under `model` implies, and list those that it leaves open."""
    models = (*LADDER, model)
    doubtful = tuple(m for m in models if m.tight or not _always_implies(model, m))
    return frozenset(m.name for m in models if m not in doubtful), doubtful


@cache
def _always_implies(strict: ErrorModel, wide: ErrorModel) -> bool:
    """Whether, in every case, the first bound is nowhere wider than the second."""
    return (
        _allows_no_more(strict, wide)
        and strict.tight >= wide.tight
        and strict.one_rounding >= wide.one_rounding
        and (strict.depth or math.inf) <= (wide.depth or math.inf)
    )


_NOT_FINITE = (
    "no element has a finite answer with a bound, as happens with NaN or infinite inputs, "
    "or with ones so large that a step may overflow"
)
_DEPTHS = (65536, 4096, 256, 16)  # few enough to try them all, from the weakest assumption on


def why_inconclusive(
    data: CaseData, outputs: Mapping[str, Array], model: ErrorModel, found: Observations
) -> Indecision:
    """Say why a case is inconclusive, and what would decide it. `found` is under `model`."""
    names = tuple(found.undecided)
    if empty := tuple(name for name in names if name not in found.compared):
        return Indecision(empty, has_nothing_to_compare=True, remedy=_NOT_FINITE)
    if data.case.tolerance:
        return Indecision(names)
    for stricter in _stricter_models(data.case, model):
        narrowed = measure(data, outputs, stricter)
        would_fail = narrowed.derived_ratio > 1
        if narrowed.conclusive or would_fail:
            flags = as_typed("assume", *stricter.assumptions)
            outcome = "fail" if would_fail else "pass"
            remedy = f"{flags} would decide it, and the output would {outcome}"
            return Indecision(names, remedy=remedy, would_fail=would_fail)
    return Indecision(names, remedy="no assumption would decide it")


def _stricter_models(case: Case, model: ErrorModel) -> Iterator[ErrorModel]:
    """Yield the models whose assumptions narrow this case's bound, the weakest first."""
    op = op_for(case)
    arithmetic = op.arithmetic(case, model)
    deepest = max(map(arithmetic.depth, op.reductions(case)), default=0)
    by_depth = [replace(model, depth=depth) for depth in _DEPTHS if depth < deepest]
    yield from by_depth
    if arithmetic.storage_type and not model.allow & ROUNDING_EARLY:
        yield from (replace(each, one_rounding=True) for each in (model, *by_depth[-1:]))
