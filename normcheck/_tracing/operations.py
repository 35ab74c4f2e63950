"""What each of torch's operations is in the formula language.

The names are those of ATen, the level at which torch runs everything. An operation is one of:

- a template over the names of its arguments, if it works on each element or on whole dimensions;
- a function of a `TorchCall`, if it moves data or needs more than a template.

Any other is decomposed into these, by `decompositions` or by torch itself.
"""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce

import torch

from normcheck._formula.expression import Expression, call
from normcheck._tracing.axes import (
    Cut,
    Dimension,
    UntraceableError,
    equate,
    finest,
    new_dimension,
    size_of,
)
from normcheck._tracing.steps import HALF_TYPES, Step, TorchCall, Writer

_FUNCTIONS = (
    *("abs", "sqrt", "rsqrt", "exp", "exp2", "expm1", "log", "log2", "log1p", "erf", "tanh"),
    *("sigmoid", "silu", "relu", "sin", "cos", "reciprocal", "sign", "floor", "ceil", "trunc"),
)
_COMPARISONS = {"gt": ">", "ge": ">=", "lt": "<", "le": "<=", "eq": "==", "ne": "!="}
_COPIES = ("clone", "alias", "lift_fresh", "lift_fresh_copy", "contiguous", "view_of", "positive")
_ZEROS = ("zeros", "zeros_like", "new_zeros", "zero", "empty", "empty_like", "new_empty")
_ON_ELEMENTS = {
    **{name: f"{name}({{self}})" for name in _FUNCTIONS},
    **{name: f"{{self}} {sign} {{other}}" for name, sign in _COMPARISONS.items()},
    **dict.fromkeys(_COPIES, "{self}"),
    "add": "{self} + {other} * {alpha}",
    "sub": "{self} - {other} * {alpha}",
    "rsub": "{other} - {self} * {alpha}",
    "mul": "{self} * {other}",
    "div": "{rounding_mode}({self} / {other})",
    "floor_divide": "floor({self} / {other})",
    "remainder": "{self} - {other} * floor({self} / {other})",
    "neg": "-{self}",
    "pow": "{self} ** {exponent}",
    "sgn": "sign({self})",
    "round": "round({self} * 1e{decimals}) / 1e{decimals}",
    "maximum": "maximum({self}, {other})",
    "minimum": "minimum({self}, {other})",
    "clamp": "clamp({self}, {min}, {max})",
    "clamp_min": "maximum({self}, {min})",
    "clamp_max": "minimum({self}, {max})",
    "hardtanh": "clamp({self}, {min_val}, {max_val})",
    "leaky_relu": "leaky_relu({self}, {negative_slope})",
    "log_sigmoid_forward": "logsigmoid({self})",
    "xlogy": "where({self} == 0, 0, {self} * log({other}))",
    "where": "where({condition}, {self}, {other})",
    "masked_fill": "where({mask}, {value}, {self})",
    "logical_not": "{self} == 0",
    "logical_and": "({self} != 0) & ({other} != 0)",
    "logical_or": "({self} != 0) | ({other} != 0)",
    "isnan": "{self} != {self}",
    "isinf": "abs({self}) == inf",
    "detach": "detach({self})",
}
_ON_TRUTHS = {
    "bitwise_not": "{self} == 0",
    "bitwise_and": "{self} & {other}",
    "bitwise_or": "{self} | {other}",
    "bitwise_xor": "{self} != {other}",
    "add": "{self} | {other}",
}
_CONSTANTS = {
    **dict.fromkeys((*_ZEROS, "empty_strided", "empty_permuted", "new_empty_strided"), "0"),
    **dict.fromkeys(("ones", "ones_like", "new_ones"), "1"),
    **dict.fromkeys(("full", "full_like", "new_full"), "{fill_value}"),
    "fill": "{value}",
    "scalar_tensor": "{s}",
}
# {over} stands for the letters of the dimensions that the operation works over.
_ON_DIMENSIONS = {
    "sum": "sum({self}, {over})",
    "mean": "mean({self}, {over})",
    "amax": "max({self}, {over})",
    "amin": "min({self}, {over})",
    "max": "max({self}, {over})",
    "min": "min({self}, {over})",
    "any": "max({self} != 0, {over}) != 0",
    "all": "max({self} == 0, {over}) == 0",
    "logsumexp": "logsumexp({self}, {over})",
    "_softmax": "softmax({self}, {over})",
    "_log_softmax": "log_softmax({self}, {over})",
}
_OF_ONE_ELEMENT = {"softmax": "{self} * 0 + 1", "log_softmax": "{self} * 0"}
_SOFTPLUS_IS_LINEAR = 20  # from here on, softplus(v) and v are the same float32


