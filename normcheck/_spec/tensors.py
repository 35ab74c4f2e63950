"""Recipes put to their tensors, and refused where they do not fit."""

import math
from dataclasses import replace
from functools import lru_cache

from normcheck._core.boxes import Shape
from normcheck._core.case import Slot
from normcheck._core.dtypes import FLOAT64, INT32, DType
from normcheck._core.layouts import Layout
from normcheck._ops.base.op import TensorSpec
from normcheck._spec import scalars
from normcheck._spec.data_files import Folder, values_for
from normcheck._spec.fills import Fill, Recipe, sources
from normcheck._spec.nodes import Node, once
from normcheck._spec.recipes import WrittenRecipe, read_recipe

LITERAL_BASES = ("values", "file", "constant")


def input_fill(
    node: Node | None, tensor: TensorSpec, slot: Slot, outer: Layout, stream: str, folder: Folder
) -> Fill:
    written = outer.restricted_to(slot.layout.axes)
    zero = slot.quantization.zero_point if slot.quantization else 0
    least = zero if tensor.non_negative else None
    scale = slot.quantization.scale if slot.quantization else 1.0
    recipe = _default_recipe(tensor.default_fill, slot.dtype, least, scale)
    if node is not None:
        listed = _in_spec_layout(slot, outer)
        recipe, written = _fitted(node, folder, recipe.source, listed, outer, slot.dtype, least)
    placement = sources.Placement(slot.shape, written, f"{stream} {slot.name} {slot.shape}")
    return Fill(recipe, placement, slot.dtype)


def literal_fill(node: Node, slot: Slot, outer: Layout, folder: Folder) -> Fill:
    as_written = read_recipe(node, folder)
    if as_written.source is None or as_written.base not in LITERAL_BASES:
        raise node.error(f"a literal answer needs one of: {', '.join(LITERAL_BASES)}.")
    listed = _in_spec_layout(slot, outer)
    recipe, written = _fitted(node, folder, as_written.source, listed, outer, FLOAT64, None)
    return Fill(recipe, sources.Placement(slot.shape, written, ""), FLOAT64)


def _in_spec_layout(slot: Slot, outer: Layout) -> Slot:
    """The slot in the spec's own layout, so that cases in other layouts share one recipe."""
    return Slot(slot.name, slot.shape, slot.dtype, outer.restricted_to(slot.layout.axes))


@lru_cache(maxsize=256)
def _default_recipe(
    fill: tuple[str, float, float], dtype: DType, least: int | None, scale: float
) -> Recipe:
    if dtype == INT32:  # its whole range would drown x
        reach = min(max(max(fill[1:]) / scale, 1), dtype.highest // 2)
        return Recipe(sources.Integers(-int(reach) if least is None else least, int(reach)))
    if dtype.is_integer:
        lowest = dtype.lowest if least is None else least
        return Recipe(sources.Integers(int(lowest), int(dtype.highest)))
    source = sources.Normal if fill[0] == "normal" else sources.Uniform
    return Recipe(source(float(fill[1]), float(fill[2])))


@once
def _fitted(
    node: Node,
    folder: Folder,
    default: sources.Source,
    slot: Slot,
    outer: Layout,
    dtype: DType,
    least: int | None,
) -> tuple[Recipe, Layout]:
    """The recipe of `node`, checked against its tensor, and the layout of its listed values."""
    as_written, shape, written = read_recipe(node, folder), slot.shape, slot.layout
    recipe = as_written.recipe(default)
    base = as_written.parts[as_written.base] if as_written.base else node
    if isinstance(recipe.source, sources.File):
        with base.blamed():
            source, written = values_for(slot, recipe.source, outer, folder)
        recipe = replace(recipe, source=source)
    if isinstance(recipe.source, sources.Listed):
        with base.blamed():
            _check_shape(base, recipe.source.shape, shape, written)
    _check_axes(as_written, recipe, dict(zip(written.axes, shape, strict=True)))
    extent = recipe.extent(written.axes, shape)
    if dtype.is_integer:
        _check_codes(base, recipe, extent, dtype)
    else:
        _check_range(base, recipe, extent, dtype)
    lowest = -math.inf if -math.inf in extent.non_finite else extent.low
    if least is not None and lowest < least:
        what = "negative" if least == 0 else f"negative (below its zero point, {least})"
        raise base.error(
            f"this input must not be {what}, but the recipe reaches {lowest:g}. "
            f"Change it, or add clip: [{least}, inf]."
        )
    return recipe, written


def _check_shape(node: Node, given: Shape, shape: Shape, written: Layout) -> None:
    wanted = written.physical_shape(shape)
    count = math.prod(given)
    described = f"the tensor's shape is {list(wanted)} ({written})"
    if count != math.prod(wanted):
        commas = count > math.prod(wanted) and scalars.has_tight_comma(node)
        advice = f" {scalars.COMMA_ADVICE}" if commas else ""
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


def _check_axes(as_written: WrittenRecipe, recipe: Recipe, sizes: dict[str, int]) -> None:
    used = [("scale", letter, 0) for letter, _ in recipe.scale]
    used += [("shift", letter, 0) for letter, _ in recipe.shift]
    used += [("set", *place) for overwrite in recipe.overwrites for place in overwrite.at]
    for key, letter, position in used:
        if letter not in sizes:
            raise as_written.parts[key].error(
                f"this tensor has no axis {letter}. Choose from: {', '.join(sizes)}."
            )
        if not -sizes[letter] <= position < sizes[letter]:
            raise as_written.parts[key].error(
                f"{letter}={position} is outside the tensor, whose {letter} is {sizes[letter]}. "
                f"Use 0 to {sizes[letter] - 1}, or count from the end with -1."
            )


def _check_codes(node: Node, recipe: Recipe, extent: sources.Extent, dtype: DType) -> None:
    source = recipe.source
    # A normal distribution's tails saturate, as those of real quantized data do.
    saturates = isinstance(source, sources.Normal) and dtype.lowest <= source.mean <= dtype.highest
    outside = [end for end in (extent.low, extent.high) if not dtype.lowest <= end <= dtype.highest]
    if extent.non_finite:
        misfit = scalars.show(extent.non_finite[0])
    elif not extent.whole_numbers:
        misfit = "a fraction"
    elif outside and not saturates:
        misfit = f"{outside[0]:g}"
    else:
        return
    raise node.error(
        f"{misfit} does not fit {dtype}. Give the raw codes: "
        f"whole numbers from {dtype.lowest} to {dtype.highest}."
    )


def _check_range(node: Node, recipe: Recipe, extent: sources.Extent, dtype: DType) -> None:
    if extent.low > extent.high:
        return
    largest = max(extent.low, extent.high, key=abs)
    if abs(largest) > dtype.highest and not math.isfinite(float(dtype.round(largest))):
        tails = isinstance(recipe.source, sources.Normal)
        reach = f" (normal reaches {sources.NORMAL_TAIL:g} standard deviations)" if tails else ""
        raise node.error(
            f"{largest:g}{reach} does not fit {dtype}, whose largest value is {dtype.highest:g}. "
            "Use smaller values, a clip or a wider dtype. For an infinity write inf."
        )
