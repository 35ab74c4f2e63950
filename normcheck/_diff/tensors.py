"""A tensor from either kind of file, in logical order, and a pair of them to compare."""

import math
from dataclasses import dataclass, replace

from normcheck._core.boxes import Box, Lazy, Shape, Sliceable, whole
from normcheck._core.dtypes import Array
from normcheck._core.errors import NormcheckError
from normcheck._core.layouts import Layout, parse_layout
from normcheck._diff.hdf5.datasets import Field
from normcheck._diff.hdf5.element_types import Element
from normcheck._diff.results import Side


@dataclass(frozen=True)
class Comparand:
    values: Sliceable
    element: Element
    layout: Layout | None = None  # in which it is stored
    grain: Shape = ()  # the logical box that is read whole for any element of it
    element_bytes: int = 8
    is_null: bool = False
    axes: str = ""  # the letters of the logical axes, where no layout gives them

    @property
    def side(self) -> Side:
        shape = None if self.is_null else self.values.shape
        return Side(self.element.name, shape, self.layout.name if self.layout else "")

    @property
    def order(self) -> Shape:
        """The logical axes, from the slowest in the file to the fastest."""
        if self.layout is None or self.layout.block:
            return tuple(range(len(self.values.shape)))
        return self.layout.to_memory


@dataclass(frozen=True)
class Pair:
    name: str
    a: Comparand
    b: Comparand
    allowed: tuple[Sliceable, ...] = ()  # what the files hold; added up
    conclusive: bool = True  # whether those allowed errors mean anything
    paired_with: str = ""

    @property
    def axes(self) -> str:
        layout = self.b.layout or self.a.layout
        return layout.axes if layout else self.b.axes or self.a.axes


def as_stored(field: Field) -> Comparand:
    is_null = field.dataset.shape is None
    return Comparand(field, field.element, None, field.grain, field.element_bytes, is_null)


def in_logical_order(a: Field, b: Field) -> tuple[Comparand, Comparand]:
    """Two datasets as their `layout` and `channels` attributes describe them."""
    labels = [(f.dataset.attribute("layout"), f.dataset.attribute("channels")) for f in (a, b)]
    try:
        first, second = _unpacked(a, *labels[0]), _unpacked(b, *labels[1])
    except NormcheckError:
        # Other programs have attributes of these names too. If they agree, so does the order.
        if repr(labels[0]) == repr(labels[1]):
            return as_stored(a), as_stored(b)
        raise
    return _unflattened(first, second.values.shape), _unflattened(second, first.values.shape)


def _unpacked(field: Field, name: object, channels: object) -> Comparand:
    stored = as_stored(field)
    if not isinstance(name, str) or not field.dataset.size:
        return stored
    try:
        # A blocked layout has other axes than the dataset that holds it.
        layout = parse_layout(name, None if parse_layout(name).block else len(field.shape))
        shape = _logical_shape(layout, field.shape, channels)
    except NormcheckError as error:
        raise NormcheckError(
            f"{field.dataset.path}: '{field.dataset.name}': {error} "
            "Correct the attributes, or ignore them with --as-stored."
        ) from None
    values = Lazy(shape, lambda box: layout.unpack(field, shape, box))
    return replace(stored, values=values, layout=layout, grain=_grain(layout, shape, stored.grain))


def _logical_shape(layout: Layout, physical: Shape, channels: object) -> Shape:
    if not layout.block:
        return tuple(physical[layout.order.index(letter)] for letter in layout.axes)
    if not isinstance(channels, int) or isinstance(channels, bool) or channels < 1:
        raise NormcheckError(f"layout {layout} needs an attribute `channels`, a positive integer.")
    shape = (*physical[:1], channels, *physical[2:-1])
    if layout.compact and len(physical) == 2 and len(layout.axes) > 2:
        # Nothing says how the spatial elements divide among the axes: the last takes them all.
        shape = (physical[0], channels, *[1] * (len(layout.axes) - 3), physical[1] // channels)
    if len(shape) != len(layout.axes) or layout.physical_shape(shape) != physical:
        raise NormcheckError(
            f"the shape {list(physical)} does not fit layout {layout} with {channels} channels."
        )
    return shape


def _grain(layout: Layout, shape: Shape, stored: Shape) -> Shape:
    if layout.compact:
        return (stored[0], layout.block, *shape[2:])
    if layout.block:
        return (stored[0], stored[1] * layout.block, *stored[2:-1])
    return tuple(stored[layout.order.index(letter)] for letter in layout.axes)


def _unflattened(tensor: Comparand, other: Shape) -> Comparand:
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
