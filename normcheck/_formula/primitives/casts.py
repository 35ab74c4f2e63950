"""Steps that change only the type of a value, or cut off its gradient.

Without casts, a kernel may keep the result of any step in the half type. `float32(v)` takes that
freedom away from every step that follows, as torch's type promotion does, until `half(v)` gives it
back. So a formula can say exactly where its reference rounds.
"""

from dataclasses import replace

from normcheck._bounds.real_roundings import in_float32
from normcheck._bounds.values import Value
from normcheck._formula.expression import Primitive


def float32(value: Value) -> Value:
    return replace(in_float32(value), is_whole=False)


def half(value: Value) -> Value:
    """The step that uses the result charges the store."""
    if not value.arithmetic.is_wide:
        return replace(value, is_whole=False)
    return replace(value, arithmetic=value.arithmetic.narrow, is_rounded=False, is_whole=False)


PRIMITIVES = (
    Primitive("float32", float32, ["g"], gives="float32", extreme_at_ends=True),
    Primitive("half", half, ["g"], gives="half", extreme_at_ends=True),
    Primitive("detach", lambda value: value, extreme_at_ends=True),
)