def _broadcast(shapes: Sequence[Sequence[Dimension]], sizes: Sequence[int]) -> list[Dimension]:
    """The dimensions of a result of these `sizes`, to which tensors of these shapes broadcast."""
    dimensions = [new_dimension(size) for size in sizes]
    for shape in shapes:
        for own, common in zip(shape[::-1], dimensions[::-1], strict=False):
            equate(own, common)
    return dimensions


def _on_elements(template: str, own: TorchCall) -> Step:
    dimensions = _broadcast([step.dimensions for step in own.tensors], own.result.shape)
    return own.giving(dimensions, lambda writer: own.filled(template, writer))


def _constant(template: str, own: TorchCall) -> Step:
    """A tensor of one number. In `zeros_like(x)` it has x's axes, but does not depend on x."""
    numbers = {k: v for k, v in own.arguments.items() if f"{{{k}}}" in template}
    step = _on_elements(template, replace(own, arguments=numbers))
    is_like_another = bool(own.tensors) and "size" not in own.arguments
    return replace(step, dimensions=own.source.dimensions) if is_like_another else step


def _on_dimensions(template: str, own: TorchCall) -> Step:
    dimensions, named = own.source.dimensions, own.arguments.get("dim")
    places = [named] if isinstance(named, int) else named or range(len(dimensions))
    places = {place % len(dimensions) for place in places} if dimensions else set()
    over = [dimensions[place] for place in places]
    summed_as = own.arguments.get("dtype")  # torch converts each addend to it
    if summed_as and own.source.dtype.is_floating_point and not summed_as.is_floating_point:
        template = template.replace("{self}", "trunc({self})")
    if not finest(*over):  # a group of one element is its own sum, mean and maximum
        itself = re.sub(r"\w+\((.*), {over}\)", r"(\1)", template)
        template = _OF_ONE_ELEMENT.get(template.partition("(")[0], itself)
    if own.result.ndim < len(dimensions):
        dimensions = [each for place, each in enumerate(dimensions) if place not in places]
    kept = [
        each if size > 1 else [] for each, size in zip(dimensions, own.result.shape, strict=True)
    ]
    return own.giving(kept, lambda writer: own.filled(template, writer, over))


# The operations that convert or move data.


def _convert(own: TorchCall) -> Step:
    source, dtype = own.arguments.get("src", own.source), own.result.dtype
    template = "{self}"
    if dtype == torch.bool and source.dtype != torch.bool:
        template = "{self} != 0"
    elif source.dtype.is_floating_point and not dtype.is_floating_point:
        template = "trunc({self})"
    step = _on_elements(template, replace(own, arguments={"self": source}))
    if source is not own.source:  # it is copied into that tensor
        _broadcast([step.dimensions, own.source.dimensions], own.result.shape)
    return replace(step, is_arange=source.is_arange)


def _softplus(own: TorchCall) -> Step:
    template = "softplus({self} * {beta}) / {beta}"
    if own.arguments["threshold"] < _SOFTPLUS_IS_LINEAR:
        template = f"where({{self}} * {{beta}} > {{threshold}}, {{self}}, {template})"
    return _on_elements(template, own)


