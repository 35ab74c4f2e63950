"""The norms, their gradient, and the statistics that a kernel saves or averages over time.

Each is one coarse step, because spelt out it would have a far wider bound. `_bounds/norms.py` has
the mathematics of the forward pass, and `norm_mistakes` what people get wrong.
"""

from functools import partial

import numpy as np

from normcheck._bounds.norms import L2_DIVISORS, Moments, Norm
from normcheck._bounds.real_roundings import argument
from normcheck._bounds.reduction import Reduction
from normcheck._bounds.values import (
    STORED_WITHIN,
    UNDERFLOW,
    Term,
    Value,
    normalized_value,
    scaled,
    total,
)
from normcheck._core.dtypes import Array
from normcheck._formula.expression import declare
from normcheck._formula.primitives import norm_mistakes

_STORED_RSTD = "rstd in the storage type"
# An L2 norm is usually spelt out, as torch's normalize is. Autograd then stores five more steps on
# the way to the last term of dx: two quotients, the sum, and a quotient and a product after it.
_SPELT_OUT = 5
_PARTS_OF_DX = 3  # x occurs three times in x * rsqrt(mean(x * x))
_GRADIENT = "norm_gradient(g, out)"

_norm = partial(
    declare, kind="group", numbers=["eps"], family="norm", mistakes=norm_mistakes.in_norm
)
_internal = partial(declare, is_internal=True)


@_norm("standardize", _GRADIENT)
def standardize(value: Value, epsilon: float, group: Reduction) -> Value:
    return _normalized(Norm(group, epsilon, value.arithmetic, centred=True), value)


@_norm("rms", _GRADIENT)
def rms(value: Value, epsilon: float, group: Reduction) -> Value:
    return _normalized(Norm(group, epsilon, value.arithmetic, centred=False), value)


@_norm("l2", _GRADIENT, numbers=["eps", "mode"], is_internal=True)
def l2(value: Value, epsilon: float, mode: str, group: Reduction) -> Value:
    """A formula has no words, so `mode` has to come from an attribute of the op."""
    divisor = L2_DIVISORS[mode]
    norm = Norm(group, epsilon, value.arithmetic, centred=False, averages=False, divisor=divisor)
    return _normalized(norm, value)


@_norm("standardize_by", tensors=3, kind="element", is_internal=True)
def standardize_by(value: Value, mean: Value, variance: Value, epsilon: float) -> Value:
    """Normalize by given statistics for each channel, as a batch norm does at inference."""
    arithmetic, case = value.arithmetic, value.arithmetic.case
    given, kept = case.param_dtype, arithmetic.statistics_type
    converted = given.is_quantized or given.precision > kept.precision
    rounding = kept.roundoff + 2 * arithmetic.unit if converted else 0.0
    flushed = given.smallest_normal if arithmetic.flushes and not given.is_integer else 0.0
    errors = [rounding * each.absolute + flushed for each in (mean, variance, variance)]
    x, noise = operand_of_norm(value)
    moments = Moments(x, noise, mean.value, variance.value, value.value - mean.value, *errors)
    channel = Reduction(case, case.layout.axes.replace("C", ""))
    norm = Norm(channel, epsilon, arithmetic, centred=True, measures=False)
    return normalized_value(norm.normalize(moments), value)


def _normalized(norm: Norm, value: Value) -> Value:
    moments = norm.moments(*operand_of_norm(value), value.nonzero)
    return normalized_value(norm.normalize(moments), value)


def operand_of_norm(value: Value) -> tuple[Array, Array | None]:
    """The values that a norm works on, and how far each may be off; None if they are exact.

    They may have been stored in x's type, if that is a half one. The statistics, the numerator,
    both or neither may then use the stored values.
    """
    arithmetic, dtype = value.arithmetic, value.arithmetic.case.dtype
    v = argument(value, may_be_stored=dtype.is_half)
    x = v.value
    if value.summands and dtype in arithmetic.storage_types and np.max(v.absolute) > dtype.highest:
        x = np.where(v.absolute > dtype.highest, np.inf, x)  # as a stored residual sum then is
    return x, v.error if v.terms else None


