"""A JSON Schema of the spec language, for editors. It offers the usual spelling of each name."""

from collections.abc import Iterable
from typing import Any, TypeAlias

from normcheck._core.dtypes import DTYPES
from normcheck._core.layouts import COMMON_LAYOUTS
from normcheck._ops import all_ops
from normcheck._ops.base.op import REQUIRED, Attribute, Op
from normcheck._spec.cases import PADDINGS
from normcheck._spec.families import FREE_PREFIX, JOIN, MATRIX_SETTINGS
from normcheck._spec.recipes import BASES
from normcheck._spec.scalars import AXIS_LETTERS
from normcheck._spec.tensors import LITERAL_BASES
from normcheck._spec.tolerances import TERMS

Schema: TypeAlias = dict[str, Any]

# YAML 1.1 tools take 1e-5 for a string, and no tool takes 1e-4f or inf for a number.
_UNSIGNED = r"((\d+\.?\d*|\.\d+)([eE][+-]?\d+)?[fF]?|\.?([iI]nf|[nN]a[nN]))"
_LAYOUT = (
    r"^([NBCDHWL]{1,5}|NC\d+(DHW|HW|W)?\d+(-compact)?|nC(dhw|hw|w)?\d+c|channels_(first|last))$"
)
_NULL: Schema = {"type": "null"}
_HELP = {
    "name": "Names the case in its id, and seeds its random data.",
    "op": "The operation under test.",
    "attrs": "The op's attributes.",
    "inputs": "A recipe for each input. One left out is random; null makes an optional one absent.",
    "matrix": "Every combination of these lists is a case.",
    "cases": "Each entry has a name and overrides the keys above.",
    "dtype": "x's number format. Default: float32.",
    "layout": "x's memory layout; outside the matrix, also the order that the spec is written in.",
    "shape": "x's sizes, in the order of `layout`.",
    "output_dtype": "Default: x's.",
    "output_layout": "Default: x's.",
    "param_dtype": "Of gamma, beta, mean and var. Default: x's, or float32 beside an 8-bit x.",
    "output_padding": "Whether the output's unused lanes must be zero.",
    "input_padding": "What the input's unused lanes hold.",
    "row_padding": "Unused elements after each innermost row of x and y.",
    "in_place": "The first output shares x's memory.",
    "seed": "Of the random data. Default: 0.",
    "tolerance": "atol + rtol * |expected| + ulp * spacing, in place of the derived bound.",
    "expected": "Literal answers, by output.",
    "quantization": "real = scale * (code - zero_point), for each 8-bit tensor.",
}


def spec_schema() -> Schema:
    ops = list(all_ops().values())
    shared = {"name": {"type": ["string", "number"]}, "op": _op_names(ops)}
    shared |= {key: _either(value, _NULL) for key, value in _settings(ops).items()}
    shared |= {key: {"type": ["object", "null"]} for key in ("attrs", "inputs", "matrix")}
    cases = _list(_ref("case"))
    top = _mapping(_described({**shared, "cases": cases}))
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "normcheck spec",
        **top,
        "patternProperties": {f"^{FREE_PREFIX}": {"description": "A place for anchors."}},
        "anyOf": [{"required": ["op"]}, {"required": ["cases"]}],
        "allOf": [_ref("any_op"), *map(_document_rule, ops)],
        "definitions": {
            **_common_definitions(),
            "case": {
                **_mapping(_described(shared)),
                "required": ["name"],
                "allOf": [
                    _ref("any_op"),
                    *({"if": _names(op), "then": _ref(op.name)} for op in ops),
                ],
            },
            "any_op": _sections(ops),
            **{op.name: _sections([op]) for op in ops},
        },
    }


def _document_rule(op: Op) -> Schema:
    """The top-level op governs the cases that name none, and the top level if all are such."""
    own_op = {"required": ["op"]}
    mixed = {"required": ["cases"], "properties": {"cases": {"contains": own_op}}}
    return {
        "if": _names(op),
        "then": {
            "properties": {"cases": {"items": {"if": own_op, "else": _ref(op.name)}}},
            "if": mixed,
            "else": _ref(op.name),
        },
    }


