"""The roundings to a half type that really occur, in place of their worst case.

A store to a half type is charged its worst case, because a kernel may regroup sums and products,
and we do not know which numbers it then rounds. Where we can list all the numbers that it may
round, we round them ourselves. The smaller of the two bounds holds. There are three such places:

- an argument of a function that is one operation on inputs, such as a residual sum;
- a norm with one gain and one shift, which has only three orders;
- a sum over products with a norm, where the known roundings cancel as they really do.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from normcheck._bounds.arithmetic import Arithmetic, Rounding
from normcheck._bounds.norms import Normalized
from normcheck._bounds.reduction import Amount, Reduction
from normcheck._bounds.values import STORED, STORED_WITHIN, Term, Value
from normcheck._core.boxes import Shape
from normcheck._core.dtypes import Array

HALF_TERMS = (STORED, STORED_WITHIN)
_IN_ARGUMENTS = "arguments in the storage type"

# To follow a group is to carry out its roundings, rather than to charge their worst case.
# A group is followed if its statistics lose less than this share of one rounding's worst case.
# In the other groups there is little to gain, and following them would take several times as long.
_PROMISING = 1 / 8


def argument(value: Value, may_be_stored: bool = True) -> Value:
    """`value` as a function gets it: rounded, and perhaps stored in a half type."""
    if value.is_rounded:
        return value
    ways = value.arithmetic.stores if may_be_stored else []
    is_exact = not value.terms
    value = finished(value).plus(*value.roundings(1, 0, value.absolute))
    # They get another name, because no later product can be regrouped with these stores.
    terms = [t._replace(name=_IN_ARGUMENTS) if t.name in HALF_TERMS else t for t in value.terms]
    size = value.absolute
    if ways and is_exact:
        # The rounding in the accumulator that comes first cannot cross a value of the half type.
        moved = reduce(np.maximum, (np.abs(rounding(size) - size) for rounding in ways))
        terms.append(Term(_IN_ARGUMENTS, 1.0, moved, unbiased=True))
    elif ways:
        terms.append(Term(_IN_ARGUMENTS, value.arithmetic.storage_unit, size, unbiased=True))
    return value.but(terms=tuple(terms))


def in_float32(value: Value) -> Value:
    """`value` after the store that it may have had, for a step that works in float32."""
    wide = value.arithmetic.wide
    if value.arithmetic.storage_type is None or value.is_whole:
        return value.but(arithmetic=wide)
    # No later step can be regrouped with those before the store, so their parts are forgotten.
    return argument(value).as_a_whole(arithmetic=wide, is_rounded=True)


def finished(value: Value) -> Value:
    """`value` where no further sum or product can be regrouped with it.

    If it is `norm * gain + shift`, or a part of that, its stores to a half type are followed.
    """
    if not any(term.name in HALF_TERMS for term in value.terms):
        return value
    # Rounded operands, such as inputs, sort last, so the computed one comes first.
    product, *shift = sorted(value.summands, key=lambda each: each.is_rounded) or [value]
    xhat, *gain = sorted(product.factors, key=lambda each: each.is_rounded) or [product]
    others = [*gain, *shift]
    # A tensor that is both the gain and the shift could be factored out, which is a fourth order.
    is_simple = len(gain) <= 1 and len(set(map(id, others))) == len(others)
    if xhat.normalized and is_simple and all(each.is_rounded for each in others):
        return _followed(value, xhat.normalized, gain, has_shift=bool(shift))
    return value


class _Inexact(NamedTuple):
    """The size of a number that a kernel computes, and how far the kernel's may be from it."""

    size: Array
    error: Array

    def times(self, other: "_Inexact") -> "_Inexact":
        error = self.size * other.error + self.error * (other.size + other.error)
        return _Inexact(self.size * other.size, error)

    def stored(self, arithmetic: Arithmetic) -> "_Inexact":
        """After its rounding in the accumulator, and a store that may follow."""
        error = self.error + arithmetic.unit * self.size
        return _Inexact(self.size, arithmetic.error_after_store(self.size, error))


def _followed(value: Value, normalized: Normalized, gain: list[Value], has_shift: bool) -> Value:
    """Compute the error of (x - mean) * rstd * gain with every store, and with none.

    The difference is what the stores really cost. A term that is negative takes the rest of their
    worst case back.
    """
    norm, moments, arithmetic = normalized.norm, normalized.moments, value.arithmetic
    rstd_error = _stored_rstd_error(normalized, moments.variance_error)
    is_promising = rstd_error - normalized.rstd_error < _PROMISING * arithmetic.storage_unit
    if not is_promising.any():
        return value
    pick, scattered = _selection(is_promising, value.value.shape)
    noise = 0.0 if moments.noise is None else pick(moments.noise)
    deviation = _Inexact(np.abs(pick(moments.deviation)), pick(moments.mean_error) + noise)
    rstd, gains = pick(normalized.rstd), [_Inexact(pick(g.absolute), pick(g.error)) for g in gain]
    plain_rstd = _Inexact(rstd, rstd * pick(normalized.rstd_error))
    plain = reduce(_Inexact.times, [deviation, plain_rstd, *gains])

    stored = deviation.stored(arithmetic)
    if norm.measures:  # stored squares move the variance
        squares = stored.times(stored).stored(arithmetic).error - deviation.times(deviation).error
        added = norm.group.sum(scattered(squares)) / (norm.group.count if norm.averages else 1)
        rstd_error = _stored_rstd_error(normalized, moments.variance_error + added)
    product = _in_any_order(arithmetic, stored, _Inexact(rstd, rstd * pick(rstd_error)), *gains)
    cost = (product.stored(arithmetic) if has_shift else product).error - plain.error

    terms = [t._replace(name=STORED) if t.name in HALF_TERMS else t for t in value.terms]
    worst = sum(pick(term.factor) * pick(term.basis) for term in terms if term.name == STORED)
    refund = np.fmin(np.maximum(cost, 0) - worst, 0)
    return value.but(terms=(*terms, Term(STORED, 1.0, scattered(refund), unbiased=True)))