def _gelu(own: TorchCall) -> Step:
    """torch computes the gradient in float32, as its terms would cancel in a half type."""
    wide = "float32({self})" if own.result.dtype in HALF_TYPES else "{self}"
    return _on_elements(f"gelu({wide}, '{{approximate}}')", own)


def _reshape(own: TorchCall) -> Step:
    if own.result.dtype != own.source.dtype:
        raise UntraceableError("reads the bits of a tensor as another type")
    dimensions = [new_dimension(size) for size in own.result.shape]
    equate(finest(*own.source.dimensions), finest(*dimensions))
    return own.viewing(dimensions)


def _permute(own: TorchCall) -> Step:
    return own.viewing([own.source.dimensions[place] for place in own.arguments["dims"]])


def _expand(own: TorchCall) -> Step:
    step = own.viewing(_broadcast([own.source.dimensions], own.result.shape))
    return replace(step, is_arange=False)


def _slice(own: TorchCall) -> Step:
    place, dimensions = own.arguments["dim"], list(own.source.dimensions)
    ends = slice(*(own.arguments[name] for name in ("start", "end", "step")))
    taken = range(size_of(dimensions[place]))[ends]
    if len(taken) == size_of(dimensions[place]):
        return own.viewing(dimensions)
    cut = Cut(dimensions[place], new_dimension(len(taken)), taken.start, taken.step)
    own.relations.cuts.append(cut)
    dimensions[place] = cut.part
    return own.giving(dimensions, lambda writer: _taken(writer, writer(own.source), cut))


def _taken(writer: Writer, formula: Expression, cut: Cut) -> Expression:
    """Write a cut as a slice of its outermost axis, or as one place of each axis that it drops."""
    formula, whole = writer.spread(formula, cut.whole), finest(cut.whole)
    if cut.related:
        inner, step = cut.inner_size, cut.step
        start = cut.start // inner
        stop = start + finest(cut.part)[0].size * step
        end = math.inf if stop >= whole[0].size else stop
        return call("slice", formula, start, end, step, axes=writer.letters(whole[:1]))
    for place, axis in enumerate(whole):
        if axis not in finest(cut.part):
            index = cut.start // size_of(whole[place + 1 :]) % axis.size
            formula = call("select", formula, index, axes=writer.letters([axis]))
    return formula


def _flip(own: TorchCall) -> Step:
    def write(writer: Writer) -> Expression:
        flipped = [own.source.dimensions[place] for place in own.arguments["dims"]]
        formula = writer.spread(writer(own.source), *flipped)
        for letter in writer.letters(*flipped):
            formula = call("slice", formula, math.inf, -math.inf, -1, axes=letter)
        return formula

    return own.giving(own.source.dimensions, write)


def _cat(own: TorchCall) -> Step:
    parts, place = own.tensors, own.arguments["dim"] % own.result.ndim
    others = [[*part.dimensions[:place], [], *part.dimensions[place + 1 :]] for part in parts]
    dimensions = _broadcast(others, own.result.shape)
    start, whole = 0, dimensions[place]
    for part in parts:
        own.relations.cuts.append(Cut(whole, part.dimensions[place], start))
        start += size_of(part.dimensions[place])

    def write(writer: Writer) -> Expression:
        outer, *inner = finest(whole)
        if any(size_of(part.dimensions[place]) % size_of(inner) for part in parts):
            raise UntraceableError("joins tensors within the rows that one of its reshapes makes")
        formulas = []
        for part in parts:
            own_outer = [axis for axis in finest(part.dimensions[place]) if axis not in inner]
            formulas.append(writer.spread(writer.typed(writer(part), own.result.dtype), own_outer))
        return reduce(lambda a, b: call("cat", a, b, axes=writer.letters([outer])), formulas)

    if not parts[1:]:
        return own.giving(parts[0].dimensions, lambda writer: writer(parts[0]))
    return own.giving(dimensions, write)


