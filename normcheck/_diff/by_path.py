"""Pairing the objects of two files by their paths, with their attributes and layouts."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import TypeAlias

import numpy as np

from normcheck._arrays.nodes import Attributes, Contents, Fields, FileNode, FileTensor
from normcheck._core.boxes import Box, Lazy, Shape, whole
from normcheck._core.dtypes import Array
from normcheck._core.errors import NormcheckError
from normcheck._core.layouts import Layout, parse_layout
from normcheck._diff.comparing import compare_pair
from normcheck._diff.options import DiffOptions
from normcheck._diff.pairs import DiffTask, Pair, Step, Unwritten, only_in, side_of
from normcheck._diff.path_filter import PathFilter
from normcheck._diff.results import Figures, TensorDiff, literal

Nodes: TypeAlias = Mapping[str, FileNode]  # by the name in the report, which both sides share

_NOTHING = Contents()


class PathPairing:
    """The tasks of comparing two files, one for each path that either has."""

    def __init__(self, a: Nodes, b: Nodes, paths: PathFilter, options: DiffOptions) -> None:
        self._a, self._b, self._paths, self._options = a, b, paths, options

    def tasks(self) -> list[DiffTask]:
        both = (*self._a.items(), *self._b.items())
        # What lies below such a link on the other side is not "only there".
        unfollowed = tuple(f"{name}/" for name, node in both if node.kind == "external link")
        names = sorted(name for name in {*self._a, *self._b} if not name.startswith(unfollowed))
        # An attribute may be included where its owner is not.
        chosen = ((name, self._paths.includes(name)) for name in names)
        return [
            DiffTask(name, partial(self._steps, name, included))
            for name, included in chosen
            if included or self._options.attrs
        ]

    def _steps(self, name: str, included: bool) -> Iterator[Step]:
        a, b = self._a.get(name), self._b.get(name)
        kinds = [node.kind for node in (a, b) if node]
        if a and b and kinds == ["dataset", "dataset"]:
            yield from self._datasets(name, a, b, included)
            return
        if included and set(kinds) != {"group"}:
            yield _without_values(name, a, b)
        if "external link" not in kinds:
            first, second = (n.open() if n and n.kind == "group" else _NOTHING for n in (a, b))
            yield from self._attributes(name, first, second, ())

    def _datasets(self, name: str, a: FileNode, b: FileNode, included: bool) -> Iterator[Step]:
        """Pair the values, and then compare the attributes that did not serve to read them."""
        first, second = a.open(), b.open()
        used: tuple[str, ...] = ()
        for step in self._values(name, (a, first), (b, second)) if included else ():
            yield step
            if isinstance(step, Pair) and (step.a.layout or step.b.layout):
                blocked = any(t.layout and t.layout.blocks for t in (step.a, step.b))
                used = ("layout", "channels") if blocked else ("layout",)
        if first.attributes or second.attributes:
            yield from self._attributes(name, first, second, used)

    def _attributes(
        self, name: str, a: Contents, b: Contents, used: tuple[str, ...]
    ) -> Iterator[TensorDiff]:
        do_count = self._options.attrs
        found = compare_attributes(name, a.attributes, b.attributes, used, self._paths, do_count)
        return (entry for entry in found if do_count or entry.is_difference)

    def _values(
        self, name: str, a: tuple[FileNode, Contents], b: tuple[FileNode, Contents]
    ) -> Iterator[Step]:
        """Pair two datasets field by field. Two that were never written compare by fill value."""
        first, second = a[1], b[1]
        if first.elsewhere or second.elsewhere:
            yield _skipped(name, first.elsewhere, second.elsewhere)
            return
        if ("" in first.fields) != ("" in second.fields):
            yield TensorDiff(
                name, "type", f"only {'B' if '' in first.fields else 'A'} holds records"
            )
            return
        blank = first.holes and second.holes and first.holes.blank == second.holes.blank != ""
        if (first.holes or second.holes) and not blank:
            yield from _unwritten(a, b)
        has_layout = "layout" in first.attributes or "layout" in second.attributes
        for field in {**first.fields, **second.fields}:
            label = f"{name}:{field}" if field else name
            if field not in first.fields or field not in second.fields:
                yield only_in("A" if field in first.fields else "B", label)
            elif blank:
                side = side_of(first.fields[field])
                figures = Figures(elements=math.prod(side.shape or ()))
                yield TensorDiff(
                    label, "equal", "never written on either side", side, side, figures=figures
                )
            elif has_layout and not self._options.as_stored:
                yield Pair(label, *in_logical_order(field, a, b))
            else:
                yield Pair(label, first.fields[field], second.fields[field])


def _unwritten(*sides: tuple[FileNode, Contents]) -> Iterator[Unwritten]:
    """Report the holes on each side. They are harmless if filled on purpose, or alike on both."""
    holed = [(node, contents.holes) for node, contents in sides if contents.holes]
    chosen = all(holes.filled for _, holes in holed)
    harmless = chosen or (len(holed) == 2 and holed[0][1].pattern() == holed[1][1].pattern())
    for node, holes in holed:
        as_zeros = not (holes.filled or harmless)
        yield Unwritten(node.path, node.name, holes.declared, holes.written, as_zeros)


def _without_values(name: str, a: FileNode | None, b: FileNode | None) -> TensorDiff:
    """Make the entry of any two objects that are not both datasets or both groups."""
    if a and b and "external link" in (a.kind, b.kind):
        return _skipped(
            name, *("an external link" if n.kind == "external link" else "" for n in (a, b))
        )
    if a is None or a.kind == "group":
        assert b is not None
        return only_in("B", name)
    if b is None or b.kind == "group":
        return only_in("A", name)
    if a.kind != b.kind:
        return TensorDiff(name, "type", f"A is a {a.kind}, B is a {b.kind}")
    if a.target != b.target:
        return TensorDiff(name, "differs", f"a link to nothing: {a.target} in A, {b.target} in B")
    return TensorDiff(name, "equal", "a link to nothing on both sides")


def _skipped(name: str, a: str, b: str) -> TensorDiff:
    said = [f"{what} in {side}" for side, what in (("A", a), ("B", b)) if what]
    return TensorDiff(name, "skipped", f"{a} on both sides" if a == b else ", ".join(said))


_BY_VALUE = DiffOptions()


def compare_attributes(
    owner: str,
    a: Attributes,
    b: Attributes,
    used: Collection[str],
    paths: PathFilter,
    must_read: bool,
) -> Iterator[TensorDiff]:
    """Give an entry for each attribute but those `used` to read the values.

    Attributes have units of their own, so no tolerance applies. One that cannot be read is an error
    only with `must_read`.
    """
    for key in sorted({*a, *b}):
        if key in used or not paths.takes_attribute(owner, key):
            continue
        entry = TensorDiff(f"{owner or '/'}@{key}", "equal", is_attribute=True)
        if key not in a or key not in b:
            yield replace(entry, verdict="missing", reason=f"only in {'A' if key in a else 'B'}")
            continue
        try:
            first, second = a[key](), b[key]()
        except NormcheckError:
            if must_read:
                raise
            yield replace(entry, verdict="error", reason="cannot be read; --attrs says why")
        else:
            yield next(_differences(entry, first, second), entry)


def _differences(entry: TensorDiff, a: Fields, b: Fields) -> Iterator[TensorDiff]:
    if a.keys() != b.keys():
        yield replace(entry, verdict="type", reason="A and B have other fields")
    for field in (field for field in a if field in b and not _same_bytes(a[field], b[field])):
        found = compare_pair(Pair(entry.name, a[field], b[field]), _BY_VALUE)
        if found.is_difference:
            reason = found.reason or _worst_element(field, found)
            yield replace(entry, verdict=found.verdict, reason=reason, a=found.a, b=found.b)


def _worst_element(field: str, found: TensorDiff) -> str:
    assert found.figures and found.figures.worst
    worst = found.figures.worst
    place = field + (str(list(worst.index)) if found.figures.elements > 1 else "")
    values = f"{literal(worst.a)} in A, {literal(worst.b)} in B"
    return f"{values}, at {place}" if place else values


def _same_bytes(a: FileTensor, b: FileTensor) -> bool:
    """Settle most attributes quickly. False leaves the question open."""
    x, y = a.values, b.values
    if not (isinstance(x, np.ndarray) and isinstance(y, np.ndarray)):
        return False
    if (x.dtype, side_of(a), a.element.labels) != (y.dtype, side_of(b), b.element.labels):
        return False
    if x.dtype.hasobject:
        return a.element.kind != "lists" and x.tolist() == y.tolist()
    return x.tobytes() == y.tobytes()


def in_logical_order(
    field: str, a: tuple[FileNode, Contents], b: tuple[FileNode, Contents]
) -> tuple[FileTensor, FileTensor]:
    """Return both tensors in logical order, as their `layout` and `channels` describe them."""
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


def _unpacked(node: FileNode, stored: FileTensor, name: object, channels: object) -> FileTensor:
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
    """Work out a dataset's logical shape. Only C can be padded, as only its size is stated."""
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
    """Return the logical sizes of an array that consists of whole blocks."""
    steps = layout.steps if layout.is_split else [1] * len(layout.axes)
    sizes = (physical[layout.order.index(letter)] for letter in layout.axes)
    return tuple(size * step for size, step in zip(sizes, steps, strict=True))


def _unflattened(tensor: FileTensor, other: Shape) -> FileTensor:
    """Give a compact tensor the other's spatial axes, if they hold as many elements."""
    shape, layout = tensor.values.shape, tensor.layout
    if not (layout and layout.compact) or shape == other or len(shape) != len(other):
        return tensor
    if shape[:2] != other[:2] or math.prod(shape) != math.prod(other):
        return tensor

    def read(box: Box) -> Array:
        planes: Array = tensor.values[(*box[:2], *whole(shape[2:]))]
        return planes.reshape(*planes.shape[:2], *other[2:])[(slice(None), slice(None), *box[2:])]

    return replace(tensor, values=Lazy(other, read), grain=(*tensor.grain[:2], *other[2:]))
