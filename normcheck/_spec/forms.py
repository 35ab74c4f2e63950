"""The forms that a value may have in a spec. Each is a reader together with its JSON Schema.

The place in the spec decides a value's type, never YAML's guess. A reader takes any common
spelling, while its schema offers the usual one.
"""

import itertools
import math
import re
import unicodedata
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

from normcheck._core.errors import squash, suggest
from normcheck._core.spellings import accepted_name, meant_name
from normcheck._formula.expression import AXIS_LETTERS
from normcheck._spec.nodes import Node, SpecError, duplicate_key

Schema: TypeAlias = dict[str, Any]
Parsed = TypeVar("Parsed")
Finished = TypeVar("Finished")

COMMA_ADVICE = "Write decimals with a point, not a decimal comma, and no thousands separator."
NULL: Schema = {"type": "null"}
DEFINITIONS: dict[str, Schema] = {}  # of the forms that are `shared`

_LONGEST_NAME = 1000
_INT_MAX = 2**31 - 1
_DIGITS = "[0-9]+(?:_[0-9]+)*"
_DECIMAL = re.compile(rf"[+-]?(?:{_DIGITS}(?:\.(?:{_DIGITS})?)?|\.{_DIGITS})(?:e[+-]?[0-9]+)?f?")
_POWER_OF_TWO = r"p(?:-[0-9]{1,4}|\+?[1-8]?[0-9]{1,2})f?"  # short of float64's overflow
_HEXADECIMAL = re.compile(rf"[+-]?0x[0-9a-f]{{1,16}}(?:(?:\.[0-9a-f]*)?{_POWER_OF_TWO})?")
_NON_FINITE = re.compile(r"[+-]?\.?(?:inf|infinity|nan)")
_WHOLE = re.compile(r"[+-]?(?:0|[1-9][0-9]{0,29}|0x[0-9a-f]{1,16})")
_LEADING_ZERO = re.compile(r"[+-]?0[0-9_]")
_TIMES = re.compile(r"\s*[xX\u00d7]\s*")
# YAML 1.1 tools take 1e-5 for a string, and no tool takes 1e-4f or inf for a number.
_UNSIGNED_IN_A_SCHEMA = r"((\d+\.?\d*|\.\d+)([eE][+-]?\d+)?[fF]?|\.?([iI]nf|[nN]a[nN]))"
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class Form(NamedTuple, Generic[Parsed]):
    read: Callable[..., Parsed]  # takes the node; a few take facts of their case after it
    schema: Schema

    def about(self, text: str) -> "Form[Parsed]":
        """Add the help that an editor shows."""
        return Form(self.read, self.schema | {"description": text})

    def then(self, finish: Callable[[Node, Parsed], Finished]) -> "Form[Finished]":
        """Check or convert the value after it has been read."""
        return Form(lambda node: finish(node, self.read(node)), self.schema)

    def shared(self, name: str) -> "Form[Parsed]":
        """Have the schema written only once, for a form that is nested in itself or in many."""
        DEFINITIONS[name] = self.schema
        return Form(self.read, ref(name))


def form(schema: Schema) -> Callable[[Callable[..., Parsed]], Form[Parsed]]:
    """Make the decorated reader a form with this schema."""
    return lambda read: Form(read, schema)


def ref(name: str) -> Schema:
    return {"$ref": f"#/definitions/{name}"}


def either(*options: Schema) -> Schema:
    return options[0] if len(options) == 1 else {"anyOf": list(options)}


def array_of(entry: Schema, count: int | None = None) -> Schema:
    lengths = {"minItems": count, "maxItems": count} if count else {"minItems": 1}
    return {"type": "array", "items": entry, **lengths}


def object_of(properties: Mapping[str, Schema], others: Schema | bool = False) -> Schema:
    return {"type": "object", "properties": properties, "additionalProperties": others}


def text(node: Node, what: str) -> str:
    if node.text is None:
        stray_list = node.items is not None and "matrix" not in node.key
        advice = " To try several, list them under matrix." if stray_list else ""
        raise node.error(f"expected {what}, not {node}.{advice}")
    if not node.text.strip():
        raise node.error(f"the value is missing. Give {what}.")
    return node.text.strip()


@form({"type": ["string", "number"]})
def any_name(node: Node) -> str:
    """Accents are composed, as editors differ in that and random data depend on it."""
    spelling = unicodedata.normalize("NFC", text(node, "a name"))
    if "\0" in spelling or len(spelling) > _LONGEST_NAME:
        raise node.error(f"a name has at most {_LONGEST_NAME} characters, and no NUL among them.")
    return spelling


@form({"type": "boolean"})
def boolean(node: Node) -> bool:
    spelling = text(node, "true or false").lower()
    if spelling not in _BOOLEANS:
        raise node.error(f"must be true or false, not '{node}'.")
    return _BOOLEANS[spelling]


