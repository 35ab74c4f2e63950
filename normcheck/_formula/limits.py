"""The least and the most that any evaluation of a formula gives, where its bound says too little.

A bound is symmetric, so a wide one also admits an output of zeros, which no rounding gives. And
where a step may overflow there is no bound at all. Here each step gets a range instead. For most
primitives that is the hull of their own rule at the ends of their operands' ranges. Whether a step
may overflow is kept apart from its range, so that "about 100, or infinite" does not admit 500.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from normcheck._bounds.values import Estimate, Value, finite_size, normalized_value
from normcheck._core.dtypes import FLOAT64, Array
from normcheck._formula.evaluation import Evaluation, Outputs
from normcheck._formula.expression import Expression, derive

# What leaves float64's own range is known to be at least this. There is room left to round it.
_HUGE = 1e290


class _Range(NamedTuple):
    """NaN as `low` admits anything. An infinite end says only that the range has none."""

    low: Array
    high: Array
    may_rise: Array | bool = False  # to +inf, by an overflow
    may_fall: Array | bool = False

    @property
    def overflowed(self) -> tuple[Array, Array]:
        """The two ends, or an infinity in their place where there may be one."""
        return (
            np.where(self.may_fall, -np.inf, self.low),
            np.where(self.may_rise, np.inf, self.high),
        )


def extremes(evaluation: Evaluation) -> list[Outputs]:
    """Outputs that enclose those of every sound kernel. An infinite one is only that value."""
    ranges = derive(evaluation.formulas, partial(_range, evaluation))
    # A range without an end gets one beyond the kernel's numbers, so that it is no overflow.
    far = min(2 * evaluation.arithmetic.highest, FLOAT64.highest)
    found: list[Outputs] = [{}, {}, {}, {}]
    for name, formula in evaluation.formulas.items():
        own = ranges[formula] or _within_bound(evaluation.value(formula))
        own = own._replace(low=np.clip(own.low, -far, far), high=np.clip(own.high, -far, far))
        for outputs, end in zip(found, (own.low, own.high, *own.overflowed), strict=True):
            outputs[name] = evaluation.as_output(name, Estimate(end, judged=~np.isnan(own.low)))
    return found


def _within_bound(value: Value) -> _Range:
    if not value.terms and value.judged is True:
        return _Range(value.value, value.value)
    middle, error = np.where(value.judged, value.value, np.nan), value.error
    return _Range(middle - error, middle + error)


def _range(
    evaluation: Evaluation, part: Expression, of_operands: list[_Range | None]
) -> _Range | None:
    """The range of a step. An input or a number has none but its bound."""
    if not part.operands:
        return None
    value = evaluation.value(part)
    bounded = _within_bound(value)
    if value.normalized:
        corners = (normalized_value(corner, value) for corner in value.normalized.corners())
        hull = _hull((each.but(judged=value.judged), False) for each in corners)
    elif part.primitive.extreme_at_ends:
        points = map(partial(_points, part), map(evaluation.value, part.tensors), of_operands)
        hull = _hull(
            (evaluation.apply(part, *(point for point, _ in chosen)), any(o for _, o in chosen))
            for chosen in product(*points)
        )
    else:
        return bounded
    highest, doubtful = evaluation.arithmetic.highest, ~np.asarray(value.judged)
    # A step that is not judged has no bound. Otherwise both ranges hold, and so does their overlap.
    low, high = np.fmax(hull.low, bounded.low), np.fmin(hull.high, bounded.high)
    may_rise = doubtful & (hull.may_rise | (high > highest))
    may_fall = doubtful & (hull.may_fall | (low < -highest))
    low = np.maximum(low, 0) if value.non_negative else low
    # Infinities of both signs may meet, and give NaN.
    return _Range(np.where(may_rise & may_fall, np.nan, low), high, may_rise, may_fall)


def _points(user: Expression, value: Value, ends: _Range | None) -> Iterator[tuple[Value, bool]]:
    """The values at which to try an operand, each with whether it stands for an overflow."""
    ends = ends or _within_bound(value)
    if ends.low is ends.high:
        yield value, False
        return
    # What cancels in the operand is still there for a regrouped step to round.
    cancelled = np.nan_to_num(value.size - value.absolute, posinf=0)

    def at(point: Array) -> Value:
        facts = finite_size(point)
        facts["size"] = facts["absolute"] + cancelled
        return value.giving(point, addends=value.addends, is_rounded=value.is_rounded, **facts)

    yield from ((at(end), False) for end in (ends.low, ends.high))
    is_grouped = user.primitive.takes_group  # every box must then take the same sums
    if not is_grouped and np.any((ends.low < 0) & (ends.high > 0)):
        yield at(np.clip(0.0, ends.low, ends.high)), False
    if is_grouped or np.any(ends.may_rise | ends.may_fall):
        yield from ((at(end), True) for end in ends.overflowed)


def _hull(results: Iterable[tuple[Value, bool]]) -> _Range:
    """The range of a step's results. Each comes with whether an operand had overflowed."""
    hull = _Range(np.asarray(np.inf), np.asarray(-np.inf))
    for result, overflowed in results:
        # A regrouped sum may overflow on the way to a result that does not.
        is_known = result.judged & ~(result.size - result.absolute > result.arithmetic.highest)
        value = np.where(is_known, result.value, np.nan)
        rises, falls = value == np.inf, value == -np.inf
        error = np.where(rises | falls, 0.0, result.error)
        low, high = np.minimum(value - error, _HUGE), np.maximum(value + error, -_HUGE)
        if overflowed:
            hull = hull._replace(may_rise=hull.may_rise | rises, may_fall=hull.may_fall | falls)
            low, high = np.where(falls, np.inf, low), np.where(rises, -np.inf, high)
        hull = hull._replace(low=np.minimum(hull.low, low), high=np.maximum(hull.high, high))
    return hull
