"""The keys that give a case one of its values, each with its form and its help."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

from normcheck._core.case import KEYS, SpecKey, Tolerance
from normcheck._core.dtypes import DTYPES, FLOAT32, DType, Quantization, parse_dtype
from normcheck._core.errors import NormcheckError
from normcheck._core.layouts import COMMON_LAYOUTS, Layout, default_layout, parse_layout
from normcheck._core.spellings import accepted_name
from normcheck._formula.expression import AXIS_LETTERS
from normcheck._ops.base.op import Attribute, Op
from normcheck._spec import forms
from normcheck._spec.cases import misplaced_dtype
from normcheck._spec.fills.hard import DATA
from normcheck._spec.forms import Form, by_axis, either, form, integer, list_of, number, record
from normcheck._spec.nodes import Node
from normcheck._spec.plan import MAX_SEED
from normcheck._spec.recipes import LITERAL, RECIPE

TERMS = ("atol", "rtol", "ulp")
LETTERS = {"type": "string", "pattern": f"^[{AXIS_LETTERS}B]+$"}
AXIS_SIZE = integer(1, 10**29)  # so large that it is the limit on a tensor's size that refuses
_LAYOUT_PATTERN = (
    r"^([NBCDHWL]{1,5}(\d+[ncdhw]?)*|NC\d+(DHW|HW|W)?\d+(-compact)?|nC(dhw|hw|w)?\d+c"
    r"|ND?C1HWC0|FRACTAL_NZ|channels_(first|last))$"
)


@form({"enum": list(DTYPES)})
def any_dtype(node: Node) -> DType:
    with node.blamed():
        return parse_dtype(forms.text(node, "a dtype such as float32"))


@form({"type": "string", "pattern": _LAYOUT_PATTERN, "examples": list(COMMON_LAYOUTS)})
def any_layout(node: Node, rank: int | None, itemsize: int = 2) -> Layout:
    with node.blamed():
        return parse_layout(forms.text(node, "a layout such as NHWC"), rank, itemsize)


@form(forms.factors(AXIS_SIZE, "").schema)
def _shape(node: Node) -> tuple[int, ...]:
    example = "[[2, 8], [3, 5]]" if node.key.endswith("matrix.shape") else "[2, 19, 5, 7]"
    shape = forms.factors(AXIS_SIZE, example).read(node)
    with node.blamed():
        default_layout(len(shape))
    return shape


def _form_of_field(name: str, key: SpecKey) -> Form[Any]:
    dtypes = [dtype.name for dtype in DTYPES.values() if not misplaced_dtype(dtype, name)]
    by_kind: dict[str, Form[Any]] = {
        "dtype": Form(any_dtype.read, {"enum": dtypes}),
        "layout": any_layout,
        "shape": _shape,
        "choice": forms.choice(key.choices),
        "count": integer(0),
        "switch": forms.boolean,
    }
    return by_kind[key.kind].about(key.help)


@form(either(LETTERS, {"type": "integer"}, forms.array_of(either(LETTERS, {"type": "integer"}))))
def any_axes(node: Node, outer: Layout) -> str:
    """The letters in logical order. Positions count in the order of `outer`."""
    entries = [node] if node.text is not None else forms.items(node, "[2, 3]")
    letters = "".join(_letters(entry, outer) for entry in entries)
    if len(set(letters)) < len(letters):
        raise node.error(f"{node} names an axis twice. Name each once.")
    return "".join(letter for letter in outer.axes if letter in letters)


def _letters(node: Node, outer: Layout) -> str:
    spelling, rank = forms.text(node, "axis letters or a position"), len(outer.order)
    if not spelling[0].isalpha():
        if "," in spelling:
            raise node.error(f"write several positions as a list: [{spelling}].")
        position = integer().read(node)
        if not -rank <= position < rank:
            raise node.error(
                f"a tensor in {outer} has no axis {position}. Positions run from 0 to {rank - 1}, "
                f"or from {-rank} to -1."
            )
        return outer.order[position]
    letters = "".join(forms.axis_letter(c) or "?" for c in spelling if c not in ", ")
    if not set(letters) <= set(outer.axes):
        raise node.error(
            f"'{node}' are not axes of a tensor in {outer}. Choose from: {', '.join(outer.order)}."
        )
    return letters


def attribute_form(attribute: Attribute) -> Form[Any]:
    least = attribute.minimum
    ends = forms.one_or_more(number(least, may_be_infinite=True), "[0, 6]")
    ends = ends.then(forms.without_decimal_commas)
    example = "[[0, 1], [2, 0]], with a [start, end] for each axis"
    by_kind: dict[str, Form[Any]] = {
        "float": number(least),
        "int": integer(least),
        "choice": forms.choice(attribute.choices),
        "axes": any_axes,
        "letters": any_axes,
        "floats": Form(lambda node: None if node.items == [] else ends.read(node), ends.schema),
        "ints": forms.factors(integer(least), "[2, 2]"),
        "pairs": list_of(list_of(integer(least), example, 2), example),
    }
    return by_kind[attribute.kind]


# What a rule of `tolerance` is limited to (a dtype, a layout, both or neither), and its terms. None
# asks for the derived bound.
_Rule = tuple[frozenset[str], dict[str, float] | None]
_NESTED = either(forms.ref("tolerance"), forms.NULL)
_SCOPES = dict.fromkeys([*DTYPES, *COMMON_LAYOUTS], _NESTED)
_RULES = forms.object_of(dict.fromkeys(TERMS, number(0).schema) | _SCOPES)


@form(_RULES | {"patternProperties": {_LAYOUT_PATTERN: _NESTED}})
def _tolerance(node: Node, dtype: DType, layout: Layout) -> Tolerance | None:
    """The tolerance of one case; None where the derived bound decides.

    The rules that fit apply in this order, and each overrides the terms that it names: the general
    one, the layout's, the dtype's, and the one for both.
    """
    rules = _rules(node, frozenset(), len(layout.axes), dtype.itemsize)
    fitting = [(scope, given) for scope, given in rules if scope <= {dtype.name, layout.name}]
    terms: dict[str, float] = {}
    for _, given in sorted(fitting, key=lambda rule: (dtype.name in rule[0], len(rule[0]))):
        terms = {} if given is None else terms | given
    return Tolerance(**terms) if terms else None


def _rules(node: Node, scope: frozenset[str], rank: int, itemsize: int) -> list[_Rule]:
    def resolve(key: Node) -> str:
        if term := accepted_name(key.text or "", TERMS):
            return term
        # The rank gives channels_last its meaning; a layout of another rank is for other cases.
        for parse in (parse_dtype, lambda text: parse_layout(text, rank, itemsize), parse_layout):
            with suppress(NormcheckError):
                return str(parse(key.text or ""))
        raise forms.unknown_key(key, (*TERMS, *_SCOPES), "term, dtype or layout")

    if node.is_null:
        return [(scope, None)]
    parts = forms.named(node, resolve, "{atol: 1e-5, rtol: 1e-3}")
    terms = {name: number(0).read(parts.pop(name)) for name in TERMS if name in parts}
    rules: list[_Rule] = [(scope, terms)]
    for name, part in parts.items():
        # No case has two dtypes or two layouts, so neither may be nested in its own kind.
        if any((name in DTYPES) == (other in DTYPES) for other in scope):
            raise part.error("no case can match this. Nest only a dtype and a layout.")
        rules += _rules(part, scope | {name}, rank, itemsize)
    return rules


def _scale(node: Node, scale: float) -> float:
    if not FLOAT32.smallest_normal <= scale <= FLOAT32.highest:
        raise node.error(f"must be positive and within float32's range, not {scale:g}.")
    return scale


def _along_an_axis(entry: Form[Any]) -> Form[tuple[str, tuple[Any, ...]]]:
    """The axis and the numbers of a scale or a zero point. A bare list lies along C."""
    listed = list_of(entry, "[0.5, 0.25]").then(forms.without_decimal_commas)

    def read(node: Node) -> tuple[str, tuple[Any, ...]]:
        if node.text is not None:
            return "", (entry.read(node),)
        lists = {"C": listed.read(node)} if node.entries is None else by_axis(listed).read(node)
        if len(lists) != 1:
            raise node.error("expected one axis with a list, such as {C: [0.5, 0.25]}.")
        return lists.popitem()

    return Form(read, either(entry.schema, listed.schema, by_axis(listed).schema))


def _quantization(node: Node, parts: Mapping[str, Any]) -> Quantization:
    axis, scales = parts.get("scale", ("", (1.0,)))
    other_axis, zero_points = parts.get("zero_point", ("", (0,)))
    if axis and other_axis and axis != other_axis:
        raise node.error("the scales and the zero points vary along different axes. Use one.")
    lists = (axis or other_axis, scales, zero_points) if axis or other_axis else ()
    return Quantization(min(scales), max(zero_points), *lists)


def _alignment(node: Node, size: int) -> int:
    if size.bit_count() != 1:
        raise node.error(f"an alignment is a power of two, in bytes, not {size}.")
    return size


_SCALES = {"scale": _along_an_axis(number().then(_scale)), "zero_point": _along_an_axis(integer())}
_QUANTIZATION = record(_SCALES).then(_quantization).shared("quantization")
_MEMORY: dict[str, Form[Any]] = {
    "stride": by_axis(integer(1)),
    "gap": by_axis(integer(0)),
    "align": by_axis(integer(1).then(_alignment)),
    "offset": integer(0),
}
_OWN_MEMORY = record(_MEMORY).shared("memory")


def keys_by_tensor(ops: Sequence[Op]) -> dict[str, Form[Any]]:
    """The keys whose values name the tensors of these ops. With no op, the schema allows any."""
    tensors = [tensor.name for op in ops for tensor in op.tensors]
    outputs = [tensor.name for op in ops for tensor in op.outputs]

    def each(names: Sequence[str], entry: Form[Any], what: str, **parts: Form[Any]) -> Form[Any]:
        read, schema = record(parts | dict.fromkeys(names, entry), what)
        return Form(read, schema | {"additionalProperties": False if names else entry.schema})

    return {
        "expected": each(outputs, LITERAL, "output").about("Literal answers, by output."),
        "quantization": each(tensors, _QUANTIZATION, "tensor").about(
            "real = scale * (code - zero_point), for each tensor of codes."
        ),
        "dtypes": each(tensors, any_dtype, "tensor").about(
            "By tensor: float32 beside a narrower type, or an integer type for a parameter."
        ),
        "memory": each(tensors, _OWN_MEMORY, "part or tensor", **_MEMORY).about(
            "Strides, gaps, alignments and an offset: of x and its like, or by tensor."
        ),
    }


# A matrix may vary these. Those that describe the call are declared as fields of `Case`.
MATRIX_KEYS: dict[str, Form[Any]] = {
    **{name: _form_of_field(name, key) for name, key in KEYS.items()},
    "data": forms.choice(DATA).about(
        "`hard` gives each input without a recipe data that expose faults. Default: plain random."
    ),
    "seed": integer(0, MAX_SEED).about("Of the random data. Default: 0."),
}
VALUE_KEYS: dict[str, Form[Any]] = {
    **MATRIX_KEYS,
    **keys_by_tensor(()),
    "tolerance": _tolerance.shared("tolerance").about(
        "atol + rtol * |expected| + ulp * spacing, in place of the derived bound."
    ),
}


@lru_cache(maxsize=256)
def forms_of(op: Op) -> dict[str, Form[Any]]:
    """The form of each key, attribute and input of a case of this op."""
    attributes = {attribute.name: attribute_form(attribute) for attribute in op.attributes}
    inputs = {tensor.name: RECIPE for tensor in op.inputs}
    return VALUE_KEYS | keys_by_tensor([op]) | attributes | inputs
