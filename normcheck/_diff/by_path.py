"""Pairing the objects of two files by their paths, with their attributes and layouts."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np

from normcheck._arrays.nodes import Contents, Fields, FileNode, FileTensor
from normcheck._core.boxes import Box, LazyTensor, Shape, whole
from normcheck._core.dtypes import Array
from normcheck._core.errors import NormcheckError
from normcheck._core.layouts import Layout, parse_layout
from normcheck._diff.comparing import Comparer, Pair, side_of
from normcheck._diff.options import DiffOptions, PathFilter
from normcheck._diff.results import Change, Figures, TensorDiff, literal

Nodes: TypeAlias = Mapping[str, FileNode]  # by the name in the report, which both sides share

_BY_VALUE = DiffOptions()


class Unwritten(NamedTuple):
    """A dataset with holes that is about to be read."""

    path: Path
    name: str
    declared: int  # bytes
    written: int
    passes_for_zeros: bool  # nobody chose a value for them, and the other side has no such holes


# What a task yields. Where there is nothing to measure, it yields the finished entry.
TaskStep: TypeAlias = Pair | TensorDiff | Unwritten | Change


class DiffTask(NamedTuple):
    """One object or one case. Nothing of it is read until `steps` is called."""

    steps: Callable[[], Iterator[TaskStep]]
    case: str = ""  # its id, in a golden or result file
    op: str = ""


class PathPairing:
    """The tasks of comparing two files, one for each path that either has."""

    def __init__(self, a: Nodes, b: Nodes, paths: PathFilter, options: DiffOptions) -> None:
        self._a, self._b, self._paths, self._options = a, b, paths, options

    def tasks(self) -> dict[str, DiffTask]:
        both = (*self._a.items(), *self._b.items())
        # What lies below such a link on the other side is not "only there".
        unfollowed = tuple(f"{name}/" for name, node in both if node.kind == "external link")
        names = sorted(name for name in {*self._a, *self._b} if not name.startswith(unfollowed))
        return {
            name: DiffTask(partial(self._steps, name, is_included))
            for name in names
            # An attribute may be included where its owner is not.
            if (is_included := self._paths.includes(name)) or self._options.attrs
        }

    def _steps(self, name: str, is_included: bool) -> Iterator[TaskStep]:
        """Pair the values, and then compare the attributes that did not serve to read them."""
        a, b = self._a.get(name), self._b.get(name)
        used: tuple[str, ...] = ()  # the attributes that served to read the values
        if a and b and a.kind == b.kind == "dataset":
            first, second = a.open(), b.open()
            for step in self._values(name, (a, first), (b, second)) if is_included else ():
                yield step
                if isinstance(step, Pair) and (step.a.layout or step.b.layout):
                    blocked = any(t.layout and t.layout.blocks for t in (step.a, step.b))
                    used = ("layout", "channels") if blocked else ("layout",)
        else:
            kinds = {node.kind for node in (a, b) if node}
            if is_included and kinds != {"group"}:
                yield _without_values(name, a, b)
            if "external link" in kinds:
                return
            first, second = (n.open() if n and n.kind == "group" else Contents() for n in (a, b))
        if first.attributes or second.attributes:
            found = self._attributes(name, first, second, used)
            yield from (entry for entry in found if self._options.attrs or entry.is_difference)

    def _values(
        self, name: str, a: tuple[FileNode, Contents], b: tuple[FileNode, Contents]
    ) -> Iterator[TaskStep]:
        """Pair two datasets field by field. Two that were never written compare by fill value."""
        first, second = a[1], b[1]
        if first.elsewhere or second.elsewhere:
            yield _skipped(name, first.elsewhere, second.elsewhere)
            return
        if ("" in first.fields) != ("" in second.fields):
            side = "B" if "" in first.fields else "A"
            yield TensorDiff(name, "type", f"only {side} holds records")
            return
        blank = first.holes and second.holes and first.holes.blank == second.holes.blank != ""
        if (first.holes or second.holes) and not blank:
            yield from _unwritten(a, b)
        has_layout = "layout" in first.attributes or "layout" in second.attributes
        for field in {**first.fields, **second.fields}:
            entry = TensorDiff(f"{name}:{field}" if field else name)
            if field not in first.fields or field not in second.fields:
                yield entry.only_in("A" if field in first.fields else "B")
            elif blank:
                entry.a = entry.b = side_of(first.fields[field])
                figures = Figures(elements=math.prod(entry.a.shape or ()))
                yield replace(entry, reason="never written on either side", figures=figures)
            elif has_layout and not self._options.as_stored:
                yield Pair(entry, *_in_logical_order(field, a, b))
            else:
                yield Pair(entry, first.fields[field], second.fields[field])

    def _attributes(
        self, owner: str, a: Contents, b: Contents, used: Collection[str]
    ) -> Iterator[TensorDiff]:
        """Give an entry for each attribute. One that cannot be read is an error if it counts."""
        for key in sorted({*a.attributes, *b.attributes}):
            if key in used or not self._paths.takes_attribute(owner, key):
                continue
            entry = TensorDiff(f"{owner or '/'}@{key}", subject="attribute")
            if key not in a.attributes or key not in b.attributes:
                yield entry.only_in("A" if key in a.attributes else "B")
                continue
            try:
                first, second = a.attributes[key](), b.attributes[key]()
            except NormcheckError:
                if self._options.attrs:
                    raise
                yield replace(entry, verdict="error", reason="cannot be read; --attrs says why")
            else:
                yield _attribute(entry, first, second)


def _attribute(entry: TensorDiff, a: Fields, b: Fields) -> TensorDiff:
    """Compare an attribute's values. They have units of their own, so no tolerance applies."""
    if a.keys() != b.keys():
        return replace(entry, verdict="type", reason="A and B have other fields")
    for field in (field for field in a if not _are_plainly_equal(a[field], b[field])):
        found, comparer = TensorDiff(entry.name), Comparer(_BY_VALUE)
        comparer.add(Pair(found, a[field], b[field]))
        comparer.flush()
        if found.figures and (worst := found.figures.worst):
            place = field + (str(list(worst.index)) if found.figures.elements > 1 else "")
            found.reason = f"{literal(worst.a)} in A, {literal(worst.b)} in B"
            found.reason += f", at {place}" if place else ""
        if found.is_difference:
            return replace(entry, verdict=found.verdict, reason=found.reason, a=found.a, b=found.b)
    return entry


