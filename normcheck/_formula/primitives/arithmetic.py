"""The four operators, and the steps that change only the type of a value.

A kernel may regroup sums and products, so a rounding is charged to a step's size, which is the
most that any regrouped partial result can be. The operators' mistakes, such as a term that is left
out, depend on what the operands mean, so they are in `_diagnose/formula_mistakes.py`.
"""

from functools import partial, reduce

import numpy as np

from normcheck._bounds.real_roundings import argument, in_float32
from normcheck._bounds.reduction import Amount
from normcheck._bounds.values import STORED, UNDERFLOW, Term, Value, constant, finite_size, scaled
from normcheck._core.dtypes import Array
from normcheck._formula.expression import NEGATIVE, declare

_DIVISION = 3  # roundings beside the result's own: 2 ulp, or a reciprocal and a product
# Roundings in the accumulator for all the products that a sum may yet go through. That is more than
# any formula has, and still a five-hundredth of one rounding to float16.
_MULTIPLIED_OUT = 16

_operator = partial(declare, tensors=2, extreme_at_ends=True, keeps_whole=True)


@_operator(NEGATIVE, "-g", tensors=1, is_internal=True)
def negative(a: Value) -> Value:
    return a.as_a_whole(value=-a.value, non_negative=False)


@_operator("+", "g", "g")
def add(a: Value, b: Value) -> Value:
    """In the worst order, each operand is rounded once with every addend of the other.

    The last of those roundings is the sum's own, but an operand that was computed brings one with
    it. In the accumulator it may also hide a further addend, as (x - m) * r does in x * r - m * r.
    """
    value, size = a.value + b.value, a.size + b.size
    terms = [*a.terms, *b.terms]
    for own, other in ((a, b), (b, a)):
        is_factor = any(own is factor for factor in other.factors)  # a * b + b may be (a + 1) * b
        stores = other.addends - (own.is_rounded and not is_factor)
        terms += own.roundings(stores + (not other.is_rounded), stores, own.size)
    # A parameter that is added makes the result larger, but not the part that a kernel computes.
    magnitudes = [each.magnitude for each in (a, b) if each.is_data] or [size]
    addends, magnitude = a.addends + b.addends, sum(magnitudes[1:], magnitudes[0])
    facts = {"size": size, "magnitude": magnitude, "summands": (a, b) if addends == 2 else ()}
    found = a.joined(b, value, terms, addends=addends, **facts, **finite_size(value))
    # Below the normal range, the sum of two numbers of one type is exact.
    may_underflow = terms or a.arithmetic.flushes or a.arithmetic.case.dtypes
    return found.plus(found.underflow) if may_underflow else found


@_operator("-", "g", "-g")
def subtract(a: Value, b: Value) -> Value:
    return add(a, negative(b))


def _as_factor(value: Value) -> Value:
    """Under `keep_brackets`, a sum is stored as a whole, so its product is rounded at its own size.

    That matters where the sum cancels, as 1 + tanh(x) does. In float32 it may be multiplied out.
    """
    arithmetic, definition = value.arithmetic, value.arithmetic.case.define
    is_kept = definition and definition.keep_brackets and arithmetic.storage_type
    if not is_kept or value.size is value.absolute:
        return value
    multiplied_out = value.roundings(_MULTIPLIED_OUT, 0, value.size)
    return value.plus(*multiplied_out).as_a_whole(size=value.absolute, addends=1)