def _names(op: Op) -> Schema:
    return {"required": ["op"], "properties": {"op": {"const": op.name}}}


def _op_names(ops: list[Op]) -> Schema:
    return {"enum": [op.name for op in ops], "enumDescriptions": [op.formula for op in ops]}


def _settings(ops: list[Op]) -> dict[str, Schema]:
    outputs = [tensor.name for op in ops for tensor in op.outputs]
    tensors = [tensor.name for op in ops for tensor in op.inputs] + outputs
    return {
        **{key: _ref(key) for key in MATRIX_SETTINGS},
        "seed": _integer(0),
        "tolerance": _ref("tolerance"),
        "expected": _mapping(dict.fromkeys(outputs, _ref("literal"))),
        "quantization": _mapping(dict.fromkeys(tensors, _ref("quantization"))),
    }


def _sections(ops: list[Op]) -> Schema:
    """`attrs`, `inputs` and `matrix`, as any of `ops` takes them."""
    attrs = _united((a.name, _attribute(a)) for op in ops for a in op.attributes)
    inputs = _united(
        (tensor.name, _ref("optional_input" if tensor.optional else "input"))
        for op in ops
        for tensor in op.inputs
        if not tensor.offered
    )
    matrix = {key: _ref(f"{key}_entries") for key in MATRIX_SETTINGS}
    matrix |= {letter: _ref("size_entries") for letter in AXIS_LETTERS}
    matrix |= {
        key: _entries(one) for key, one in _united([*attrs.items(), *inputs.items()]).items()
    }
    name = f"({'|'.join(inputs)})"
    joined = {f"^{name}([{JOIN}]{name})+$": _entries(_ref("optional_input"))}
    sections = {
        "attrs": _mapping(attrs),
        "inputs": _mapping(inputs),
        "matrix": _mapping(matrix) | {"patternProperties": joined},
    }
    nullable = {"type": ["object", "null"]}
    return {"properties": {key: section | nullable for key, section in sections.items()}}


def _entries(entry: Schema) -> Schema:
    """A key of the matrix. A list there is always the list of entries."""
    return {"if": {"type": "array"}, "then": _list(entry), "else": entry}


def _united(pairs: Iterable[tuple[str, Schema]]) -> dict[str, Schema]:
    options: dict[str, list[Schema]] = {}
    for name, schema in pairs:
        if schema not in options.setdefault(name, []):
            options[name].append(schema)
    return {name: _either(*schemas) for name, schemas in options.items()}


def _attribute(attribute: Attribute) -> Schema:
    least = attribute.minimum
    letters = {"type": "string", "pattern": f"^[{AXIS_LETTERS}B]+$"}
    by_kind = {
        "float": [_number(least)],
        "int": [_integer(least)],
        "choice": [{"enum": list(attribute.choices)}],
        "axes": [letters, _integer(), _list(_either(letters, _integer()))],
        "floats": [_list(_number(least)), _number(least)],
        "ints": [_factors(least)],
        "pairs": [_list(_list(_integer(least), 2, 2))],
    }
    described: Schema = {"description": attribute.help}
    if attribute.default is REQUIRED:
        return _either(*by_kind[attribute.kind]) | described
    return _either(*by_kind[attribute.kind], _NULL) | described | {"default": attribute.default}


