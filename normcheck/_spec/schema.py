"""A JSON Schema of the spec language, for editors. It offers the usual spelling of each name."""

from collections.abc import Iterable

from normcheck._core.case import KEYS
from normcheck._core.dtypes import ALL_DTYPES, DTYPES, INT32
from normcheck._core.layouts import COMMON_LAYOUTS
from normcheck._ops import all_ops
from normcheck._ops.base.op import REQUIRED, Attribute, Op
from normcheck._spec.definitions import DETAILS, FIXED_DTYPES, OVER, ROWS, SECTIONS, SWITCHES
from normcheck._spec.families import FREE_PREFIX, JOIN, MATRIX_KEYS, TOP_KEYS
from normcheck._spec.fills.hard import DATA
from normcheck._spec.formats import MEMORY_SCHEMA, QUANTIZATION_SCHEMA
from normcheck._spec.matrix import COMBINATIONS
from normcheck._spec.recipes import BASES, RECIPE_KEYS
from normcheck._spec.scalars import AXIS_LETTERS
from normcheck._spec.schema_parts import (
    LAYOUT_PATTERN,
    NAME,
    NULL,
    Schema,
    either,
    factors,
    integer,
    list_of,
    mapping,
    number,
    number_from,
    ref,
)
from normcheck._spec.suites import DRAWN_SUITES
from normcheck._spec.tensors import LITERAL_BASES
from normcheck._spec.tolerances import TOLERANCE_SCHEMA

_LETTERS = {"type": "string", "pattern": f"^[{AXIS_LETTERS}B]+$"}
_DEFINES = {"required": ["define"]}


def spec_schema() -> Schema:
    ops = list(all_ops().values())
    shared = {"name": NAME, "op": either(_op_names(ops), NAME), "define": _define()}
    shared |= {key: either(value, NULL) for key, value in _value_keys().items()}
    shared |= {key: {"type": ["object", "null"]} for key in ("attrs", "inputs", "matrix")}
    cases = either(list_of(ref("case")), {"enum": list(DRAWN_SUITES)})
    top = mapping(_described({**shared, "cases": cases}))
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "normcheck spec",
        **top,
        "patternProperties": {f"^{FREE_PREFIX}": {"description": "A place for anchors."}},
        "anyOf": [{"required": ["op"]}, {"required": ["cases"]}],
        # The names of an op that a spec defines are the user's own.
        "if": either(_DEFINES, _with_a_case(_DEFINES)),
        "else": {
            "allOf": [ref("any_op"), *map(_document_rule, ops)],
            "properties": {"cases": {"items": ref("built_in_case")}},
        },
        "definitions": {
            **_common_definitions(),
            "case": {**mapping(_described(shared)), "required": ["name"]},
            "built_in_case": {
                "allOf": [
                    ref("any_op"),
                    *({"if": _names(op), "then": ref(op.name)} for op in ops),
                ],
            },
            "any_op": {"properties": _sections(ops)["properties"] | _by_name(ops)},
            **{op.name: _sections([op]) for op in ops},
        },
    }


def _document_rule(op: Op) -> Schema:
    """The top-level op governs the cases that name none, and the top level if all are such."""
    own_op = {"required": ["op"]}
    mixed = _with_a_case(own_op)
    return {
        "if": _names(op),
        "then": {
            "properties": {"cases": {"items": {"if": own_op, "else": ref(op.name)}}},
            "if": mixed,
            "else": ref(op.name),
        },
    }


def _with_a_case(case: Schema) -> Schema:
    return {"required": ["cases"], "properties": {"cases": {"type": "array", "contains": case}}}


def _names(op: Op) -> Schema:
    return {"required": ["op"], "properties": {"op": {"const": op.name}}}


def _op_names(ops: list[Op]) -> Schema:
    return {"enum": [op.name for op in ops], "enumDescriptions": [op.formula for op in ops]}


def _define() -> Schema:
    over, size = either({"enum": list(OVER)}, _LETTERS), {"type": ["string", "integer"]}
    details = {
        "sizes": mapping(dict.fromkeys(AXIS_LETTERS, size)),
        "optional": {"type": "boolean"},
        "gradient": {"type": "boolean"},
        "values": either({"const": "positive"}, list_of(size)),
        "also": either(integer(), list_of(integer())),
        "rows": {"enum": list(ROWS)},
    }
    details = {key: schema | {"description": DETAILS[key]} for key, schema in details.items()}
    entries = {
        "inputs": either(over, mapping({"over": over, **details}) | {"required": ["over"]}),
        "dtypes": {"enum": list(ALL_DTYPES)},
        "attrs": number(),
        "let": {"type": "string"},
        "outputs": {"type": "string"},
    }
    helps = SECTIONS | {"dtypes": FIXED_DTYPES}
    sections: dict[str, Schema] = {
        key: {"type": "object", "additionalProperties": entry, "description": helps[key]}
        for key, entry in entries.items()
    }
    sections |= {key: {"type": "boolean", "description": text} for key, text in SWITCHES.items()}
    return mapping(sections) | {"required": ["inputs", "outputs"]}


