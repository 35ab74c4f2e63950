"""The norms. Each is one coarse step, because spelt out it would have a far wider bound.

`_bounds/moments.py` and `normalized.py` have their mathematics, and `norm_mistakes` the rest.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from normcheck._bounds.moments import Moments, Operand
from normcheck._bounds.normalized import Divisor, Norm, root_of_sum
from normcheck._bounds.real_roundings import argument
from normcheck._bounds.reduction import Reduction
from normcheck._bounds.values import Value, normalized_value
from normcheck._core.dtypes import Array
from normcheck._formula.expression import Primitive
from normcheck._formula.primitives import norm_mistakes

# The ways to keep the divisor of an L2 norm from zero, given the sum of the squares.
L2_DIVISORS: dict[str, Divisor] = {
    "max_norm": lambda squares, epsilon: np.maximum(np.sqrt(squares), epsilon),
    "max_square": lambda squares, epsilon: np.sqrt(np.maximum(squares, epsilon)),
    "add": root_of_sum,
}


def operand_of_norm(value: Value) -> Operand:
    """What is normalized may have been stored in x's type, if that is a half one.

    The statistics, the numerator, both or neither may then use the stored values.
    """
    arithmetic = value.arithmetic
    v = argument(value, None if arithmetic.case.dtype.is_half else ())
    x, dtype = v.value, arithmetic.case.dtype
    if value.summands and dtype in arithmetic.storage_types and np.max(v.absolute) > dtype.highest:
        x = np.where(v.absolute > dtype.highest, np.inf, x)  # as a stored residual sum then is
    return Operand(x, v.error if v.terms else None, value.nonzero)


def _measuring(centred: bool) -> Callable[[Value, float, Reduction], Value]:
    def bound(value: Value, epsilon: float, group: Reduction) -> Value:
        return _normalized(Norm(group, epsilon, value.arithmetic, centred), value)

    return bound


def l2(value: Value, epsilon: float, mode: str, group: Reduction) -> Value:
    divisor = L2_DIVISORS[mode]
    norm = Norm(group, epsilon, value.arithmetic, centred=False, averages=False, divisor=divisor)
    return _normalized(norm, value)


def standardize_by(value: Value, mean: Value, variance: Value, epsilon: float) -> Value:
    """Normalize by given statistics for each channel, as a batch norm does at inference."""
    arithmetic, case = value.arithmetic, value.arithmetic.case
    given, kept = case.param_dtype, arithmetic.statistics_type
    converted = given.is_quantized or given.precision > kept.precision
    rounding = kept.roundoff + 2 * arithmetic.unit if converted else 0.0
    flushed = given.smallest_normal if arithmetic.flushes and not given.is_integer else 0.0
    errors: list[Array] = [rounding * each.absolute + flushed for each in (mean, variance)]
    deviation = value.value - mean.value
    moments = Moments(operand_of_norm(value), mean.value, variance.value, deviation, *errors[:2])
    channel = Reduction(case, case.layout.axes.replace("C", ""))
    norm = Norm(channel, epsilon, arithmetic, centred=True, measures=False)
    return normalized_value(norm.normalize(moments), value)


def _normalized(norm: Norm, value: Value) -> Value:
    return normalized_value(norm.normalize(norm.moments(operand_of_norm(value))), value)


_norm = partial(Primitive, numbers=["eps"], family="norm", mistakes=norm_mistakes.mistakes)
_GRADIENT = ["norm_gradient(g, out)"]
PRIMITIVES = (
    _norm("standardize", _measuring(centred=True), _GRADIENT, kind="group"),
    _norm("rms", _measuring(centred=False), _GRADIENT, kind="group"),
    _norm("l2", l2, _GRADIENT, kind="group", numbers=["eps", "mode"], is_internal=True),
    _norm("standardize_by", standardize_by, tensors=3, is_internal=True),
)