def _common_definitions() -> dict[str, Schema]:
    storable = [name for name, d in DTYPES.items() if d.is_integer or not d.is_quantized]
    layout = {"type": "string", "pattern": _LAYOUT, "examples": list(COMMON_LAYOUTS)}
    rule = _either(_ref("tolerance"), _NULL)
    terms = {term: _number(0) for term in TERMS}
    return {
        "number": _number_from(None),
        "non_negative": _number_from(0),
        "dtype": {"enum": storable},
        "param_dtype": {"enum": storable},
        "output_dtype": {"enum": list(DTYPES)},
        "layout": layout,
        "output_layout": layout,
        "shape": _factors(1),
        "size_entries": _entries(_integer(1)),
        **{f"{key}_entries": _entries(_ref(key)) for key in MATRIX_SETTINGS},
        **{key: {"enum": list(choices)} for key, choices in PADDINGS.items()},
        "row_padding": _integer(0),
        "in_place": {"type": "boolean"},
        "tolerance": _mapping(terms | dict.fromkeys([*DTYPES, *COMMON_LAYOUTS], rule))
        | {"patternProperties": {_LAYOUT: rule}},
        "quantization": _mapping({"scale": _number(0), "zero_point": _integer()}),
        "values": _list(_either(_number(), _ref("values"))),
        "recipe": _recipe(),
        "input": _either(_ref("recipe"), {"const": "random"}),
        "optional_input": _either(_ref("input"), _NULL),
        "literal": {
            "allOf": [_ref("recipe")],
            "anyOf": [{"required": [base]} for base in LITERAL_BASES],
        },
    }


def _recipe() -> Schema:
    pair = _list(_number(), 2, 2)
    pattern = _mapping(dict.fromkeys(AXIS_LETTERS, _either(_list(_number()), _number())))
    place = _mapping(dict.fromkeys(AXIS_LETTERS, _integer()))
    overwrite = _mapping({"at": place, "value": _number()}) | {"required": ["at", "value"]}
    parts = {
        "normal": (pair, "[mean, std]"),
        "uniform": (pair, "[low, high]"),
        "constant": (_number(), "One value everywhere."),
        "values": (_ref("values"), "Flat or nested, in the order of `layout`."),
        "file": ({"type": "string"}, "A .npy file, relative to the spec."),
        "ramp": (pair, "[first, last], evenly over the tensor in logical order."),
        "choice": (_list(_number()), "Each entry is equally likely."),
        "integers": (_list(_integer(), 2, 2), "[low, high], both included."),
        "scale": (pattern, "Factors that repeat along an axis."),
        "shift": (pattern, "Offsets that repeat along an axis, added after `scale`."),
        "clip": (pair, "[low, high], applied after `shift`."),
        "set": (_either(_list(overwrite), overwrite), "Elements or slices to overwrite, last."),
        "name": ({"type": ["string", "number"]}, "Stands for this matrix entry in the id."),
    }
    one_base = {
        base: {"propertyNames": {"not": {"enum": [other for other in BASES if other != base]}}}
        for base in BASES
    }
    described = {key: value | {"description": text} for key, (value, text) in parts.items()}
    return _mapping(described) | {"dependencies": one_base}


def _described(properties: dict[str, Schema]) -> dict[str, Schema]:
    return {key: value | {"description": _HELP[key]} for key, value in properties.items()}


def _ref(name: str) -> Schema:
    return {"$ref": f"#/definitions/{name}"}


def _either(*options: Schema) -> Schema:
    return options[0] if len(options) == 1 else {"anyOf": list(options)}


def _mapping(properties: dict[str, Schema]) -> Schema:
    return {"type": "object", "properties": properties, "additionalProperties": False}


def _list(entry: Schema, least: int = 1, most: int | None = None) -> Schema:
    return {"type": "array", "items": entry, "minItems": least} | (
        {"maxItems": most} if most else {}
    )


def _integer(least: float | None = None) -> Schema:
    return {"type": "integer"} | ({} if least is None else {"minimum": least})


def _factors(least: float | None) -> Schema:
    return _either(_list(_integer(least), 1, 5), {"type": "string", "pattern": r"^\d+(x\d+)+$"})


def _number(least: float | None = None) -> Schema:
    if least in (None, 0):
        return _ref("number" if least is None else "non_negative")
    return _number_from(least)


def _number_from(least: float | None) -> Schema:
    sign = "[+-]?" if least is None or least < 0 else r"\+?"
    return _integer(least) | {"type": ["number", "string"], "pattern": f"^{sign}{_UNSIGNED}$"}
