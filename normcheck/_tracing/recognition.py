"""The norms and softmaxes that a reference spells out, and the steps that do nothing.

As one step, a norm has a far sharper bound than its parts have, and its faults have names. But that
step keeps its statistics in float32. So it stands only for parts that the reference keeps so too.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import TypeAlias

from normcheck._formula.expression import Expression, Formulas, parts_of, rewritten
from normcheck._formula.primitives import call

_ONE, _ZERO = Expression(1.0), Expression(0.0)
_IsWide: TypeAlias = Callable[[Expression], bool]


def simplified(formulas: Formulas, has_half_type: bool) -> dict[str, Expression]:
    def is_wide(part: Expression) -> bool:
        return part.is_wide or not has_half_type

    rules: Sequence[Callable[[Expression], Expression]] = (
        _without_idle_step,
        _as_mean,
        partial(_as_norm, is_wide),
        partial(_as_softmax, is_wide),
    )
    return rewritten(formulas, lambda _, new: reduce(lambda part, rule: rule(part), rules, new))


def _without_idle_step(part: Expression) -> Expression:
    if not part.operands:
        return part
    first, last = part.operands[0], part.operands[-1]
    if last == (_ZERO if part.applies("+", "-") else _ONE if part.applies("*", "/") else None):
        return first
    if part.applies("*") and first == _ONE:
        return last
    if part.applies("*") and first.applies("/") and first.operands[0] == _ONE:
        return call("/", last, first.operands[1])  # torch computes 2 / v as reciprocal(v) * 2
    if part.applies("trunc") and _is_integral(first):
        return first
    if part.applies("detach") and (first.applies("detach") or not first.names):
        return first
    if part.applies("select") and first.applies("expand") and first.axes == part.axes:
        return first.operands[0]
    return part


def _is_integral(part: Expression) -> bool:
    if part.applies("clamp", "maximum", "minimum", "half", "float32"):
        return all(map(_is_integral, part.operands))
    is_whole_number = isinstance(part.head, float) and part.head.is_integer()
    return is_whole_number or part.applies("round", "floor", "ceil")


def _as_mean(part: Expression) -> Expression:
    """A sum that is divided by the size of its own axes."""
    if not (part.applies("/", "*") and part.operands[0].applies("sum")):
        return part
    total, factor = part.operands
    count = reduce(partial(call, "*"), map(Expression, total.axes))
    is_mean = factor == (count if part.applies("/") else call("/", 1, count))
    # Along an axis that is sliced, the sum may have fewer addends than x has elements.
    is_whole = not any(p.operands and p.primitive.kind == "moves" for p in parts_of([total]))
    return call("mean", total.operands[0], axes=total.axes) if is_mean and is_whole else part


def _factors(part: Expression) -> list[Expression]:
    """The factors of a product, in which a division counts as a product with `1 / divisor`."""
    if part.applies("*"):
        return [*_factors(part.operands[0]), *_factors(part.operands[1])]
    if part.applies("/") and part.operands[0] != _ONE:
        return [*_factors(part.operands[0]), call("/", 1, part.operands[1])]
    return [part]


def _product(factors: Sequence[Expression]) -> Expression:
    def times(first: Expression, second: Expression) -> Expression:
        is_divisor = second.applies("/") and second.operands[0] == _ONE
        return call("/", first, second.operands[1]) if is_divisor else call("*", first, second)

    return reduce(times, factors)


def _operand(part: Expression | None, name: str) -> Expression | None:
    return part.operands[0] if part is not None and part.applies(name) else None


def _divisor(factor: Expression) -> Expression | None:
    return factor.operands[1] if factor.applies("/") and factor.operands[0] == _ONE else None


def _as_norm(is_wide: _IsWide, part: Expression) -> Expression:
    """A product that has v and rsqrt(mean(v * v) + eps) among its factors."""
    factors = _factors(part) if part.applies("*", "/") and is_wide(part) else []
    for scale in factors:
        under = _operand(scale, "rsqrt") or _operand(_divisor(scale), "sqrt")
        if under is None:
            continue
        mean, epsilon = under, _ZERO
        if under.applies("+"):
            mean, epsilon = sorted(under.operands, key=lambda each: isinstance(each.head, float))
        squares = _operand(mean, "mean")
        is_number = isinstance(epsilon.head, float) and epsilon.head >= 0
        if not (is_number and squares and squares.applies("*") and is_wide(squares)):
            continue
        value, other = squares.operands
        rest = list(factors)
        rest.remove(scale)
        if value != other or not _take_out(rest, _factors(value)):
            continue
        name = "rms"
        if value.applies("-") and value.operands[1] == call(
            "mean", value.operands[0], axes=mean.axes
        ):
            name, value = "standardize", value.operands[0]
        return _product([call(name, value, epsilon, axes=mean.axes), *rest])
    return part


def _take_out(factors: list[Expression], wanted: Sequence[Expression]) -> bool:
    """Remove the `wanted` factors. False if one of them is not there."""
    for each in wanted:
        if each not in factors:
            return False
        factors.remove(each)
    return True


def _unshifted(part: Expression, axes: str) -> Expression:
    """v, of v - max(v)."""
    if not part.applies("-"):
        return part
    value, shift = part.operands
    largest = _operand(shift, "detach") or shift
    return value if largest == call("max", value, axes=axes) else part


def _as_softmax(is_wide: _IsWide, part: Expression) -> Expression:
    """exp(v) / sum(exp(v)), log(sum(exp(v))), and what is made of the latter."""
    if not (part.operands and is_wide(part.operands[0])):
        return part
    first, last = part.operands[0], part.operands[-1]
    if part.applies("/") and first.applies("exp") and last.applies("sum"):
        if last.operands[0] == first and is_wide(first.operands[0]):
            return call("softmax", _unshifted(first.operands[0], last.axes), axes=last.axes)
    elif part.applies("log") and (exponent := _operand(_operand(first, "sum"), "exp")):
        return call("logsumexp", exponent, axes=first.axes) if is_wide(exponent) else part
    elif part.applies("-") and _operand(last, "logsumexp") == first:
        return call("log_softmax", _unshifted(first, last.axes), axes=last.axes)
    elif part.applies("+"):
        for total, shift in ((first, last), (last, first)):
            inner = _operand(total, "logsumexp")
            if inner and _unshifted(inner, total.axes) != inner and inner.operands[1] == shift:
                return call("logsumexp", inner.operands[0], axes=total.axes)
    return part
