"""Which sizes of a reference can vary, and what varies with them.

A trace holds only numbers: a slice ends at 32, not at half the width. So we run the reference again
with one of x's axes twice and three times as long, and compare the formulas. If they differ in
nothing but numbers, and each of those is a simple function of the sizes, then that axis can vary,
and the function replaces the number. Any other axis keeps the example's size.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from fractions import Fraction
from functools import cache, partial, reduce
from itertools import combinations, product

import torch

from normcheck._formula.expression import Expression, call, parts_of
from normcheck._formula.parser import written
from normcheck._tracing.axes import UntraceableError
from normcheck._tracing.example import Example
from normcheck._tracing.translation import Translation, size_along, translate

_FACTORS = (2, 3)  # two points give a line, and the third one tests it
# The powers of a size that references use, each with its formula.
_POWERS = {1: "v", -1: "1 / v", 0.5: "sqrt(v)", -0.5: "rsqrt(v)"}
_TOLERANCE = 1e-9  # the reference works its numbers out in Python's floats
_LARGEST_DENOMINATOR = 4096  # of a slope that is written as a fraction; a block is no longer
_GROWN = 3  # for a dimension of one element; odd, so that it is not taken for a pair
# How another input's length may follow when x's grows from `before` to `after`.
# It may grow in proportion, stay as it is, or grow by as many elements.
_FOLLOWERS: Sequence[Callable[[int, int, int], int]] = (
    lambda length, before, after: length * after // before,
    lambda length, before, after: length,
    lambda length, before, after: length + after - before,
)


def generalized(example: Example, varies_sizes: bool) -> Translation:
    """Translate the reference with as many sizes free as can be. Raises UntraceableError."""
    if not varies_sizes:
        return _fitted([translate(example)])
    base = _with_batch(example)
    traces, found = [base], _fitted([base])
    # An index such as `position + 1` stays valid only if its values and its axis stay the same.
    picks = [part for part in parts_of(base.formulas.values()) if part.applies("gather")]
    fixed = "".join(pick.axes for pick in picks if is_computed(pick.operands[1]))
    for letter in (letter for letter in base.sizes if letter not in fixed):
        for follows, arguments in product(_FOLLOWERS, _size_arguments(base, letter)):
            with suppress(UntraceableError):
                more = [_stretched(base, letter, factor, follows, arguments) for factor in _FACTORS]
                found = replace(
                    _fitted([*traces, *more]),
                    free=found.free + letter,
                    size_arguments={**found.size_arguments, **arguments},
                )
                traces += more
                break
    return found


def _with_batch(example: Example) -> Translation:
    """Translate it with its dimensions of one element grown, if it is clear which tensors grow."""
    shape = max(example.tensors.values(), key=torch.numel).shape
    growing = {name: tensor for name, tensor in example.tensors.items() if 1 in tensor.shape}
    if growing and all(tensor.shape == shape for tensor in growing.values()):
        sizes = [_GROWN if size == 1 else size for size in shape]
        with suppress(UntraceableError):
            return translate(example.with_values({n: t.expand(sizes) for n, t in growing.items()}))
    return translate(example)


def is_computed(index: Expression) -> bool:
    """Whether an index goes through arithmetic before it is used."""
    return any(part.applies("+", "-", "*", "/") for part in parts_of([index]))


def _size_arguments(base: Translation, letter: str) -> list[dict[str, str]]:
    """The integer arguments that may be this axis's size. The second guess is that none is."""
    dimension = next(letters for letters in base.inputs[base.main].dimensions if letter in letters)
    found = {
        name: letters
        for letters in (letter, dimension)
        for name, value in base.example.values.items()
        if type(value) is int and value == size_along(letters, base.sizes)
    }
    return [found, {}] if found else [{}]


def _stretched(
    base: Translation,
    letter: str,
    factor: int,
    follows: Callable[[int, int, int], int],
    size_arguments: Mapping[str, str],
) -> Translation:
    """The reference with one axis `factor` times as long. May raise UntraceableError."""
    before, after = base.sizes[letter], base.sizes[letter] * factor
    sizes = {**base.sizes, letter: after}
    values = {name: size_along(letters, sizes) for name, letters in size_arguments.items()}
    tables = _tables(base, letter)
    for name, form in base.inputs.items():
        if (own := form.lengths.get(letter)) and name not in tables:
            length = after if own == before else follows(own, before, after)
            form = form._replace(lengths={**form.lengths, letter: length})
        values[name] = torch.empty(form.shape, dtype=form.dtype, device="meta")
    found = translate(base.example.with_values(values))
    if found.sizes != sizes or _dimensions(found) != _dimensions(base):
        raise UntraceableError("has other axes at another size")
    return found