def _value_keys() -> dict[str, Schema]:
    return {
        **{key: ref(key) for key in MATRIX_KEYS},
        "combine": {"enum": list(COMBINATIONS)},
        "tolerance": ref("tolerance"),
        "expected": {"type": "object", "additionalProperties": ref("literal")},
        "quantization": {"type": "object", "additionalProperties": ref("quantization")},
        "dtypes": {"type": "object", "additionalProperties": {"enum": list(DTYPES)}},
        "memory": MEMORY_SCHEMA,
    }


def _by_name(ops: list[Op]) -> dict[str, Schema]:
    """The keys whose values name one of `ops`, or their tensors."""
    outputs = [tensor.name for op in ops for tensor in op.outputs]
    tensors = [tensor.name for op in ops for tensor in op.inputs] + outputs
    return {
        "op": _op_names(ops),
        "expected": either(mapping(dict.fromkeys(outputs, ref("literal"))), NULL),
        "quantization": either(mapping(dict.fromkeys(tensors, ref("quantization"))), NULL),
    }


def _sections(ops: list[Op]) -> Schema:
    """`attrs`, `inputs` and `matrix`, as any of `ops` takes them."""
    attrs = _united((a.name, _attribute(a)) for op in ops for a in op.attributes)
    inputs = _united(
        (tensor.name, ref("optional_input" if tensor.optional else "input"))
        for op in ops
        for tensor in op.inputs
        if not tensor.offered
    )
    matrix = {key: ref(f"{key}_entries") for key in MATRIX_KEYS}
    matrix |= {letter: ref("size_entries") for letter in AXIS_LETTERS}
    matrix |= {
        key: _entries(one) for key, one in _united([*attrs.items(), *inputs.items()]).items()
    }
    name = f"({'|'.join(inputs)})"
    joined = {f"^{name}([{JOIN}]{name})+$": _entries(ref("optional_input"))}
    sections = {
        "attrs": mapping(attrs),
        "inputs": mapping(inputs),
        "matrix": mapping(matrix) | {"patternProperties": joined},
    }
    nullable = {"type": ["object", "null"]}
    return {"properties": {key: section | nullable for key, section in sections.items()}}


def _entries(entry: Schema) -> Schema:
    """A key of the matrix. A list there is always the list of entries."""
    return {"if": {"type": "array"}, "then": list_of(entry), "else": entry}


def _united(pairs: Iterable[tuple[str, Schema]]) -> dict[str, Schema]:
    options: dict[str, list[Schema]] = {}
    for name, schema in pairs:
        if schema not in options.setdefault(name, []):
            options[name].append(schema)
    return {name: either(*schemas) for name, schemas in options.items()}


def _attribute(attribute: Attribute) -> Schema:
    least, axes = attribute.minimum, [_LETTERS, integer(), list_of(either(_LETTERS, integer()))]
    by_kind = {
        "float": [number(least)],
        "int": [integer(least)],
        "choice": [{"enum": list(attribute.choices)}],
        "axes": axes,
        "letters": axes,
        "floats": [list_of(number(least)), number(least)],
        "ints": [factors(least)],
        "pairs": [list_of(list_of(integer(least), 2, 2))],
    }
    described: Schema = {"description": attribute.help}
    if attribute.default is REQUIRED:
        return either(*by_kind[attribute.kind]) | described
    return either(*by_kind[attribute.kind], NULL) | described | {"default": attribute.default}


def _common_definitions() -> dict[str, Schema]:
    return {
        "number": number_from(None),
        "non_negative": number_from(0),
        **{name: _key(name) for name in KEYS},
        "data": {"enum": list(DATA)},
        "seed": integer(0),
        "size_entries": _entries(either(integer(1), {"const": "ladder"})),
        **{f"{name}_entries": _entries(ref(name)) for name in MATRIX_KEYS},
        "tolerance": TOLERANCE_SCHEMA,
        "quantization": QUANTIZATION_SCHEMA,
        "values": list_of(either(number(), ref("values"))),
        "recipe": _recipe(),
        "input": either(ref("recipe"), {"const": "random"}),
        "optional_input": either(ref("input"), NULL),
        "literal": {
            "allOf": [ref("recipe")],
            "anyOf": [{"required": [base]} for base in LITERAL_BASES],
        },
    }


def _key(name: str) -> Schema:
    dtypes = [
        dtype.name
        for dtype in DTYPES.values()
        if (name == "output_dtype" or dtype.is_integer or not dtype.is_quantized)
        and (name == "param_dtype" or dtype != INT32)
    ]
    by_kind: dict[str, Schema] = {
        "dtype": {"enum": dtypes},
        "layout": {"type": "string", "pattern": LAYOUT_PATTERN, "examples": list(COMMON_LAYOUTS)},
        "shape": factors(1),
        "choice": {"enum": list(KEYS[name].choices)},
        "count": integer(0),
        "switch": {"type": "boolean"},
    }
    return by_kind[KEYS[name].kind]


def _recipe() -> Schema:
    one_base = {
        base: {"propertyNames": {"not": {"enum": [other for other in BASES if other != base]}}}
        for base in BASES
    }
    keys = {name: key.schema | {"description": key.help} for name, key in RECIPE_KEYS.items()}
    return mapping(keys) | {"dependencies": one_base}


def _described(properties: dict[str, Schema]) -> dict[str, Schema]:
    return {key: value | {"description": TOP_KEYS[key]} for key, value in properties.items()}