def _selection(is_chosen: Array, shape: Shape) -> tuple[Callable[..., Array], ...]:
    """Return a function that picks the chosen elements of a box, and one that puts them back.

    Along an axis that `is_chosen` is broadcast over, the picked elements keep their places. So what
    has one value for each group stays that small. The elements that are not put back are zero.
    """
    places, first = np.nonzero(is_chosen), np.zeros(1, int)

    def index(own: Shape) -> tuple[Any, ...]:
        axes = zip(is_chosen.shape, own, places, strict=True)
        return tuple([slice(None) if mask == 1 else at if n > 1 else first for mask, n, at in axes])

    def pick(amount: Amount) -> Array:
        array = np.asarray(amount)
        return array[index(array.shape)] if array.ndim else array

    def scattered(picked: Array) -> Array:
        whole = np.zeros(shape)
        whole[index(shape)] = picked
        return whole

    return pick, scattered


def _stored_rstd_error(normalized: Normalized, variance_error: Amount) -> Array:
    """The relative error of rstd, if every step from the sum of the squares on may be stored."""
    norm, variance = normalized.norm, normalized.moments.variance
    slack = norm.arithmetic.root_error

    def stored(low: Array, high: Array) -> tuple[Array, Array]:
        return norm.arithmetic.after_store(low * (1 - slack), high * (1 + slack))

    low, high = np.maximum(variance - variance_error, 0), variance + variance_error
    count = norm.group.count
    if norm.measures and norm.averages and count & (count - 1):  # a power of two changes no bit
        low, high = stored(low * count, high * count)  # the sum
        low, high = low / count, high / count
    low, high = stored(low, high)  # the variance
    low, high = stored(norm.divisor(low, norm.epsilon) ** 2, norm.divisor(high, norm.epsilon) ** 2)
    low, high = stored(np.sqrt(low), np.sqrt(high))
    low, high = stored(1 / high, 1 / low)
    return np.maximum(high / normalized.rstd - 1, 1 - low / normalized.rstd)


def _in_any_order(arithmetic: Arithmetic, *factors: _Inexact) -> _Inexact:
    """The product of two factors, or of three of which any two may be multiplied and stored."""
    if len(factors) == 2:
        return _Inexact.times(*factors)
    orders = (factors[turn:] + factors[:turn] for turn in range(3))
    products = [a.times(b).stored(arithmetic).times(c) for a, b, c in orders]
    return _Inexact(products[0].size, reduce(np.maximum, (each.error for each in products)))


def stored_addends_error(product: Value, batch: Reduction) -> Amount:
    """What a sum of `product` loses if its factors and their products are stored.

    Each computed factor has few versions: with its inner factor stored or not, and itself stored
    or not. For each version we take the sum at both ends of its range, so that the roundings
    cancel as they do in a kernel. With two factors, the product is followed in the same way. With
    more, their order is not known, and each product is charged its worst case.
    """
    arithmetic, factors = product.arithmetic, product.factors
    is_pair = len(factors) == 2 and any(factor.is_rounded for factor in factors)
    products = 0 if is_pair else len(factors) - 1
    error = products * arithmetic.storage_unit * batch.sum(product.size) if products else 0.0
    for place, factor in enumerate(factors):
        if not factor.is_rounded:
            weights = reduce(np.multiply, (f.value for f in factors[:place] + factors[place + 1 :]))
            weights = np.broadcast_to(weights, product.value.shape)
            share = partial(_sums_of_versions, factor, weights, batch, is_pair)
            totals = [batch.sum_of_shares(partial(share, way)) for way in arithmetic.stores]
            error += reduce(np.maximum, (np.max(np.abs(t[1:] - t[0]), axis=0) for t in totals))
    return error


def _sums_of_versions(
    factor: Value, weights: Array, batch: Reduction, rounds_product: bool, rounding: Rounding
) -> Array:
    """This box's share of the exact sum, and then of the sum for each version and each end."""
    exact, unit, size = factor.value, factor.arithmetic.unit, np.abs(factor.value)
    error = factor.error_without(STORED_WITHIN) if factor.inner_factor else factor.error
    versions = [(exact, error + unit * size)]  # each is a centre, and the reach around it
    if factor.inner_factor:
        inner, drift = factor.inner_factor
        # Storing the inner factor multiplies the whole factor by a number from low to high.
        low, high = rounding(inner * (1 - drift)) / inner, rounding(inner * (1 + drift)) / inner
        middle = (low + high) / 2
        relative = (high - low) / 2 + (unit - drift) * middle
        versions.append((exact * middle, error * middle + relative * size))
    sums = [batch.sum_in_box(weights * exact)]
    for centre, reach in versions:
        signed = np.copysign(reach, weights)
        for end in (centre - signed, centre + signed):
            plain, cast = weights * end, weights * rounding(end)
            # The version whose inner factor is not stored counts only with its own store.
            addends = [cast] if centre is exact else [cast, plain]
            addends += [rounding(plain), rounding(cast)] if rounds_product else []
            sums += map(batch.sum_in_box, addends)
    return np.stack(sums)