@_internal("norm_gradient", tensors=2, kind="group", mistakes=norm_mistakes.in_gradient)
def norm_gradient(g: Value, xhat: Value, group: Reduction) -> Value:
    """rstd * (g - mean(g) - xhat * mean(g * xhat)), where g is the gradient that arrives."""
    normalized, arithmetic = xhat.as_norm, g.arithmetic
    size, xhat_error = xhat.absolute, xhat.error_without(STORED_WITHIN, UNDERFLOW)
    # Even a g that is an input is granted one store, which a kernel may spend on g * xhat.
    g_error = total([*g.terms, *g.roundings(1, 1, g.size), xhat.underflow], g.value)
    depth = arithmetic.depth_of_sum(group, g.nonzero)
    summing = arithmetic.growth(depth + 4 + arithmetic.division_excess)
    rstd, largest = normalized.rstd, normalized.largest_rstd

    shift = shift_error = expansion = np.zeros(1)
    if normalized.norm.centred:
        shift, mean_size = group.mean(g.value), group.mean(g.absolute)
        shift_error = summing * mean_size + group.mean(g_error)
        # Kernels expand sum(g * xhat) to (sum(g * x) - mean * sum(g)) * rstd, which cancels.
        expansion = 2 * np.abs(normalized.moments.mean) * largest * mean_size * group.count
    products = group.sum(g.value, xhat.value)
    products_error = summing * (group.sum(g.absolute, size) + expansion)
    products_error += group.sum(g.absolute, xhat_error) + group.sum(g_error, size)
    # In the expanded form, each g * x and a few later steps may underflow before rstd comes in.
    underflows = 4 * group.count * arithmetic.accumulator_underflow
    products_error = products_error + underflows * largest
    if not normalized.norm.averages:
        products_error += _SPELT_OUT * arithmetic.storage_unit * group.sum(g.absolute, size)
    weight, doubt = normalized.weight_of_products()
    slope = products * weight
    slope_error = products_error * np.maximum(weight, doubt) + doubt * np.abs(products)

    dx = g.value - xhat.value * slope
    dx -= shift
    dx *= rstd
    parts = size * np.abs(slope)
    parts += g.absolute
    parts += np.abs(shift)
    dx_size, stored = np.abs(dx), arithmetic.storage_unit
    roundings = arithmetic.growth(6 + arithmetic.division_excess)
    terms = (
        Term("dy * gamma", largest, g_error),
        Term("mean of dy * gamma", largest * shift_error),
        Term("mean of dy * gamma * xhat", largest * slope_error, size),
        Term("xhat", largest * (np.abs(slope) + slope_error), xhat_error),
        Term("subtractions and products", largest * roundings, parts),
        Term("reciprocal root", normalized.rstd_error, dx_size),
        Term(_STORED_RSTD, stored, dx_size, unbiased=True),
        # The last part of dx holds xhat twice, and so rstd twice more.
        Term(_STORED_RSTD, 2 * stored * largest * np.abs(slope), size, unbiased=True),
        xhat.underflow,
    )
    facts = {"absolute": dx_size, "per_element": g.per_element or xhat.per_element}
    # Gradients that arrive from several steps may go through the norm one by one.
    arrivals = max((factor.addends for factor in g.factors or [g] if factor.is_data), default=1)
    if arrivals > 1:
        facts |= {"addends": arrivals, "size": rstd * (parts + g.size)}
    # Autograd adds the parts of dx to a residual's gradient one by one, and so rounds that with
    # each. Beside a half type, the stores that are granted anyway cover those roundings. That holds
    # after a cast to float32 too, where further addends would count as stores at the cast back.
    if not (arithmetic.storage_type or arithmetic.case.dtype.is_half):
        facts["addends"] = max(arrivals, _PARTS_OF_DX)
    return g.giving(dx, terms, magnitude=rstd * parts, **facts)


@_internal("mean_of", kind="statistic", mistakes=norm_mistakes.in_saved_mean)
def mean_of(xhat: Value) -> Value:
    moments = xhat.as_norm.moments
    return _statistic(xhat, np.asarray(moments.mean), 1, Term("mean", moments.mean_error))


@_internal("variance_of", kind="statistic", numbers=["convention"])
def variance_of(xhat: Value, convention: str) -> Value:
    moments, count = xhat.as_norm.moments, xhat.as_norm.norm.group.count
    error = moments.variance_error + xhat.arithmetic.statistics_unit * moments.variance
    factor = count / (count - 1) if convention == "unbiased" else 1.0
    return _statistic(xhat, moments.variance * factor, 2, Term("variance", factor, error))


@_internal("rstd_of", kind="statistic", mistakes=norm_mistakes.in_saved_rstd)
def rstd_of(xhat: Value) -> Value:
    normalized = xhat.as_norm
    terms = (Term(name, error, normalized.rstd) for name, error in normalized.rstd_errors.items())
    rstd = _statistic(xhat, normalized.rstd, -1, *terms)
    return rstd.but(judged=rstd.judged & np.isfinite(normalized.rstd))


@_internal("moving_average", tensors=2, numbers=["momentum", "weighs"])
def moving_average(old: Value, new: Value, momentum: float, weighs: str) -> Value:
    """`momentum` is the weight of the "old" value or of the "new" one, as `weighs` says."""
    arithmetic, weight = new.arithmetic, momentum if weighs == "new" else 1 - momentum
    kept, added = (1 - weight) * old.value, weight * new.value
    parts, dtype = np.abs(kept) + np.abs(added), arithmetic.case.param_dtype
    in_half = dtype.is_half and not arithmetic.model.one_rounding
    roundings = arithmetic.growth(5 + arithmetic.division_excess)
    terms = (
        *scaled(new.terms, weight),
        # 1 - momentum inherits momentum's absolute error, so the weights do not scale this.
        Term("update", roundings, old.absolute + new.absolute),
        Term("update in the storage type", in_half * arithmetic.store_unit(dtype), parts, True),
    )
    return new.giving(kept + added, terms, magnitude=np.maximum(parts, weight * new.magnitude))


def _statistic(xhat: Value, value: Array, power: int, *terms: Term) -> Value:
    """A saved statistic. Its error is called wide against this `power` of the group's spread."""
    judged, magnitude = np.isfinite(xhat.as_norm.moments.variance), xhat.as_norm.rstd**-power
    return xhat.giving(value, terms, magnitude=magnitude, judged=judged, per_element=False)