# Words whose nearest valid name would mislead, each after an option that tells which key it is.
_OTHERWISE_WRITTEN = (
    ("clamp", {"relu6"}, "write activation: clamp and activation_args: [0, 6]"),
    ("hard", {"random", "plain", "normal"}, "data, leave `data` out or write null"),
)


def choice(options: Sequence[str]) -> Form[str]:
    def read(node: Node) -> str:
        spelling = text(node, f"one of {', '.join(options)}")
        for option in options:
            if squash(option) == squash(spelling):
                return option
        for beside, words, advice in _OTHERWISE_WRITTEN:
            if beside in options and squash(spelling) in words:
                raise node.error(f"for {node} {advice}.")
        raise node.error(f"unknown value '{node}'. {suggest(spelling, options)}")

    return Form(read, {"enum": list(options)})


@form({"type": ["number", "string"], "pattern": f"^[+-]?{_UNSIGNED_IN_A_SCHEMA}$"})
def any_number(node: Node) -> float:
    """Infinities and NaN are included."""
    spelling = text(node, "a number").lower().replace("\u2212", "-")
    if _DECIMAL.fullmatch(spelling):
        if _LEADING_ZERO.match(spelling):
            raise node.error(
                f"'{node}' has a leading zero, which some read as octal. Remove the zero. "
                f"If it follows a comma inside one number: {COMMA_ADVICE}"
            )
        value = float(spelling.removesuffix("f"))
        if math.isinf(value):
            raise node.error(f"'{node}' is too large for float64. For an infinity write inf.")
        if value == 0 and re.search("[1-9]", spelling.partition("e")[0]):
            raise node.error(f"'{node}' is too small for float64, and would be zero. Write 0.")
        return value
    if _NON_FINITE.fullmatch(spelling):
        return math.nan if "nan" in spelling else float(spelling.replace(".", ""))
    if _HEXADECIMAL.fullmatch(spelling):
        return float.fromhex(spelling.removesuffix("f") if "p" in spelling else spelling)
    advice = COMMA_ADVICE if "," in spelling else "Write it like 3, -0.5 or 1e-5."
    raise node.error(f"'{node}' is not a number. {advice}")


def number(least: float | None = None, may_be_infinite: bool = False) -> Form[float]:
    def checked(node: Node, value: float) -> float:
        if math.isnan(value):
            raise node.error("must be a number, not NaN.")
        if least is not None and value < least:
            rule = "must not be negative" if least == 0 else f"must be at least {least:g}"
            raise node.error(f"{rule}, but is {node}.")
        if math.isinf(value) and not may_be_infinite:
            raise node.error(f"must be a finite number, not {node}.")
        return value

    schema = any_number.schema | ({} if least is None else {"minimum": least})
    if least is not None and least >= 0:
        schema["pattern"] = rf"^\+?{_UNSIGNED_IN_A_SCHEMA}$"
    name = "number" if least is None else f"number_from_{least:g}"
    return Form(any_number.then(checked).read, schema).shared(name)


def integer(least: float | None = None, most: int = _INT_MAX) -> Form[int]:
    lowest = -most - 1 if least is None else int(least)

    def read(node: Node) -> int:
        spelling = text(node, "a whole number").lower()
        if _WHOLE.fullmatch(spelling):
            value = int(spelling, 0)
        elif (real := any_number.read(node)).is_integer():
            value = int(real)
        else:
            raise node.error(f"must be a whole number, not {node}.")
        if not lowest <= value <= most:
            rule = f"at least {lowest}" if value < lowest else f"at most {most}"
            raise node.error(f"must be {rule}, but is {node}.")
        return value

    return Form(read, {"type": "integer", "minimum": lowest})


def items(node: Node, example: str, count: int | None = None) -> list[Node]:
    """The entries of a list that is not empty, or has exactly `count`."""
    if not node.items or count not in (None, len(node.items)):
        suspect = any(tight_commas(node)) or "," in (node.text or "")
        advice = f" {COMMA_ADVICE}" if suspect and count else ""
        raise node.error(f"expected a list such as {example}, not '{node}'.{advice}")
    return node.items


def list_of(
    entry: Form[Parsed], example: str, count: int | None = None
) -> Form[tuple[Parsed, ...]]:
    schema = array_of(entry.schema, count)
    return Form(lambda node: tuple(map(entry.read, items(node, example, count))), schema)


def one_or_more(entry: Form[Parsed], example: str) -> Form[tuple[Parsed, ...]]:
    """A list, whose brackets may be left out if it has one entry."""
    listed = list_of(entry, example)
    schema = either(listed.schema, entry.schema)
    return Form(lambda n: (entry.read(n),) if n.items is None else listed.read(n), schema)


