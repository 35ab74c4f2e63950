"""Attributes, typed as their op declares them."""

from collections.abc import Mapping, Sequence
from typing import Any

from normcheck._core.layouts import Layout
from normcheck._ops.base.op import REQUIRED, Attribute, Op
from normcheck._spec import scalars
from normcheck._spec.nodes import Node, once

_MAX_RANK_WITH_DEFAULT_AXES = 3


def read_attributes(
    op: Op,
    values: Mapping[str, Node],
    outer: Layout,
    case: Node,
    only: Sequence[Attribute] | None = None,
) -> dict[str, Any]:
    """Every attribute of `op`, or `only` some. A null, like no value, stands for the default."""
    attrs = {}
    for attribute in op.attributes if only is None else only:
        node = values.get(attribute.name)
        forgotten = node is not None and node.text == "" and attribute.default is not None
        if node is not None and (forgotten or not node.is_null):
            attrs[attribute.name] = _read(node, attribute, outer)
        elif attribute.kind == "axes":
            attrs[attribute.name] = _default_axes(attribute, outer, node or case)
        elif attribute.default is REQUIRED:
            raise (node or case).error(
                f"{op.name} needs the attribute '{attribute.name}' ({attribute.help.rstrip('.')}). "
                f"Add attrs: {{{attribute.name}: ...}}."
            )
        else:
            attrs[attribute.name] = attribute.default
    return attrs


def attribute_label(attribute: Attribute, value: Any) -> str:
    """A value as it stands in a case's id."""
    if value is None:
        return "null"
    match attribute.kind:
        case "float" | "int":
            return scalars.show(value)
        case "floats":
            return scalars.joined(value)
        case "ints":
            return scalars.joined(value, "x")
        case "pairs":
            return "x".join(map(scalars.joined, value))
    return str(value)


@once
def _read(node: Node, attribute: Attribute, outer: Layout) -> Any:
    least = attribute.minimum
    match attribute.kind:
        case "float":
            return scalars.finite(node, least)
        case "int":
            return scalars.integer(node, least)
        case "choice":
            return scalars.choice(node, attribute.choices)
        case "axes" | "letters":
            return _axes(node, outer)
        case "floats":
            return _floats(node, least)
        case "ints":
            return tuple(scalars.integer(item, least) for item in scalars.factors(node, "[2, 2]"))
        case "pairs":
            example = "[[0, 1], [2, 0]], with a [start, end] for each axis"
            pairs = (scalars.items(pair, example, 2) for pair in scalars.items(node, example))
            return tuple(tuple(scalars.integer(end, least) for end in pair) for pair in pairs)


def _floats(node: Node, least: float | None) -> tuple[float, ...] | None:
    if node.items == []:
        return None
    scalars.refuse_decimal_commas(node)
    return tuple(scalars.bound(item, least) for item in node.items or [node])


def _default_axes(attribute: Attribute, outer: Layout, node: Node) -> str:
    if len(outer.axes) > _MAX_RANK_WITH_DEFAULT_AXES:
        raise node.error(
            f"'{attribute.name}' is required above rank {_MAX_RANK_WITH_DEFAULT_AXES}. Say what is "
            f"reduced, as in attrs: {{{attribute.name}: C}} or {{{attribute.name}: HW}}."
        )
    return outer.order[-1]


def _axes(node: Node, outer: Layout) -> str:
    entries = [node] if node.text is not None else scalars.items(node, "[2, 3]")
    letters = "".join(_letters(entry, outer) for entry in entries)
    if len(set(letters)) < len(letters):
        raise node.error(f"{node} names an axis twice. Name each once.")
    return "".join(letter for letter in outer.axes if letter in letters)


def _letters(node: Node, outer: Layout) -> str:
    spelling = scalars.text(node, "axis letters or a position")
    rank = len(outer.order)
    if not spelling[0].isalpha():
        if "," in spelling:
            raise node.error(f"write several positions as a list: [{spelling}].")
        position = scalars.integer(node)
        if not -rank <= position < rank:
            raise node.error(
                f"a tensor in {outer} has no axis {position}. Positions run from 0 to {rank - 1}, "
                f"or from {-rank} to -1."
            )
        return outer.order[position]
    letters = "".join(scalars.axis_letter(c) or "?" for c in spelling if c not in ", ")
    if not set(letters) <= set(outer.axes):
        raise node.error(
            f"'{node}' are not axes of a tensor in {outer}. Choose from: {', '.join(outer.order)}."
        )
    return letters
