"""Typed values from nodes. The place in the spec decides the type, never YAML's guess."""

import itertools
import math
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Sequence

from normcheck._core.dtypes import DType, parse_dtype
from normcheck._core.errors import squash, suggest
from normcheck._core.layouts import Layout, parse_layout
from normcheck._core.spellings import accepted_name, meant_name
from normcheck._spec.nodes import Node, SpecError, duplicate_key, once

AXIS_LETTERS = "NCDHW"
MAX_NAME = 1000
INT_MAX = 2**31 - 1
COMMA_ADVICE = "Write decimals with a point, not a decimal comma, and no thousands separator."

_DIGITS = "[0-9]+(?:_[0-9]+)*"
_DECIMAL = re.compile(rf"[+-]?(?:{_DIGITS}(?:\.(?:{_DIGITS})?)?|\.{_DIGITS})(?:e[+-]?[0-9]+)?f?")
_POWER_OF_TWO = r"p(?:-[0-9]{1,4}|\+?[1-8]?[0-9]{1,2})f?"  # short of float64's overflow
_HEXADECIMAL = re.compile(rf"[+-]?0x[0-9a-f]{{1,16}}(?:(?:\.[0-9a-f]*)?{_POWER_OF_TWO})?")
_NON_FINITE = re.compile(r"[+-]?\.?(?:inf|infinity|nan)")
_WHOLE = re.compile(r"[+-]?(?:0|[1-9][0-9]{0,29}|0x[0-9a-f]{1,16})")
_LEADING_ZERO = re.compile(r"[+-]?0[0-9_]")
_TIMES = re.compile(r"\s*[xX\u00d7]\s*")
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def text(node: Node, what: str) -> str:
    if node.text is None:
        stray_list = node.items is not None and "matrix" not in node.key
        advice = " To try several, list them under matrix." if stray_list else ""
        raise node.error(f"expected {what}, not {node}.{advice}")
    if not node.text.strip():
        raise node.error(f"the value is missing. Give {what}.")
    return node.text.strip()


def name(node: Node) -> str:
    """Any text. Accents are composed, as editors differ in that and random data depend on it."""
    spelling = unicodedata.normalize("NFC", text(node, "a name"))
    if "\0" in spelling or len(spelling) > MAX_NAME:
        raise node.error(f"a name has at most {MAX_NAME} characters, and no NUL among them.")
    return spelling


def number(node: Node) -> float:
    """Any number, infinities and NaN included."""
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


def bound(node: Node, minimum: float | None = None) -> float:
    """A number that may be infinite, to leave one side of a range open."""
    value = number(node)
    if math.isnan(value):
        raise node.error("must be a number, not NaN.")
    if minimum is not None and value < minimum:
        rule = "must not be negative" if minimum == 0 else f"must be at least {minimum:g}"
        raise node.error(f"{rule}, but is {node}.")
    return value


def finite(node: Node, minimum: float | None = None) -> float:
    value = bound(node, minimum)
    if math.isinf(value):
        raise node.error(f"must be a finite number, not {node}.")
    return value


def integer(node: Node, minimum: float | None = None, maximum: int = INT_MAX) -> int:
    spelling = text(node, "a whole number").lower()
    if _WHOLE.fullmatch(spelling):
        value = int(spelling, 0)
    elif (real := number(node)).is_integer():
        value = int(real)
    else:
        raise node.error(f"must be a whole number, not {node}.")
    minimum = -maximum - 1 if minimum is None else int(minimum)
    if value < minimum:
        raise node.error(f"must be at least {minimum}, but is {node}.")
    if value > maximum:
        raise node.error(f"must be at most {maximum}, but is {node}.")
    return value


def boolean(node: Node) -> bool:
    spelling = text(node, "true or false").lower()
    if spelling not in _BOOLEANS:
        raise node.error(f"must be true or false, not '{node}'.")
    return _BOOLEANS[spelling]


