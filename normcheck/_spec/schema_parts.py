"""The building blocks of the JSON Schema, with which a key's module describes its own value."""

from typing import Any, TypeAlias

Schema: TypeAlias = dict[str, Any]

NULL: Schema = {"type": "null"}
NAME: Schema = {"type": ["string", "number"]}
LAYOUT_PATTERN = (
    r"^([NBCDHWL]{1,5}(\d+[ncdhw]?)*|NC\d+(DHW|HW|W)?\d+(-compact)?|nC(dhw|hw|w)?\d+c"
    r"|ND?C1HWC0|FRACTAL_NZ|channels_(first|last))$"
)
# YAML 1.1 tools take 1e-5 for a string, and no tool takes 1e-4f or inf for a number.
_UNSIGNED = r"((\d+\.?\d*|\.\d+)([eE][+-]?\d+)?[fF]?|\.?([iI]nf|[nN]a[nN]))"


def ref(name: str) -> Schema:
    return {"$ref": f"#/definitions/{name}"}


def either(*options: Schema) -> Schema:
    return options[0] if len(options) == 1 else {"anyOf": list(options)}


def mapping(properties: dict[str, Schema]) -> Schema:
    return {"type": "object", "properties": properties, "additionalProperties": False}


def list_of(entry: Schema, least: int = 1, most: int | None = None) -> Schema:
    schema = {"type": "array", "items": entry, "minItems": least}
    return schema | {"maxItems": most} if most else schema


def integer(least: float | None = None) -> Schema:
    return {"type": "integer"} | ({} if least is None else {"minimum": least})


def factors(least: float | None) -> Schema:
    return either(list_of(integer(least), 1, 5), {"type": "string", "pattern": r"^\d+(x\d+)+$"})


def number(least: float | None = None) -> Schema:
    if least in (None, 0):
        return ref("number" if least is None else "non_negative")
    return number_from(least)


def number_from(least: float | None) -> Schema:
    sign = "[+-]?" if least is None or least < 0 else r"\+?"
    return integer(least) | {"type": ["number", "string"], "pattern": f"^{sign}{_UNSIGNED}$"}
