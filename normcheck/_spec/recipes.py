"""Recipes as a spec writes them, and the checks that one fits its tensor."""

import hashlib
import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from normcheck._core.boxes import Shape, box_shape, split
from normcheck._core.case import Case, Slot
from normcheck._core.dtypes import FLOAT64, Array, DType
from normcheck._core.layouts import Layout
from normcheck._formula.expression import AXIS_LETTERS
from normcheck._ops.base.op import Op, TensorSpec
from normcheck._spec import forms
from normcheck._spec.data_files import SUFFIXES, Folder
from normcheck._spec.fills import sources
from normcheck._spec.fills.sources import NORMAL_TAIL, RANDOM, Extent, Fill, Recipe
from normcheck._spec.forms import Form, any_number, by_axis, either, form, list_of, number
from normcheck._spec.nodes import Node, once

_LITERAL_BASES = ("values", "file", "constant")


def label_of(value: object) -> str:
    """A value as it stands in a case's id. A number has the shortest spelling that reads back."""
    match value:
        case None | bool():
            return "null" if value is None else str(value).lower()
        case float():
            return repr(value).removesuffix(".0")
        case Recipe():
            return value.label
        case (float(), *_):
            return _joined(value)
        case tuple():  # sizes, or a start and an end for each axis
            return "x".join(_joined(n) if isinstance(n, tuple) else str(n) for n in value)
    return str(value)


def _joined(numbers: Iterable[object]) -> str:
    return ":".join(map(label_of, numbers))


def _within_float64(node: Node, ends: tuple[float, ...]) -> tuple[float, ...]:
    if math.isinf(ends[1] - ends[0]):
        raise node.error(f"{node} spans more than float64 can hold. Narrow it.")
    return ends


def _ascending(node: Node, ends: tuple[float, ...]) -> tuple[float, ...]:
    if ends[0] > ends[1]:
        raise node.error(f"{node} runs backwards. Write [low, high].")
    if ends[0] == math.inf or ends[1] == -math.inf:
        raise node.error(f"{node} leaves no finite value. Write [low, high].")
    return ends


def _normal(node: Node, mean_and_std: tuple[float, ...]) -> tuple[float, ...]:
    if mean_and_std[1] < 0:
        raise node.error(f"std must not be negative, but is {mean_and_std[1]:g}.")
    _within_float64(node, _tails(*mean_and_std))
    return mean_and_std


def _tails(mean: float, std: float) -> tuple[float, float]:
    return mean - NORMAL_TAIL * std, mean + NORMAL_TAIL * std


@form(forms.array_of(either(any_number.schema, forms.ref("values"))))
def _values(node: Node) -> Array:
    entries = forms.items(node, "[1, 2, 3]")
    if all(entry.items is None for entry in entries):
        return np.array([any_number.read(entry) for entry in entries])
    rows = [_values.read(entry) for entry in entries]
    for entry, row in zip(entries, rows, strict=True):
        if row.shape != rows[0].shape:
            commas = forms.tight_commas(entry) + forms.tight_commas(entries[0])
            advice = forms.COMMA_ADVICE if any(commas) else ""
            raise entry.error(
                f"the nested lists are uneven: {entry} has the shape {list(row.shape)}, and the "
                f"first {list(rows[0].shape)}. Make them equal. {advice}"
            )
    return np.stack(rows)


@form({"type": "string"})
def _path(node: Node) -> str:
    return forms.text(node, "the path of a file").replace("\\", "/")


def _in_logical_order(node: Node, by_letter: Mapping[str, Any]) -> tuple[tuple[str, Any], ...]:
    """So the order of the keys changes no rounding and no id."""
    return tuple((axis, by_letter[axis]) for axis in AXIS_LETTERS if axis in by_letter)


def _range(end: Form[Any]) -> Form[tuple[float, ...]]:
    return list_of(end, "[low, high]", 2).then(_ascending).about("[low, high], both included.")


_NORMAL = list_of(number(), "[mean, std]", 2).then(_normal)
_RAMP = list_of(number(), "[first, last]", 2).then(_within_float64)
_CHOICE = list_of(any_number, "[0, 0, 1]").then(forms.without_decimal_commas)
_FACTORS = forms.one_or_more(number(), "[1, 10]").then(forms.without_decimal_commas)
_PATTERN = by_axis(_FACTORS).then(_in_logical_order)
_OVERWRITE = forms.record(
    {"at": by_axis(forms.integer()).then(_in_logical_order), "value": any_number},
    required={"at": "{N: 1, C: -1}", "value": "nan"},
).then(lambda _, parts: sources.Overwrite(**parts))

