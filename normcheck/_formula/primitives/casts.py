"""Steps that change only the type of a value, or cut off its gradient.

Without casts, a kernel may keep the result of any step in the half type. `float32(v)` takes that
freedom away from every step that follows, as torch's type promotion does, until `half(v)` gives it
back. So a formula can say exactly where its reference rounds.
"""

from dataclasses import replace

from normcheck._bounds.estimate import Term
from normcheck._bounds.real_roundings import in_float32
from normcheck._bounds.values import STORED, UNDERFLOW, Value
from normcheck._formula.expression import Primitive


def float32(value: Value) -> Value:
    return replace(in_float32(value), is_whole=False)


def half(value: Value) -> Value:
    """The step that uses the result charges the store."""
    if not value.arithmetic.is_wide:
        return replace(value, is_whole=False)
    return replace(value, arithmetic=value.arithmetic.narrow, is_rounded=False, is_whole=False)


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


PRIMITIVES = (
    Primitive("float32", float32, ["g"], gives="float32", extreme_at_ends=True),
    Primitive("half", half, ["g"], gives="half", extreme_at_ends=True),
    Primitive("detach", lambda value: value, extreme_at_ends=True),
    Primitive("stored_unscaled", stored_unscaled, tensors=2, is_internal=True),
)