def choice(node: Node, choices: Sequence[str]) -> str:
    spelling = text(node, f"one of {', '.join(choices)}")
    for option in choices:
        if squash(option) == squash(spelling):
            return option
    if squash(spelling) == "relu6" and "clamp" in choices:  # the nearest name is another function
        raise node.error(f"for {node} write activation: clamp and activation_args: [0, 6].")
    raise node.error(f"unknown value '{node}'. {suggest(spelling, choices)}")


@once
def dtype(node: Node) -> DType:
    with node.blamed():
        return parse_dtype(text(node, "a dtype such as float32"))


@once
def layout(node: Node, rank: int | None, itemsize: int = 2) -> Layout:
    with node.blamed():
        return parse_layout(text(node, "a layout such as NHWC"), rank, itemsize)


def axis_letter(spelling: str) -> str | None:
    """As in layouts, B stands for N and L for W."""
    letter = {"B": "N", "L": "W"}.get(spelling.upper(), spelling.upper())
    return letter if len(letter) == 1 and letter in AXIS_LETTERS else None


def items(node: Node, example: str, count: int | None = None) -> list[Node]:
    """The entries of a list that is not empty, or has exactly `count`."""
    if not node.items or count not in (None, len(node.items)):
        suspect = has_tight_comma(node) or "," in (node.text or "")
        advice = f" {COMMA_ADVICE}" if suspect and count else ""
        raise node.error(f"expected a list such as {example}, not '{node}'.{advice}")
    return node.items


def factors(node: Node, example: str) -> list[Node]:
    """The entries of a list, which may also be written like 2x3x4."""
    parts = _TIMES.split((node.text or "").strip())
    if len(parts) == 1:
        return items(node, example)
    return [Node(node.line, node.key, part) for part in parts]


def has_tight_comma(node: Node) -> bool:
    return any(_tight_commas(node))


def refuse_decimal_commas(node: Node) -> None:
    """Refuse a list such as [0,9, 0,99], which would otherwise pass as four numbers."""
    tight = _tight_commas(node)
    if any(tight) and not all(tight) and not any(map(all, itertools.pairwise(tight))):
        raise node.error(
            f"some commas here look like decimal commas. {COMMA_ADVICE} "
            "If they separate entries, put a space after each."
        )


def _tight_commas(node: Node) -> list[bool]:
    """For each comma of a list, whether it stands directly between digits."""
    return [
        left.text is not None
        and left.text.lstrip("+-").isdigit()
        and (right.text or "")[:1].isdigit()
        and right.start == left.start + len(left.text) + 1
        for left, right in itertools.pairwise(node.items or ())
    ]


def named(
    node: Node, resolve: Callable[[Node], str | None], example: str = "{key: value}"
) -> dict[str, Node]:
    """A mapping's values, under the names that `resolve` gives their keys. None skips a key."""
    if node.entries is None:
        if node.is_null:
            return {}
        raise node.error(f"expected a mapping such as {example}, not '{node}'.")
    values: dict[str, Node] = {}
    own_keys: dict[str, Node] = {}
    for entry in node.entries.values():
        name = resolve(entry.key)
        if name is None or (entry.merged and name in values):
            continue
        if not entry.merged and own_keys.setdefault(name, entry.key) is not entry.key:
            raise duplicate_key(entry.key, own_keys[name])
        values[name] = entry.value
    return values


def fields(node: Node, known: Collection[str], what: str = "key") -> dict[str, Node]:
    """A mapping's values, all of whose keys must be among `known`."""

    def resolve(key: Node) -> str:
        name = accepted_name(key.text or "", known)
        if name is None:
            raise unknown_key(key, known, what)
        return name

    return named(node, resolve, f"{{{next(iter(known))}: ...}}")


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


def show(value: float) -> str:
    """The shortest spelling that reads back as the same number."""
    return repr(value).removesuffix(".0")


def joined(values: Iterable[float], separator: str = ":") -> str:
    return separator.join(map(show, values))
