"""A JSON Schema of the spec language, for editors. It is put together from the keys' forms."""

from collections.abc import Iterable, Mapping
from typing import Any

from normcheck._formula.expression import AXIS_LETTERS
from normcheck._ops import all_ops
from normcheck._ops.base.op import REQUIRED, Attribute, Op
from normcheck._spec import forms
from normcheck._spec.families import CASE_KEYS, FREE_PREFIX, JOIN
from normcheck._spec.fills.sources import RANDOM
from normcheck._spec.forms import NULL, Schema, array_of, either, object_of, ref
from normcheck._spec.keys import AXIS_SIZE, MATRIX_KEYS, VALUE_KEYS, attribute_form, keys_by_tensor
from normcheck._spec.recipes import RECIPE
from normcheck._spec.suites import DRAWN_SUITES

_DEFINES, _HAS_AN_OP = {"required": ["define"]}, {"required": ["op"]}
_CASES_HELP = "Each entry has a name and overrides the keys above. `standard` draws them by rule."


def spec_schema() -> Schema:
    ops = list(all_ops().values())
    built_in = {"enum": [op.name for op in ops], "enumDescriptions": [op.formula for op in ops]}
    keys = {name: key.schema for name, key in CASE_KEYS.items()}
    keys |= _nullable({name: CASE_KEYS[name] for name in (*VALUE_KEYS, "combine")})
    keys["op"] = keys["op"] | either(built_in, forms.any_name.schema)
    varied = {name: key.schema for name, key in MATRIX_KEYS.items()}
    varied |= dict.fromkeys(AXIS_LETTERS, either(AXIS_SIZE.schema, {"const": "ladder"}))
    keys["matrix"] = keys["matrix"] | {"properties": {k: _entries(v) for k, v in varied.items()}}
    cases = either(array_of(ref("case")), {"enum": list(DRAWN_SUITES)})
    any_op = _sections(ops) | _nullable(keys_by_tensor(ops)) | {"op": built_in}
    own_op = [{"if": _names(op), "then": ref(op.name)} for op in ops]
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "normcheck spec",
        **object_of(keys | {"cases": cases | {"description": _CASES_HELP}}),
        "patternProperties": {f"^{FREE_PREFIX}": {"description": "A place for anchors."}},
        "anyOf": [_HAS_AN_OP, {"required": ["cases"]}],
        # The names of an op that a spec defines are the user's own.
        "if": either(_DEFINES, _with_a_case(_DEFINES)),
        "else": {
            "allOf": [ref("any_op"), *map(_document_rule, ops)],
            "properties": {"cases": {"items": {"allOf": [ref("any_op"), *own_op]}}},
        },
        "definitions": {
            **forms.DEFINITIONS,
            "case": object_of(keys) | {"required": ["name"]},
            "any_op": {"properties": any_op},
            **{op.name: {"properties": _sections([op])} for op in ops},
        },
    }


def _nullable(keys: Mapping[str, forms.Form[Any]]) -> dict[str, Schema]:
    return {
        name: either(key.schema, NULL) | {"description": key.schema["description"]}
        for name, key in keys.items()
    }


def _document_rule(op: Op) -> Schema:
    """The top-level op governs the cases that name none, and the top level if all are such."""
    cases = {"cases": {"items": {"if": _HAS_AN_OP, "else": ref(op.name)}}}
    rule = {"properties": cases, "if": _with_a_case(_HAS_AN_OP), "else": ref(op.name)}
    return {"if": _names(op), "then": rule}


def _with_a_case(case: Schema) -> Schema:
    return {"required": ["cases"], "properties": {"cases": {"type": "array", "contains": case}}}


def _names(op: Op) -> Schema:
    return _HAS_AN_OP | {"properties": {"op": {"const": op.name}}}


def _sections(ops: list[Op]) -> dict[str, Schema]:
    """`attrs`, `inputs` and `matrix`, as any of `ops` takes them."""
    present = either(RECIPE.schema, {"const": RANDOM})
    optional = either(present, NULL)
    attrs = _united((a.name, _attribute(a)) for op in ops for a in op.attributes)
    tensors = (tensor for op in ops for tensor in op.inputs if not tensor.offered)
    inputs = _united((tensor.name, optional if tensor.optional else present) for tensor in tensors)
    own = _united([*attrs.items(), *inputs.items()])
    # The keys that the matrix of every op may have are described at the top level.
    matrix: dict[str, Schema] = {key: {} for key in (*MATRIX_KEYS, *AXIS_LETTERS)}
    matrix |= {key: _entries(entry) for key, entry in own.items()}
    name = f"({'|'.join(inputs)})"
    joined = {"patternProperties": {f"^{name}([{JOIN}]{name})+$": _entries(optional)}}
    sections = {"attrs": object_of(attrs), "inputs": object_of(inputs)}
    sections["matrix"] = object_of(matrix) | joined
    return {key: section | {"type": ["object", "null"]} for key, section in sections.items()}


def _entries(entry: Schema) -> Schema:
    """A key of the matrix. A list there is always the list of entries."""
    return {"if": {"type": "array"}, "then": array_of(entry), "else": entry}


def _united(pairs: Iterable[tuple[str, Schema]]) -> dict[str, Schema]:
    options: dict[str, list[Schema]] = {}
    for name, schema in pairs:
        if schema not in options.setdefault(name, []):
            options[name].append(schema)
    return {name: either(*schemas) for name, schemas in options.items()}


def _attribute(attribute: Attribute) -> Schema:
    schema = attribute_form(attribute).schema
    if attribute.default is not REQUIRED:
        schema = either(schema, NULL) | {"default": attribute.default}
    return schema | {"description": attribute.help}