def _are_plainly_equal(a: FileTensor, b: FileTensor) -> bool:
    """Settle most attributes quickly. False leaves the question open."""
    x, y = a.values, b.values
    if not (isinstance(x, np.ndarray) and isinstance(y, np.ndarray)) or a.element.kind == "lists":
        return False
    return (side_of(a), a.element.labels, x.tolist()) == (side_of(b), b.element.labels, y.tolist())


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
        what = ("an external link" if node.kind == "external link" else "" for node in (a, b))
        return _skipped(name, *what)
    if a is None or a.kind == "group":
        return TensorDiff(name).only_in("B")
    if b is None or b.kind == "group":
        return TensorDiff(name).only_in("A")
    if a.kind != b.kind:
        return TensorDiff(name, "type", f"A is a {a.kind}, B is a {b.kind}")
    if a.target != b.target:
        return TensorDiff(name, "differs", f"a link to nothing: {a.target} in A, {b.target} in B")
    return TensorDiff(name, "equal", "a link to nothing on both sides")


def _skipped(name: str, a: str, b: str) -> TensorDiff:
    said = [f"{what} in {side}" for side, what in (("A", a), ("B", b)) if what]
    return TensorDiff(name, "skipped", f"{a} on both sides" if a == b else ", ".join(said))


def _in_logical_order(
    field: str, a: tuple[FileNode, Contents], b: tuple[FileNode, Contents]
) -> tuple[FileTensor, FileTensor]:
    """Return both tensors in logical order, as their `layout` and `channels` describe them."""
    labels = [(contents.label("layout"), contents.label("channels")) for _, contents in (a, b)]
    stored = a[1].fields[field], b[1].fields[field]
    try:
        first = _unpacked(a[0], stored[0], *labels[0])
        second = _unpacked(b[0], stored[1], *labels[1])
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
    values = LazyTensor(shape, lambda box: layout.unpack(field, shape, box))
    chunk = stored.grain or (1,) * len(field.shape)
    grain = (chunk[0], layout.block, *shape[2:]) if layout.compact else _covered(layout, chunk)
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

    return replace(tensor, values=LazyTensor(other, read), grain=(*tensor.grain[:2], *other[2:]))
