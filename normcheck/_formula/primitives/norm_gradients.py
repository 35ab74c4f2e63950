"""The gradient of a norm: rstd * (g - mean(g) - xhat * mean(g * xhat)).

It is one step, with a rule of its own. Taken through the norm's sums and products one by one, its
bound in a half type would be several times as wide.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from normcheck._bounds.estimate import Amount, Term, total
from normcheck._bounds.normalized import Normalized, root_of_sum
from normcheck._bounds.reduction import Reduction
from normcheck._bounds.values import STORED_WITHIN, UNDERFLOW, Value
from normcheck._core.dtypes import Array
from normcheck._core.findings import Code
from normcheck._formula.evaluation import Mistake, Site
from normcheck._formula.expression import Primitive

_STORED_RSTD = "rstd in the storage type"
# An L2 norm is usually spelt out, as torch's normalize is. Autograd then stores five more steps on
# the way to the last term of dx: two quotients, the sum, and a quotient and a product after it.
_SPELT_OUT = 5


class _Slope(NamedTuple):
    """What multiplies the sum of g * xhat. An L2 norm whose floor is in force has no such term."""

    weight: Amount
    doubt: Amount = 0.0  # 1 where a kernel may find the floor in force or not


def norm_gradient(g: Value, xhat: Value, group: Reduction) -> Value:
    normalized, arithmetic = xhat.normalized, g.arithmetic
    assert normalized is not None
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
    underflows = 4 * group.count * arithmetic.underflow(arithmetic.accumulator)
    products_error = products_error + underflows * largest
    if not normalized.norm.averages:
        products_error += _SPELT_OUT * arithmetic.storage_unit * group.sum(g.absolute, size)
    weight, doubt = _slope(normalized)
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
    return g.giving(dx, terms, magnitude=rstd * parts, **facts)


def _slope(normalized: Normalized) -> _Slope:
    norm, moments, arithmetic = normalized.norm, normalized.moments, normalized.norm.arithmetic
    if norm.divisor is root_of_sum:
        return _Slope(1 / norm.group.count if norm.averages else 1.0)
    floor = norm.divisor(np.zeros(()), norm.epsilon)
    root, error = np.sqrt(moments.variance), np.sqrt(moments.variance + moments.variance_error)
    reach = 2 * (error - root) + 2 * (arithmetic.root_error + arithmetic.storage_unit) * floor
    return _Slope(np.where(root > floor, 1.0, 0.0), np.where(np.abs(root - floor) <= reach, 1.0, 0))


def _mistakes(site: Site) -> Iterator[Mistake]:
    g, normalized, group = site.operand(0).value, site.operand(1).normalized, site.group
    assert normalized is not None
    dx, xhat, rstd, centred = (
        site.value.value,
        normalized.value,
        normalized.rstd,
        normalized.norm.centred,
    )
    mean = "mean" if normalized.norm.averages else "sum"
    shift = rstd * group.mean(g)
    slope = rstd * xhat * group.sum(g * xhat) * _slope(normalized).weight
    right = f"rstd * (g{' - mean(g)' * centred} - xhat * {mean}(g * xhat))"
    fix = f"Use dx = {right}, where g is the gradient that arrives at xhat, such as dy * gamma."

    def mistake(name: str, wrong: Array, basic: bool = False) -> Mistake:
        return Mistake(Code.GRADIENT, name, fix, site.giving(np.asarray, wrong), basic=basic)

    if centred:
        yield mistake("dx lacks the term mean(g)", dx + shift, basic=True)
    else:
        yield mistake("dx has a mean term", dx - shift)
    yield mistake(f"dx lacks the term xhat * {mean}(g * xhat)", dx + slope, basic=True)
    yield mistake("dx treats the statistics as constants", rstd * g)
    if normalized.norm.averages:
        fewer = max(group.count - 1, 1)
        yield mistake("the means in dx are divided by n - 1", dx + (dx - rstd * g) / fewer)
        yield mistake("the variance's term in dx is divided by n - 1", dx - slope / fewer)
    yield mistake("dx lacks the factor rstd", dx / rstd, basic=True)


_internal = partial(Primitive, is_internal=True)
PRIMITIVES = (
    _internal("norm_gradient", norm_gradient, tensors=2, kind="group", mistakes=_mistakes),
)