def _arange(own: TorchCall) -> Step:
    dimension = new_dimension(own.result.numel())
    numbers = {name: own.arguments.get(name, usual) for name, usual in (("start", 0), ("step", 1))}

    def write(writer: Writer) -> Expression:
        axes = finest(dimension)
        terms = [
            f"arange({axis.size}, {writer.letters([axis])}) * {size_of(axes[place + 1 :])}"
            for place, axis in enumerate(axes)
        ]
        template = f"({' + '.join(terms) or 0}) * {{step}} + {{start}}"
        return replace(own, arguments=numbers).filled(template, writer)

    return replace(own.giving([dimension], write), is_arange=numbers == {"start": 0, "step": 1})


def _picked(own: TorchCall, along: Dimension, index: Step, dimensions: Sequence[Dimension]) -> Step:
    """The source's elements at `index`. An axis that only the index has replaces `along`."""
    others = [each for each in own.source.dimensions if each is not along]
    own.relations.picks.append((along, [a for a in index.axes if a not in finest(*others)]))

    def write(writer: Writer) -> Expression:
        if len(letter := writer.letters(along)) != 1:
            raise UntraceableError("picks by an index from a dimension that it also reshapes")
        return call("gather", writer.spread(writer(own.source), along), writer(index), axes=letter)

    return own.giving(dimensions, write)


def _gather(own: TorchCall) -> Step:
    place, index = own.arguments["dim"] % own.result.ndim, own.arguments["index"]
    for other in (other for other in range(own.result.ndim) if other != place):
        if size_of(own.source.dimensions[other]) != size_of(index.dimensions[other]):
            raise UntraceableError("gathers with an index that leaves some rows out")
        equate(own.source.dimensions[other], index.dimensions[other])
    return _picked(own, own.source.dimensions[place], index, index.dimensions)


def _index(own: TorchCall) -> Step:
    """table[positions], or logits[arange(n), target], in which the arange only counts the rows."""
    source, indices = own.source.dimensions, dict(enumerate(own.arguments["indices"]))
    indices = {place: index for place, index in indices.items() if index is not None}
    first, last = min(indices), max(indices)
    picking = [
        place
        for place, index in indices.items()
        if not (index.is_arange and size_of(index.axes) == size_of(source[place]))
    ]
    if picking[1:] or last - first >= len(indices):
        raise UntraceableError("picks by several indices at once")
    sizes = own.result.shape[first : own.result.ndim - (len(source) - last - 1)]
    middle = _broadcast([index.dimensions for index in indices.values()], sizes)
    for place in indices.keys() - picking:
        equate(indices[place].axes, source[place])
    dimensions = [*source[:first], *middle, *source[last + 1 :]]
    if not picking:
        return own.giving(dimensions, lambda writer: writer(own.source))
    return _picked(own, source[picking[0]], indices[picking[0]], dimensions)


_RESHAPES = ("view", "_unsafe_view", "_reshape_alias", "squeeze", "unsqueeze")
OPERATIONS: dict[str, Callable[[TorchCall], Step]] = {
    **{name: partial(_on_elements, template) for name, template in _ON_ELEMENTS.items()},
    **{name: partial(_on_dimensions, template) for name, template in _ON_DIMENSIONS.items()},
    **{name: partial(_constant, template) for name, template in _CONSTANTS.items()},
    **dict.fromkeys(("_to_copy", "convert_element_type", "copy"), _convert),
    **dict.fromkeys(_RESHAPES, _reshape),
    "softplus": _softplus,
    "gelu": _gelu,
    "permute": _permute,
    "expand": _expand,
    "slice": _slice,
    "flip": _flip,
    "cat": _cat,
    "arange": _arange,
    "gather": _gather,
    "index": _index,
}
# These come first where all operands are boolean.
ON_TRUTHS = {name: partial(_on_elements, template) for name, template in _ON_TRUTHS.items()}
