"""Datasets in logical order, as their attributes `layout` and `channels` describe them."""

import math
from dataclasses import replace

from normcheck._arrays.nodes import Contents, FileTensor, Node
from normcheck._core.boxes import Box, Lazy, Shape, whole
from normcheck._core.dtypes import Array
from normcheck._core.errors import NormcheckError
from normcheck._core.layouts import Layout, parse_layout


def in_logical_order(
    field: str, a: tuple[Node, Contents], b: tuple[Node, Contents]
) -> tuple[FileTensor, FileTensor]:
    labels = [(contents.label("layout"), contents.label("channels")) for _, contents in (a, b)]
    stored = a[1].fields[field], b[1].fields[field]
    try:
        first, second = (
            _unpacked(a[0], stored[0], *labels[0]),
            _unpacked(b[0], stored[1], *labels[1]),
        )
    except NormcheckError:
        # Other programs have attributes of these names too. If they agree, so does the order.
        if repr(labels[0]) == repr(labels[1]):
            return stored
        raise
    return _unflattened(first, second.values.shape), _unflattened(second, first.values.shape)


def _unpacked(node: Node, stored: FileTensor, name: object, channels: object) -> FileTensor:
    field = stored.values
    if not isinstance(name, str) or stored.is_null or not math.prod(field.shape):
        return stored
    try:
        # A blocked layout has other axes than the dataset that holds it.
        layout = parse_layout(name, None if parse_layout(name).blocks else len(field.shape))
        shape = _logical_shape(layout, field.shape, channels)
    except NormcheckError as error:
        raise NormcheckError(
            f"{node.path}: '{node.name}': {error} "
            "Correct the attributes, or ignore them with --as-stored."
        ) from None
    values = Lazy(shape, lambda box: layout.unpack(field, shape, box))
    grain = _grain(layout, shape, stored.grain or (1,) * len(field.shape))
    return replace(stored, values=values, layout=layout, grain=grain)


def _logical_shape(layout: Layout, physical: Shape, channels: object) -> Shape:
    """Nothing says how much of another axis than C is padding, so none of it is taken to be."""
    shape = _covered(layout, physical) if len(physical) >= len(layout.axes) else ()
    if not layout.blocks:
        return shape
    if layout.block:
        if not isinstance(channels, int) or isinstance(channels, bool) or channels < 1:
            raise NormcheckError(
                f"layout {layout} needs an attribute `channels`, a positive integer."
            )
        shape = (*physical[:1], channels) if layout.compact else (*shape[:1], channels, *shape[2:])
        if layout.compact and len(physical) == 2 and len(layout.axes) > 2:
            # Nothing says how the spatial elements divide among the axes: the last takes them all.
            shape += (*[1] * (len(layout.axes) - 3), physical[1] // channels)
    if len(shape) != len(layout.axes) or layout.physical_shape(shape) != physical:
        raise NormcheckError(
            f"the shape {list(physical)} does not fit layout {layout} with {channels} channels."
        )
    return shape


def _grain(layout: Layout, shape: Shape, stored: Shape) -> Shape:
    return (stored[0], layout.block, *shape[2:]) if layout.compact else _covered(layout, stored)


def _covered(layout: Layout, physical: Shape) -> Shape:
    """The logical sizes of an array of whole blocks."""
    steps = layout.steps if layout.is_split else [1] * len(layout.axes)
    sizes = (physical[layout.order.index(letter)] for letter in layout.axes)
    return tuple(size * step for size, step in zip(sizes, steps, strict=True))


def _unflattened(tensor: FileTensor, other: Shape) -> FileTensor:
    """A compact tensor with the other's spatial axes, if they hold as many elements."""
    shape, layout = tensor.values.shape, tensor.layout
    if not (layout and layout.compact) or shape == other or len(shape) != len(other):
        return tensor
    if shape[:2] != other[:2] or math.prod(shape) != math.prod(other):
        return tensor

    def read(box: Box) -> Array:
        planes: Array = tensor.values[(*box[:2], *whole(shape[2:]))]
        return planes.reshape(*planes.shape[:2], *other[2:])[(slice(None), slice(None), *box[2:])]

    return replace(tensor, values=Lazy(other, read), grain=(*tensor.grain[:2], *other[2:]))