BASES: dict[str, Form[Any]] = {
    "normal": _NORMAL.about("[mean, std]"),
    "uniform": _range(number()).then(_within_float64),
    "constant": any_number.about("One value everywhere."),
    "values": _values.shared("values").about("Flat or nested, in the order of `layout`."),
    "file": _path.about("From the spec: x.npy, x.bin[:DTYPE], a.npz[:NAME], a.safetensors[:NAME]."),
    "ramp": _RAMP.about("[first, last], evenly over the tensor in logical order."),
    "choice": _CHOICE.about("Each entry is equally likely."),
    "integers": _range(forms.integer()),
}
CHANGES: dict[str, Form[Any]] = {  # in the order of the fields of `Recipe`
    "scale": _PATTERN.about("Factors that repeat along an axis."),
    "shift": _PATTERN.about("Offsets that repeat along an axis, added after `scale`."),
    "clip": _range(number(may_be_infinite=True)).about("[low, high], applied after `shift`."),
    "set": forms.one_or_more(_OVERWRITE, "[{at: {N: 1, C: -1}, value: nan}]").about(
        "Elements or slices to overwrite, last."
    ),
}
_PARTS = forms.record(
    {**BASES, **CHANGES, "name": forms.any_name.about("Stands for this matrix entry in the id.")}
)
_NO_OTHER_BASE = {
    base: {"propertyNames": {"not": {"enum": sorted(BASES.keys() - {base})}}} for base in BASES
}


@form(_PARTS.schema | {"dependencies": _NO_OTHER_BASE})
@once
def _recipe(node: Node) -> Recipe | str:
    if (node.text or "").lower() in (RANDOM, "default"):
        return RANDOM
    if node.entries is None:
        raise node.error(f"'{node}' is no recipe. {_recipe_advice(node)}")
    parts = _PARTS.read(node)
    base, *others = [key for key in parts if key in BASES] or [""]
    if others:
        raise node.error(f"a recipe has one base, but here are {base} and {others[0]}. Keep one.")
    given = parts.get(base, ())
    arguments = given if isinstance(given, tuple) else (given,)
    changes = tuple(parts.get(key, ()) for key in CHANGES)
    # What is too long to spell out in an id becomes a digest.
    label, rest = base or RANDOM, repr(changes).encode() if any(changes) else b""
    if base == "values":
        rest += given.astype("<f8").tobytes()
    elif base:
        label += f":{_joined(arguments)}"
    label += f"+{hashlib.sha256(rest).hexdigest()[:8]}" if rest else ""
    return replace(Recipe(base, arguments, *changes), label=parts.get("name", label))


def _recipe_advice(node: Node) -> str:
    if node.items is not None:
        return "For literal numbers write {values: [...]}."
    if (node.text or "").lower().endswith(SUFFIXES):
        return f"Write {{file: {node}}}."
    return "Write random, or a mapping such as {normal: [0, 1]}, {constant: 3} or {values: [...]}."


def _literal(node: Node, recipe: Recipe | str) -> Recipe:
    if not (isinstance(recipe, Recipe) and recipe.base in _LITERAL_BASES):
        raise node.error(f"a literal answer needs one of: {', '.join(_LITERAL_BASES)}.")
    return recipe


RECIPE = _recipe.shared("recipe")
_HAS_A_LITERAL_BASE = either(*({"required": [base]} for base in _LITERAL_BASES))
LITERAL = Form(RECIPE.then(_literal).read, {"allOf": [RECIPE.schema, _HAS_A_LITERAL_BASE]})


def input_recipe(
    node: Node, op: Op, case: Case, tensor: TensorSpec, outer: Layout, folder: Folder
) -> Recipe:
    """The recipe of `node`, checked against its tensor. `outer` is the spec's own layout."""
    slot = op.input_slots(case)[tensor.name]
    zero = slot.quantization.zero_point if slot.quantization else 0
    least = zero if tensor.non_negative else None
    default = sources.default_recipe(op, case, tensor)
    return _fitted(node, default, _as_written(slot, outer), outer, folder, slot.dtype, least)


def literal_fill(node: Node, slot: Slot, outer: Layout, folder: Folder) -> Fill:
    recipe = _fitted(node, Recipe(), _as_written(slot, outer), outer, folder, FLOAT64, None)
    return Fill(recipe, sources.Placement(slot.shape, slot.layout.axes, ""), FLOAT64)


def _as_written(slot: Slot, outer: Layout) -> Slot:
    """The slot in the spec's own layout, so that the cases in other layouts share one check."""
    return Slot(slot.name, slot.shape, slot.dtype, outer.restricted_to(slot.layout.axes))


@once
def _fitted(
    node: Node,
    default: Recipe,
    slot: Slot,
    outer: Layout,
    folder: Folder,
    dtype: DType,
    least: int | None,
) -> Recipe:
    """Check that the values fit `dtype` whatever the seed, and that none is below `least`."""
    recipe = RECIPE.read(node)
    assert isinstance(recipe, Recipe)
    base, layout = node.at(recipe.base), slot.layout
    recipe = recipe.based_on(default)
    if recipe.base in ("values", "file"):
        [values] = recipe.arguments
        with base.blamed():
            if recipe.base == "file":
                values, layout = folder.values_for(slot, values, outer)
            _check_shape(base, np.shape(values), slot.shape, layout)
        recipe = replace(recipe, arguments=(values, layout))
    _check_axes(node, recipe, dict(zip(layout.axes, slot.shape, strict=True)))
    extent = _extent(recipe, slot)
    (_check_codes if dtype.is_integer else _check_range)(base, recipe, extent, dtype)
    lowest = -math.inf if "-inf" in extent.non_finite else extent.low
    if least is not None and lowest < least:
        what = "negative" if least == 0 else f"negative (below its zero point, {least})"
        raise base.error(
            f"this input must not be {what}, but the recipe reaches {lowest:g}. "
            f"Change it, or add clip: [{least}, inf]."
        )
    return recipe


