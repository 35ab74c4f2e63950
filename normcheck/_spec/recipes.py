"""Recipes for tensors, as they are written."""

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from normcheck._core.dtypes import Array
from normcheck._spec import scalars
from normcheck._spec.data_files import SUFFIXES, Folder, read_file, written_path
from normcheck._spec.fills import Overwrite, Recipe, sources
from normcheck._spec.fills.fill import AxisPattern
from normcheck._spec.nodes import Node, once
from normcheck._spec.schema_parts import (
    NAME,
    Schema,
    either,
    integer,
    list_of,
    mapping,
    number,
    ref,
)


@dataclass(frozen=True, eq=False)
class WrittenRecipe:
    """A recipe as the spec has it, before it is held against the shape and dtype of a tensor."""

    parts: dict[str, Node]
    base: str | None  # the key of the source; None where the tensor's default is meant
    source: sources.Source | None
    changes: tuple[Any, ...]  # one for each of CHANGES; empty where it is not given

    def recipe(self, default: sources.Source) -> Recipe:
        return Recipe(self.source or default, *self.changes)


class RecipeKey(NamedTuple):
    read: Callable[..., Any]  # from its node; a base is given the spec's folder too
    schema: Schema
    help: str


def asks_for_default(node: Node) -> bool:
    return (node.text or "").lower() in ("random", "default")


@once
def read_recipe(node: Node, folder: Folder) -> WrittenRecipe:
    if node.entries is None and not asks_for_default(node):
        raise node.error(f"'{node}' is no recipe. {_recipe_advice(node)}")
    parts = {} if node.entries is None else scalars.fields(node, RECIPE_KEYS)
    bases = [key for key in parts if key in BASES]
    if len(bases) > 1:
        raise node.error(
            f"a recipe has one base, but here are {bases[0]} and {bases[1]}. Keep one."
        )
    base = bases[0] if bases else None
    source = BASES[base].read(parts[base], folder) if base else None
    changes = tuple(key.read(parts[name]) if name in parts else () for name, key in CHANGES.items())
    return WrittenRecipe(parts, base, source, changes)


@once
def recipe_label(node: Node, folder: Folder) -> str:
    """A recipe as it stands in a case's id. What is too long to spell out becomes a digest."""
    if node.is_null:
        return "null"
    as_written = read_recipe(node, folder)
    if "name" in as_written.parts:
        return str(_LABEL.read(as_written.parts["name"]))
    label = as_written.base or "random"
    rest = repr(as_written.changes).encode() if any(as_written.changes) else b""
    match as_written.source:
        case sources.Values(values):
            rest += values.astype("<f8").tobytes()
        case sources.File():
            label += ":" + written_path(as_written.parts["file"])
        case sources.Choice(options):
            label += ":" + scalars.joined(options)
        case sources.Normal(a, b) | sources.Uniform(a, b) | sources.Ramp(a, b):
            label += ":" + scalars.joined((a, b))
        case sources.Integers(low, high):
            label += ":" + scalars.joined((low, high))
        case sources.Constant(value):
            label += ":" + scalars.show(value)
    return f"{label}+{hashlib.sha256(rest).hexdigest()[:8]}" if rest else label


def _recipe_advice(node: Node) -> str:
    if node.items is not None:
        return "For literal numbers write {values: [...]}."
    if (node.text or "").lower().endswith(SUFFIXES):
        return f"Write {{file: {node}}}."
    return "Write random, or a mapping such as {normal: [0, 1]}, {constant: 3} or {values: [...]}."


def _uniform(node: Node, _: Folder) -> sources.Uniform:
    return sources.Uniform(*_ascending(node, _ends(node, "[low, high]")))


def _ramp(node: Node, _: Folder) -> sources.Ramp:
    return sources.Ramp(*_ends(node, "[first, last]"))


def _integers(node: Node, _: Folder) -> sources.Integers:
    low, high = map(scalars.integer, scalars.items(node, "[low, high]", 2))
    _ascending(node, (low, high))
    return sources.Integers(low, high)


def _constant(node: Node, _: Folder) -> sources.Constant:
    return sources.Constant(scalars.number(node))


def _choice(node: Node, _: Folder) -> sources.Choice:
    scalars.refuse_decimal_commas(node)
    return sources.Choice(tuple(map(scalars.number, scalars.items(node, "[0, 0, 1]"))))


def _literal(node: Node, _: Folder) -> sources.Values:
    return sources.Values(_values(node))


def _normal(node: Node, _: Folder) -> sources.Normal:
    mean, std = scalars.items(node, "[mean, std]", 2)
    source = sources.Normal(scalars.finite(mean), scalars.finite(std, 0))
    _refuse_overflow(node, source.extent.low, source.extent.high)
    return source


def _refuse_overflow(node: Node, first: float, last: float) -> None:
    if math.isinf(last - first):
        raise node.error(f"{node} spans more than float64 can hold. Narrow it.")


