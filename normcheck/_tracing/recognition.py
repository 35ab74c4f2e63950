"""The norms and softmaxes that a reference spells out, and the steps that do nothing.

As one step, a norm has a far sharper bound than its parts have, and its faults have names. But that
step keeps its statistics in float32. So it stands only for parts that the reference keeps so too.

A *pattern* is a formula in which v, w and e stand for any part, and all functions work along the
same axes. A *rule* gives a pattern and what replaces it.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache, partial, reduce
from itertools import product

from normcheck._formula.expression import Expression, Formulas, call, parts_of, rewritten
from normcheck._formula.parser import leaves_named, written
from normcheck._tracing.translation import Translation, size_along

_PLACES = leaves_named("vwe")
_IDLE_STEPS = {
    **dict.fromkeys(("v + 0", "v - 0", "v * 1", "v / 1", "1 * v", "select(expand(v, w), e)"), "v"),
    "1 / w * v": "v / w",  # torch computes 2 / w as reciprocal(w) * 2
    "detach(detach(v))": "detach(v)",
}
_FUSIONS = {
    "exp(v) / sum(exp(v))": "softmax(v)",
    "log(sum(exp(v)))": "logsumexp(v)",
    "v - logsumexp(v)": "log_softmax(v)",
    "rms(v - mean(v), e)": "standardize(v, e)",
} | {
    shifted.format(largest): plain
    for largest in ("max(v)", "detach(max(v))")
    for shifted, plain in {
        "softmax(v - {0})": "softmax(v)",
        "log_softmax(v - {0})": "log_softmax(v)",
        "logsumexp(v - {0}) + {0}": "logsumexp(v)",
        "{0} + logsumexp(v - {0})": "logsumexp(v)",
    }.items()
}
# The factors by which v becomes rms(v, e).
_SCALES = [
    scale.format(variance)
    for scale in ("rsqrt({})", "1 / sqrt({})")
    for variance in ("mean(v * v) + e", "e + mean(v * v)", "mean(v * v)")
]


def simplified(translation: Translation, has_gradients: bool) -> Formulas:
    """Without gradients, it does not matter what the reference detaches."""

    def is_wide(part: Expression) -> bool:
        return part.is_wide or not translation.half_type

    def simpler(_: Expression, part: Expression) -> Expression:
        if part.applies("detach") and not (has_gradients and part.names):
            return part.operands[0]
        if part.applies("trunc") and _is_integral(part.operands[0]):
            return part.operands[0]
        part = _as_mean(_by_rules(_IDLE_STEPS, part, lambda _: True), translation)
        return _by_rules(_FUSIONS, _as_norm(part, is_wide), is_wide)

    return rewritten(translation.formulas, simpler)


def _match(pattern: str, part: Expression) -> tuple[str, dict[str, Expression]] | None:
    """If the part has this pattern, return its axes, and what each name of the pattern is."""
    meanings: dict[str, Expression] = {}
    axes: set[str] = set()

    def fits(wanted: Expression, found: Expression) -> bool:
        if isinstance(wanted.head, str):
            return meanings.setdefault(wanted.head, found) == found
        axes.update([found.axes] if found.axes else [])
        return wanted.head == found.head and all(map(fits, wanted.operands, found.operands))

    return ("".join(axes), meanings) if fits(_parsed(pattern), part) and len(axes) < 2 else None


@cache
def _parsed(pattern: str) -> Expression:
    return written(pattern, "", **_PLACES)


def _by_rules(
    rules: Mapping[str, str], part: Expression, admits: Callable[[Expression], bool]
) -> Expression:
    """Apply in turn each rule whose pattern the part has, if its v is admitted."""
    for pattern, replacement in rules.items():
        if (found := _match(pattern, part)) and admits(found[1]["v"]):
            part = written(replacement, found[0], **found[1])
    return part


def _is_integral(part: Expression) -> bool:
    if part.applies("clamp", "maximum", "minimum", "half", "float32"):
        return all(map(_is_integral, part.operands))
    is_whole_number = isinstance(part.head, float) and part.head.is_integer()
    return is_whole_number or part.applies("round", "floor", "ceil")


def _as_mean(part: Expression, translation: Translation) -> Expression:
    """A sum that is divided by the size of its own axes. A size that is fixed is a number there."""
    if not (part.applies("/", "*") and part.operands[0].applies("sum")):
        return part
    total, factor = part.operands
    if set(total.axes).isdisjoint(translation.free):
        number = float(size_along(total.axes, translation.sizes))
        count, inverse = Expression(number), Expression(1 / number)
    else:
        count = reduce(partial(call, "*"), map(Expression, total.axes))
        inverse = call("/", 1, count)
    is_mean = factor == (count if part.applies("/") else inverse)
    # The sum may have fewer addends than x has elements, if an input is shorter or is sliced.
    lengths = (translation.lengths[name] for name in total.names & translation.inputs.keys())
    of_x = translation.lengths[translation.main]
    is_shorter = any(own.get(a, of_x[a]) != of_x[a] for own in lengths for a in total.axes)
    is_sliced = any(p.operands and p.primitive.kind == "moves" for p in parts_of([total]))
    is_whole = not (is_shorter or is_sliced)
    return call("mean", total.operands[0], axes=total.axes) if is_mean and is_whole else part


def _as_norm(part: Expression, is_wide: Callable[[Expression], bool]) -> Expression:
    """A product that has v and one of the `_SCALES` among its factors, in any order."""
    factors = _factors(part) if part.applies("*", "/") and is_wide(part) else []
    for scale, pattern in product(factors, _SCALES):
        axes, meanings = _match(pattern, scale) or ("", {})
        value, epsilon = meanings.get("v"), meanings.get("e", Expression(0.0))
        if not (value and is_wide(value) and isinstance(epsilon.head, float) and epsilon.head >= 0):
            continue
        rest = list(factors)
        with suppress(ValueError):  # if one of v's factors is not there
            for factor in (scale, *_factors(value)):
                rest.remove(factor)
            norm = _by_rules(_FUSIONS, call("rms", value, epsilon, axes=axes), is_wide)
            return reduce(_times, rest, norm)
    return part


def _factors(part: Expression) -> list[Expression]:
    """The factors of a product, in which a division counts as a product with `1 / divisor`."""
    if part.applies("*"):
        return [*_factors(part.operands[0]), *_factors(part.operands[1])]
    if part.applies("/") and not _match("1 / v", part):
        return [*_factors(part.operands[0]), call("/", 1, part.operands[1])]
    return [part]


def _times(first: Expression, factor: Expression) -> Expression:
    return (
        call("/", first, factor.operands[1])
        if _match("1 / v", factor)
        else call("*", first, factor)
    )
