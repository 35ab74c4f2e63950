"""The operators and functions of formulas. Each states its bound, gradient and mistakes once."""

from normcheck._formula.expression import Expression
from normcheck._formula.primitives import (
    arithmetic,
    casts,
    choices,
    exponentials,
    functions,
    movement,
    norm_gradients,
    norms,
    quantization,
    statistics,
    sums,
    window,
)

_MODULES = (
    sums,
    exponentials,
    norms,
    functions,
    choices,
    movement,
    casts,
    arithmetic,
    norm_gradients,
    statistics,
    window,
    quantization,
)
PRIMITIVES = {each.name: each for module in _MODULES for each in module.PRIMITIVES}
# The functions that a spec may use.
PUBLIC_FUNCTIONS = tuple(
    name for name, each in PRIMITIVES.items() if name.isidentifier() and not each.is_internal
)


def call(name: str, *operands: Expression | float, axes: str = "") -> Expression:
    """The step that applies the primitive of this name."""
    parts = (each if isinstance(each, Expression) else Expression(float(each)) for each in operands)
    return Expression(PRIMITIVES[name], tuple(parts), axes)
