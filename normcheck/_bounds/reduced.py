"""Functions over a group of elements."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from normcheck._bounds.arithmetic import Arithmetic
from normcheck._bounds.functions import exp_roundings
from normcheck._bounds.moments import Moments, centred_moments, square_moments
from normcheck._bounds.normalized import normalize
from normcheck._bounds.reduction import Reduction
from normcheck._bounds.values import STORED, STORED_UNDERFLOW, Errors, Value, added, scaled
from normcheck._core.dtypes import Array

# An online softmax may rescale its sum with each addition: an exp near zero, a product and a sum.
_ONLINE_STEP = 6
_LARGEST_EXPONENT = 700


def sum_over(value: Value, group: Reduction) -> Value:
    return _summed(value, group, 1, 1)


def mean_over(value: Value, group: Reduction) -> Value:
    """The further roundings cover the division by n, and a running mean."""
    return _summed(value, group, group.count, 5 + value.arithmetic.division_excess)


def max_over(value: Value, group: Reduction) -> Value:
    v = value.stored
    largest = group.max(v.exact)
    # Only an element that can come within its error of the largest can be taken for it.
    errors = {"maximum": group.max(np.maximum(v.exact + v.error - largest, 0))}
    result = replace(v, exact=largest, errors=errors, size=np.abs(largest), per_element=False)
    return result.unbounded(np.isnan(largest))  # fmaxf drops a NaN where a comparison keeps it


def standardize(value: Value, epsilon: float, group: Reduction) -> Value:
    return _normalized(value, epsilon, group, centred_moments)


def rms(value: Value, epsilon: float, group: Reduction) -> Value:
    return _normalized(value, epsilon, group, square_moments)


def logsumexp(value: Value, group: Reduction) -> Value:
    return _Exponentials(value, group).logarithm


def log_softmax(value: Value, group: Reduction) -> Value:
    found = _Exponentials(value, group)
    exact, size = found.share, np.abs(found.share)
    # The distance from the maximum may be stored before the logarithm is subtracted.
    stored = {STORED: value.arithmetic.storage_unit * np.where(found.masked, 0, size)}
    result = Value(exact, added(found.share_errors, stored), size, value.arithmetic, False, True)
    return result.unbounded(found.undefined)


def softmax(value: Value, group: Reduction) -> Value:
    found, arithmetic = _Exponentials(value, group), value.arithmetic
    roundings = exp_roundings(value, np.where(found.masked, 0, -found.share))
    own = {"exp": arithmetic.unit * (roundings + 4 + arithmetic.division_excess)}
    # The exponentials may be stored before they are summed, and the sum before it divides them.
    stored = {STORED: 3 * arithmetic.storage_unit}
    relative = added({**found.share_errors, STORED: 0.0}, {**own, **stored})
    reach, exact = sum(relative.values(), 0.0), np.exp(found.share)
    highest = np.exp(np.minimum(found.share + reach, _LARGEST_EXPONENT))
    errors = added(scaled(relative, highest), {"underflow": 2 * arithmetic.storage_underflow})
    result = Value(exact, errors, exact, arithmetic, per_element=True, non_negative=True)
    return result.unbounded(found.undefined)


class _Exponentials:
    """The sum of the exponentials in each group, with or without a running maximum."""

    def __init__(self, value: Value, group: Reduction) -> None:
        v, arithmetic = value.stored, value.arithmetic
        unit, self.masked = arithmetic.unit, v.exact == -np.inf
        largest = group.max(v.exact)
        below = v.exact - largest
        log_sum = np.log(group.sum(np.exp(below)))
        exact = largest + log_sum
        self.share = below - log_sum  # the logarithm of each element's share
        self.undefined = np.isinf(largest)

        # Charged to the size of x, which admits exp(x - lse) and exp2(x * c - m * c).
        sizes = np.where(self.masked, 0, v.size) + np.abs(largest) + log_sum
        subtraction = {"subtraction of the maximum": 2 * unit * sizes}
        arguments = added({"error of the argument": np.where(self.masked, 0, v.error)}, subtraction)
        each = sum(arguments.values(), unit * exp_roundings(v, np.where(self.masked, 0, -below)))
        highest = np.exp(np.minimum(self.share + each, _LARGEST_EXPONENT))
        steps = _ONLINE_STEP * (2 if arithmetic.relaxed else 1) * (arithmetic.depth(group) + 2)
        errors: Errors = {
            "exponentials": np.log1p(group.sum(np.asarray(each), highest)),
            "sum": arithmetic.growth(steps) + arithmetic.statistics_unit * (1 + np.abs(exact)),
            "log": 8 * unit * (1 + log_sum),
            # torch rounds the sum and its logarithm to the half type.
            STORED: arithmetic.storage_unit * (1 + log_sum),
        }
        self.share_errors = added(errors, arguments)
        size = np.abs(largest) + log_sum
        result = Value(exact, errors, size, arithmetic).unbounded(self.undefined)
        self.logarithm = result.rounded("sums and products", 2)


def _summed(value: Value, group: Reduction, divisor: int, roundings: int) -> Value:
    v, arithmetic = value.stored, value.arithmetic
    exact, size = group.sum(v.exact) / divisor, group.sum(v.size) / divisor
    # What is summed has to be kept in a type that holds it: squares in float16 are a fault.
    each = sum((error for origin, error in v.errors.items() if origin != STORED_UNDERFLOW), 0.0)
    errors = {"addends": group.sum(each + np.zeros_like(v.exact)) / divisor}
    growth = arithmetic.growth(arithmetic.depth(group) + roundings) + arithmetic.statistics_unit
    reach = size + errors["addends"]
    # Each addend may be divided, and underflow, by itself.
    tiny = group.count * arithmetic.underflow(arithmetic.accumulator)
    own = growth * reach + tiny + arithmetic.underflow(arithmetic.statistics_type)
    result = Value(
        exact, added(errors, {"sum": own}), size, arithmetic, False, False, v.non_negative
    )
    return result.unbounded((reach + own) * divisor > arithmetic.accumulator.highest)


def _normalized(
    value: Value,
    epsilon: float,
    group: Reduction,
    measure: Callable[[Array, Reduction, Arithmetic, Array | None], Moments],
) -> Value:
    v, arithmetic = value.stored, value.arithmetic
    noise = np.broadcast_to(v.error, v.exact.shape) if v.errors else None
    normalized = normalize(measure(v.exact, group, arithmetic, noise), epsilon, arithmetic)
    exact, size = normalized.value, np.abs(normalized.value)
    errors: Errors = {"underflow": arithmetic.underflow(arithmetic.accumulator)}
    for term in normalized.terms(arithmetic, 1.0, size):
        errors = added(errors, {term.name: term.factor * term.basis})
    if arithmetic.storage_type:  # rstd may be cast before it is applied
        errors = added(errors, {STORED: arithmetic.storage_unit * size})
    return Value(exact, errors, size, arithmetic, per_element=True).unbounded(~normalized.judged)