def factors(entry: Form[int], example: str) -> Form[tuple[int, ...]]:
    """A list, which may also be written like 2x3x4."""

    def read(node: Node) -> tuple[int, ...]:
        parts = [Node(node.line, node.key, n) for n in _TIMES.split((node.text or "").strip())]
        return tuple(map(entry.read, parts if parts[1:] else items(node, example)))

    listed = array_of(entry.schema) | {"maxItems": len(AXIS_LETTERS)}
    return Form(read, either(listed, {"type": "string", "pattern": r"^\d+(x\d+)+$"}))


def tight_commas(node: Node) -> list[bool]:
    """For each comma of a list, whether it stands directly between digits."""
    return [
        left.text is not None
        and left.text.lstrip("+-").isdigit()
        and (right.text or "")[:1].isdigit()
        and right.start == left.start + len(left.text) + 1
        for left, right in itertools.pairwise(node.items or ())
    ]


def without_decimal_commas(node: Node, entries: Parsed) -> Parsed:
    """Refuse a list such as [0,9, 0,99], which would otherwise pass as four numbers."""
    tight = tight_commas(node)
    if any(tight) and not all(tight) and not any(map(all, itertools.pairwise(tight))):
        raise node.error(
            f"some commas here look like decimal commas. {COMMA_ADVICE} "
            "If they separate entries, put a space after each."
        )
    return entries


def named(
    node: Node, resolve: Callable[[Node], str | None], example: str = "{key: value}"
) -> dict[str, Node]:
    """A mapping's values, under the names that `resolve` gives their keys. None skips a key."""
    if node.entries is None and not node.is_null:
        raise node.error(f"expected a mapping such as {example}, not '{node}'.")
    values: dict[str, Node] = {}
    own_keys: dict[str, Node] = {}
    for key, value, is_merged in (node.entries or {}).values():
        name = resolve(key)
        if name is None or (is_merged and name in values):
            continue
        if not is_merged and own_keys.setdefault(name, key) is not key:
            raise duplicate_key(key, own_keys[name])
        values[name] = value
    return values


def fields(node: Node, known: Collection[str], what: str = "key") -> dict[str, Node]:
    """A mapping's values, all of whose keys must be among `known`."""

    def resolve(key: Node) -> str:
        name = accepted_name(key.text or "", known)
        if name is None:
            raise unknown_key(key, known, what)
        return name

    return named(node, resolve, f"{{{next(iter(known))}: ...}}")


def record(
    forms: Mapping[str, Form[Any]], what: str = "key", required: Mapping[str, str] = {}
) -> Form[dict[str, Any]]:
    """A mapping with some of these keys. Each `required` one comes with an example of its value."""

    def read(node: Node) -> dict[str, Any]:
        parts = fields(node, forms, what)
        for key in required:
            if key not in parts:
                raise node.error(
                    f"the key '{key}' is missing, and this needs {' and '.join(required)}. "
                    f"Add one, such as {key}: {required[key]}."
                )
        return {key: forms[key].read(part) for key, part in parts.items()}

    schema = object_of({key: each.schema for key, each in forms.items()})
    return Form(read, schema | {"required": list(required)} if required else schema)


def by_axis(entry: Form[Any]) -> Form[dict[str, Any]]:
    def resolve(key: Node) -> str:
        letter = axis_letter(key.text or "")
        if letter is None:
            raise unknown_key(key, list(AXIS_LETTERS), "axis")
        return letter

    def read(node: Node) -> dict[str, Any]:
        return {axis: entry.read(part) for axis, part in named(node, resolve, "{C: ...}").items()}

    return Form(read, object_of(dict.fromkeys(AXIS_LETTERS, entry.schema)))


def axis_letter(spelling: str) -> str | None:
    """As in layouts, B stands for N and L for W."""
    letter = {"B": "N", "L": "W"}.get(spelling.upper(), spelling.upper())
    return letter if len(letter) == 1 and letter in AXIS_LETTERS else None


def unknown_key(key: Node, known: Collection[str], what: str) -> SpecError:
    spelling = key.text or ""
    if spelling[:1].isdigit():
        advice = f"It seems to be the end of a number. {COMMA_ADVICE}"
    elif ":" in spelling or "=" in spelling:
        advice = "Write key: value, with a colon and a space."
    elif not spelling.isprintable():
        advice = f"It holds an invisible character: {spelling[:40]!a}. Use plain spaces."
    elif meant := meant_name(spelling, known):
        advice = f"Did you mean '{meant}'?"
    else:
        advice = suggest(spelling[:60], known) if known else "There are none."
    return key.error(f"unknown {what} '{key}'. {advice}")