def _extent(recipe: Recipe, slot: Slot) -> Extent:
    """A continuous range counts as whole numbers, as nobody minds its being rounded."""
    if recipe.base == "file":
        extent: Extent = recipe.arguments[0].extent
    elif recipe.base in ("values", "choice", "constant"):
        extent = Extent().including(
            recipe.arguments[0] if recipe.base == "values" else recipe.arguments
        )
    else:
        ends = _tails(*recipe.arguments) if recipe.base == "normal" else recipe.arguments
        extent = Extent(min(ends), max(ends))
    if recipe.scale or recipe.shift or recipe.clip:
        extent = _adjusted_extent(recipe, extent, slot)
    overwritten = [overwrite.value for overwrite in recipe.overwrites]
    return extent.including(overwritten) if overwritten else extent


def _adjusted_extent(recipe: Recipe, before: Extent, slot: Slot) -> Extent:
    """Each change is monotonic, so the ends before them, over one period, give the new ends."""
    period = tuple(
        min(size, math.lcm(*(len(p) for a, p in recipe.scale + recipe.shift if a == letter)))
        for letter, size in zip(slot.layout.axes, slot.shape, strict=True)
    )
    ends = (before.low, before.high) if before.low <= before.high else ()
    extent = Extent()
    for end in (*ends, *map(float, before.non_finite)):
        for box in split(period):
            values = np.full(box_shape(box), end, np.float64)
            recipe.adjust(values, slot.layout.axes, box)
            if end in ends and np.isinf(values).any():
                return Extent(-math.inf, math.inf)
            extent = extent.including(values)
    return extent._replace(has_fractions=before.has_fractions)


def _check_shape(node: Node, given: Shape, shape: Shape, written: Layout) -> None:
    wanted = written.physical_shape(shape)
    count = math.prod(given)
    described = f"the tensor's shape is {list(wanted)} ({written})"
    if count != math.prod(wanted):
        commas = count > math.prod(wanted) and any(forms.tight_commas(node))
        advice = f" {forms.COMMA_ADVICE}" if commas else ""
        subject = "1 value does" if count == 1 else f"{count} values do"
        raise node.error(
            f"{subject} not fit: {described}, which takes {math.prod(wanted)}. "
            f"Change the values or the shape.{advice}"
        )
    # A per-channel tensor is often stored as [1, C, 1, 1].
    if given != wanted and len(given) > 1 and (max(given),) != wanted:
        raise node.error(
            f"these values have the shape {list(given)}, but {described}. "
            "Set `layout` to the order that they are in, or reorder them."
        )


def _check_axes(node: Node, recipe: Recipe, sizes: dict[str, int]) -> None:
    used = [("scale", letter, 0) for letter, _ in recipe.scale]
    used += [("shift", letter, 0) for letter, _ in recipe.shift]
    used += [("set", *place) for overwrite in recipe.overwrites for place in overwrite.at]
    for key, letter, position in used:
        if letter not in sizes:
            raise node.at(key).error(
                f"this tensor has no axis {letter}. Choose from: {', '.join(sizes)}."
            )
        if not -sizes[letter] <= position < sizes[letter]:
            raise node.at(key).error(
                f"{letter}={position} is outside the tensor, whose {letter} is {sizes[letter]}. "
                f"Use 0 to {sizes[letter] - 1}, or count from the end with -1."
            )


def _check_codes(node: Node, recipe: Recipe, extent: Extent, dtype: DType) -> None:
    misfits = [*sorted(extent.non_finite), *(["a fraction"] if extent.has_fractions else [])]
    # A normal distribution's tails saturate, as those of real quantized data do.
    if not (recipe.base == "normal" and dtype.lowest <= recipe.arguments[0] <= dtype.highest):
        ends = (extent.low, extent.high)
        misfits += [f"{end:g}" for end in ends if not dtype.lowest <= end <= dtype.highest]
    if misfits:
        raise node.error(
            f"{misfits[0]} does not fit {dtype}. Give the raw codes: "
            f"whole numbers from {dtype.lowest} to {dtype.highest}."
        )


def _check_range(node: Node, recipe: Recipe, extent: Extent, dtype: DType) -> None:
    largest = max(extent.low, extent.high, key=abs) if extent.low <= extent.high else 0
    if abs(largest) > dtype.highest and not math.isfinite(float(dtype.round(largest))):
        tails = f" (normal reaches {NORMAL_TAIL:g} standard deviations)"
        raise node.error(
            f"{largest:g}{tails if recipe.base == 'normal' else ''} does not fit {dtype}, whose "
            f"largest value is {dtype.highest:g}. "
            "Use smaller values, a clip or a wider dtype. For an infinity write inf."
        )