def _tables(base: Translation, letter: str) -> set[str]:
    """The inputs that keep their length, as entries are only picked from them by number."""
    picks = (p for p in parts_of(base.formulas.values()) if p.applies("gather", "select"))
    sources = [pick.operands[0].names for pick in picks if pick.axes == letter]
    small = {name for name, form in base.inputs.items() if form.lengths != base.sizes}
    return {name for names in sources if base.main not in names for name in names & small}


def _dimensions(translation: Translation) -> list[tuple[str, tuple[str, ...]]]:
    return [(name, form.dimensions) for name, form in translation.forms.items()]


def _fitted(traces: Sequence[Translation]) -> Translation:
    """Return the first trace, with a function of the sizes for each number in which they differ.

    Raises UntraceableError if they differ in anything else.
    """
    sizes = [trace.sizes for trace in traces]

    @cache
    def merged(*parts: Expression) -> Expression:
        first = parts[0]
        if all(part == first for part in parts):
            return first
        if all(isinstance(part.head, float) for part in parts):
            return _function_of_sizes([float(str(part)) for part in parts], sizes)
        if any((part.head, part.axes) != (first.head, first.axes) for part in parts):
            raise UntraceableError("has another formula at another size")
        operands = zip(*(part.operands for part in parts), strict=True)
        return first.with_operands(*(merged(*alike) for alike in operands))

    def length(name: str, letter: str) -> Expression:
        return merged(*(Expression(float(each.inputs[name].lengths[letter])) for each in traces))

    formulas = {}
    for name in traces[0].formulas:
        # The reference's own variables only give steps their names, so they keep no size fixed.
        with nullcontext() if name in traces[0].outputs else suppress(KeyError, UntraceableError):
            formulas[name] = merged(*(trace.formulas[name] for trace in traces))
    inputs = traces[0].inputs.items()
    lengths = {name: {a: length(name, a) for a in form.lengths} for name, form in inputs}
    return replace(traces[0], formulas=formulas, lengths=lengths)


def _function_of_sizes(numbers: Sequence[float], sizes: Sequence[Mapping[str, int]]) -> Expression:
    """A root or a reciprocal of `a * n + b`, or that itself, where n is a product of sizes."""
    varied = [letter for letter in sizes[0] if len({each[letter] for each in sizes}) > 1]
    products = ["".join(some) for n in range(len(varied)) for some in combinations(varied, n + 1)]
    for power, letters in product(_POWERS, products):
        if not all(math.isfinite(number) and (number or power == 1) for number in numbers):
            continue
        values = [number if power == 1 else abs(number) ** (1 / power) for number in numbers]
        if line := _line([size_along(letters, each) for each in sizes], values, letters):
            sign = "-" if power != 1 and numbers[0] < 0 else ""
            return written(f"{sign}({_POWERS[power]})", v=line)
    raise UntraceableError("has a number that is no simple function of its sizes")


def _line(counts: Sequence[int], values: Sequence[float], letters: str) -> Expression | None:
    """Write `a * n + b` through these points, if they lie on a line. n is the letters' product."""
    other = next(place for place, count in enumerate(counts) if count != counts[0])
    slope = (values[other] - values[0]) / (counts[other] - counts[0])
    offset = values[0] - slope * counts[0]
    margin = _TOLERANCE * max(map(abs, values))
    if any(abs(slope * n + offset - y) > margin for n, y in zip(counts, values, strict=True)):
        return None
    ratio = Fraction(slope).limit_denominator(_LARGEST_DENOMINATOR)
    found = reduce(partial(call, "*"), map(Expression, letters))
    if not math.isclose(ratio, slope, rel_tol=_TOLERANCE):
        found = call("*", found, slope)
    else:
        found = found if ratio.numerator == 1 else call("*", found, ratio.numerator)
        found = found if ratio.denominator == 1 else call("/", found, ratio.denominator)
    offset = round(offset) if abs(offset - round(offset)) <= margin else offset
    return call("+" if offset > 0 else "-", found, abs(offset)) if offset else found
