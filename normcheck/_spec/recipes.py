"""Recipes for tensors, as they are written."""

import hashlib
import math
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from normcheck._core.dtypes import Array
from normcheck._core.errors import suggest
from normcheck._spec import scalars
from normcheck._spec.fills import Overwrite, Recipe, sources
from normcheck._spec.fills.fill import Pattern
from normcheck._spec.nodes import Node, once

BASES = ("normal", "uniform", "constant", "values", "file", "ramp", "choice", "integers")
CHANGES = ("scale", "shift", "clip", "set")
_KEYS = (*BASES, *CHANGES, "name")


@dataclass(eq=False)
class Folder:
    """Where a spec lies, and the files that it reads from there."""

    path: Path
    files: dict[str, sources.NpyFile] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Draft:
    """A recipe that has not met its tensor yet."""

    parts: dict[str, Node]
    base: str | None  # the key of the source; None where the tensor's default is meant
    source: sources.Source | None
    scale: Pattern
    shift: Pattern
    clip: tuple[float, ...]
    overwrites: tuple[Overwrite, ...]

    def recipe(self, default: sources.Source) -> Recipe:
        return Recipe(self.source or default, self.scale, self.shift, self.clip, self.overwrites)


@once
def read_draft(node: Node, folder: Folder) -> Draft:
    if node.entries is None and (node.text or "").lower() not in ("random", "default"):
        raise node.error(f"'{node}' is no recipe. {_recipe_advice(node)}")
    parts = {} if node.entries is None else scalars.fields(node, _KEYS)
    bases = (key for key in parts if key in BASES)
    base, others = next(bases, None), list(bases)
    if others:
        raise node.error(f"a recipe has one base, but here are {base} and {others[0]}. Keep one.")
    return Draft(
        parts,
        base,
        None if base is None else _source(base, parts[base], folder),
        _pattern(parts["scale"]) if "scale" in parts else (),
        _pattern(parts["shift"]) if "shift" in parts else (),
        _clip(parts["clip"]) if "clip" in parts else (),
        _overwrites(parts["set"]) if "set" in parts else (),
    )


@once
def recipe_label(node: Node, folder: Folder) -> str:
    """A recipe as it stands in a case's id. What is too long to spell out becomes a digest."""
    if node.is_null:
        return "null"
    draft = read_draft(node, folder)
    if "name" in draft.parts:
        return scalars.name(draft.parts["name"])
    label = draft.base or "random"
    changes = (draft.scale, draft.shift, draft.clip, draft.overwrites)
    rest = repr(changes).encode() if any(changes) else b""
    match draft.source:
        case sources.Values(values):
            rest += values.astype("<f8").tobytes()
        case sources.NpyFile():
            label += ":" + _relative_path(draft.parts["file"])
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
    if (node.text or "").lower().endswith(".npy"):
        return f"Write {{file: {node}}}."
    return "Write random, or a mapping such as {normal: [0, 1]}, {constant: 3} or {values: [...]}."


def _source(base: str, node: Node, folder: Folder) -> sources.Source:
    match base:
        case "normal":
            return _normal(node)
        case "uniform":
            return sources.Uniform(*_ascending(node, _ends(node, "[low, high]")))
        case "ramp":
            return sources.Ramp(*_ends(node, "[first, last]"))
        case "integers":
            low, high = map(scalars.integer, scalars.items(node, "[low, high]", 2))
            _ascending(node, (low, high))
            return sources.Integers(low, high)
        case "constant":
            return sources.Constant(scalars.number(node))
        case "choice":
            scalars.refuse_decimal_commas(node)
            return sources.Choice(tuple(map(scalars.number, scalars.items(node, "[0, 0, 1]"))))
        case "values":
            return sources.Values(_values(node))
    return _file(node, folder)


def _normal(node: Node) -> sources.Normal:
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
            raise entry.error(
                f"the nested lists are uneven: {entry} has the shape {list(row.shape)}, and the "
                f"first {list(rows[0].shape)}. Make them equal. {scalars.COMMA_ADVICE * commas}"
            )
    return np.stack(rows)


def _relative_path(node: Node) -> str:
    return scalars.text(node, "the path of a .npy file").replace("\\", "/")


def _file(node: Node, folder: Folder) -> sources.NpyFile:
    relative = _relative_path(node)
    path = folder.path / relative
    try:
        found = path.is_file()
        nearby = [] if found else sorted(other.name for other in path.parent.glob("*.npy"))
    except (OSError, ValueError):
        found, nearby = False, []
    if not found:
        advice = suggest(path.name, nearby[:20]) if nearby else ""
        raise node.error(f"there is no file {path}. The path is relative to the spec. {advice}")
    return folder.files.setdefault(relative, sources.NpyFile(path.absolute()))


def _by_axis(node: Node, example: str) -> list[tuple[str, Node]]:
    """In logical order, so that the order of the keys changes no rounding and no id."""

    def resolve(key: Node) -> str:
        letter = scalars.axis_letter(key.text or "")
        if letter is None:
            raise scalars.unknown_key(key, list(scalars.AXIS_LETTERS), "axis")
        return letter

    values = scalars.named(node, resolve, example)
    return [(letter, values[letter]) for letter in scalars.AXIS_LETTERS if letter in values]


def _pattern(node: Node) -> Pattern:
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