def _ends(node: Node, example: str) -> tuple[float, float]:
    first, last = map(scalars.finite, scalars.items(node, example, 2))
    _refuse_overflow(node, first, last)
    return first, last


def _ascending(node: Node, ends: tuple[float, float]) -> tuple[float, float]:
    if ends[0] > ends[1]:
        raise node.error(f"{node} runs backwards. Write [low, high].")
    return ends


def _clip(node: Node) -> tuple[float, float]:
    low, high = map(scalars.bound, scalars.items(node, "[low, high]", 2))
    if low == math.inf or high == -math.inf:
        raise node.error(f"{node} leaves no finite value. Write [low, high].")
    return _ascending(node, (low, high))


@once
def _values(node: Node) -> Array:
    entries = scalars.items(node, "[1, 2, 3]")
    if all(entry.items is None for entry in entries):
        return np.array([scalars.number(entry) for entry in entries])
    rows = [_values(entry) for entry in entries]
    for entry, row in zip(entries, rows, strict=True):
        if row.shape != rows[0].shape:
            commas = scalars.has_tight_comma(entry) or scalars.has_tight_comma(entries[0])
            advice = scalars.COMMA_ADVICE if commas else ""
            raise entry.error(
                f"the nested lists are uneven: {entry} has the shape {list(row.shape)}, and the "
                f"first {list(rows[0].shape)}. Make them equal. {advice}"
            )
    return np.stack(rows)


def _by_axis(node: Node, example: str) -> list[tuple[str, Node]]:
    """In logical order, so that the order of the keys changes no rounding and no id."""

    def resolve(key: Node) -> str:
        letter = scalars.axis_letter(key.text or "")
        if letter is None:
            raise scalars.unknown_key(key, list(scalars.AXIS_LETTERS), "axis")
        return letter

    values = scalars.named(node, resolve, example)
    return [(letter, values[letter]) for letter in scalars.AXIS_LETTERS if letter in values]


def _pattern(node: Node) -> AxisPattern:
    pattern = []
    for letter, numbers in _by_axis(node, "{C: [1, 10]}"):
        scalars.refuse_decimal_commas(numbers)
        entries = [numbers] if numbers.text else scalars.items(numbers, "[1, 10]")
        pattern.append((letter, tuple(map(scalars.finite, entries))))
    return tuple(pattern)


def _overwrites(node: Node) -> tuple[Overwrite, ...]:
    example = "{at: {N: 1, C: -1}, value: nan}"
    overwrites = []
    for entry in [node] if node.entries else scalars.items(node, f"[{example}]"):
        parts = scalars.fields(entry, ("at", "value"))
        if len(parts) < 2:
            raise entry.error(f"each entry needs at and value, as in {example}.")
        at = tuple((a, scalars.integer(i)) for a, i in _by_axis(parts["at"], "{N: 1, C: -1}"))
        overwrites.append(Overwrite(at, scalars.number(parts["value"])))
    return tuple(overwrites)


_PAIR = list_of(number(), 2, 2)
_PATTERN = mapping(dict.fromkeys(scalars.AXIS_LETTERS, either(list_of(number()), number())))
_PLACE = mapping(dict.fromkeys(scalars.AXIS_LETTERS, integer()))
_OVERWRITE = mapping({"at": _PLACE, "value": number()}) | {"required": ["at", "value"]}
_OVERWRITES = either(list_of(_OVERWRITE), _OVERWRITE)
_FILE_HELP = "Relative to the spec: x.npy, x.bin[:DTYPE], a.npz[:NAME] or a.safetensors[:NAME]."

BASES = {
    "normal": RecipeKey(_normal, _PAIR, "[mean, std]"),
    "uniform": RecipeKey(_uniform, _PAIR, "[low, high]"),
    "constant": RecipeKey(_constant, number(), "One value everywhere."),
    "values": RecipeKey(_literal, ref("values"), "Flat or nested, in the order of `layout`."),
    "file": RecipeKey(read_file, {"type": "string"}, _FILE_HELP),
    "ramp": RecipeKey(_ramp, _PAIR, "[first, last], evenly over the tensor in logical order."),
    "choice": RecipeKey(_choice, list_of(number()), "Each entry is equally likely."),
    "integers": RecipeKey(_integers, list_of(integer(), 2, 2), "[low, high], both included."),
}
# In the order of Recipe's fields.
CHANGES = {
    "scale": RecipeKey(_pattern, _PATTERN, "Factors that repeat along an axis."),
    "shift": RecipeKey(
        _pattern, _PATTERN, "Offsets that repeat along an axis, added after `scale`."
    ),
    "clip": RecipeKey(_clip, _PAIR, "[low, high], applied after `shift`."),
    "set": RecipeKey(_overwrites, _OVERWRITES, "Elements or slices to overwrite, last."),
}
_LABEL = RecipeKey(scalars.name, NAME, "Stands for this matrix entry in the id.")
RECIPE_KEYS = {**BASES, **CHANGES, "name": _LABEL}