@_operator("*", "g * w", "g * v")
def multiply(a: Value, b: Value) -> Value:
    is_square = a is b
    a = _as_factor(a)
    b = a if is_square else _as_factor(b)
    absolute = a.absolute * b.absolute

    def larger(of_a: Amount, of_b: Amount) -> Array:
        """Only one factor is multiplied out. Otherwise (x - m) * (x - m) would admit one pass."""
        pairs = ((of_a, a, b), (of_b, b, a))
        found = [size * other.absolute for size, own, other in pairs if size is not own.absolute]
        return reduce(np.maximum, found) if found else absolute

    size = larger(a.size, b.size)
    terms = [
        *scaled(a.terms, b.absolute, (a.absolute, absolute)),
        *scaled(b.terms, a.absolute, (b.absolute, absolute)),
    ]
    if a.terms and b.terms:
        terms.append(Term("products of errors", b.error, a.error))
    computed = 2 - a.is_rounded - b.is_rounded
    terms += a.roundings(computed, computed, size)
    judged: Array | bool = True
    for infinite, other in ((a, b), (b, a)):
        if infinite.has_infinity and other.terms:  # the other's sign must be beyond doubt
            judged = judged & ~(np.isinf(infinite.value) & (other.absolute < other.error))
    product = a.joined(
        b,
        a.value * b.value,
        absolute=absolute,
        size=size,
        magnitude=larger(*(each.magnitude if each.is_data else each.absolute for each in (a, b))),
        judged=judged,
        addends=max(a.addends, b.addends),
        has_infinity=a.has_infinity or b.has_infinity,
        factors=(*(a.factors or [a]), *(b.factors or [b])),
    )
    non_negative = product.non_negative or is_square
    return product.but(terms=(*terms, product.underflow), non_negative=non_negative)


@_operator("/", "g / w", "-(g * out) / w", keeps_whole=False)
def divide(a: Value, divisor: Value) -> Value:
    a, b, arithmetic = _as_factor(a), argument(divisor), a.arithmetic
    value, least = a.value / b.value, np.abs(b.value) - b.error
    gain, facts = 1 / np.maximum(least, 0), finite_size(value)
    size = a.size * gain
    terms = (
        *scaled(a.terms, gain),
        *scaled(b.terms, facts["absolute"] * gain),
        *a.roundings(not a.is_rounded, not a.is_rounded, size),
        Term("division", (_DIVISION + arithmetic.division_excess) * arithmetic.unit, size),
        # The reciprocal may be taken first, and leave the range at either end.
        Term(UNDERFLOW, arithmetic.accumulator_underflow, a.size),
    )
    judged = ~(gain > arithmetic.highest)
    quotient = a.joined(b, value, size=size, addends=a.addends, judged=judged, **facts)
    magnitude = a.magnitude / np.abs(b.value) if a.is_data else facts["absolute"]
    return quotient.but(terms=(*terms, quotient.underflow), magnitude=magnitude)


@declare("//", tensors=2)
def floor_divide(a: Value, b: Value) -> Value:
    """The parser admits only sizes, attributes and numbers here, so the result is a constant."""
    return constant(float(np.floor_divide(a.value, b.value)), a.arithmetic)


@declare("float32", "g", gives="float32", extreme_at_ends=True)
def float32(value: Value) -> Value:
    """No later step may be kept in a half type, as under torch's type promotion, until `half`.

    So a formula can say exactly where its reference rounds.
    """
    return in_float32(value).but(is_whole=False)


@declare("half", "g", gives="half", extreme_at_ends=True)
def half(value: Value) -> Value:
    """The step that uses the result charges the store."""
    is_rounded = value.is_rounded and not value.arithmetic.is_wide
    return value.but(arithmetic=value.arithmetic.narrow, is_rounded=is_rounded, is_whole=False)


@declare("detach", extreme_at_ends=True)
def detach(value: Value) -> Value:
    return value


@declare("stored_unscaled", tensors=2, is_internal=True)
def stored_unscaled(gradient: Value, arriving: Value) -> Value:
    """The gradient of a loss, which a kernel may store before it multiplies it by `arriving`.

    Such a kernel works the gradient out in its forward pass and leaves it in the half type, often
    over the logits. The store costs one rounding, and an underflow that is scaled along.
    """
    arithmetic = gradient.arithmetic.narrow
    if not arithmetic.storage_type:
        return gradient
    return gradient.plus(
        Term(STORED, arithmetic.storage_unit, gradient.absolute + gradient.error, unbiased=True),
        Term(UNDERFLOW, arithmetic.storage_underflow, arriving.absolute),
    ).as_a_whole()
