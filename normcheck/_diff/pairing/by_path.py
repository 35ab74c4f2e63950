"""Pairs the objects of two files by path."""

import math
from collections.abc import Iterator, Mapping
from functools import partial
from typing import TypeAlias

from normcheck._arrays.nodes import Contents, Node
from normcheck._diff.options import Options
from normcheck._diff.pairing.attributes import compare_attributes
from normcheck._diff.pairing.layouts import in_logical_order
from normcheck._diff.pairing.tasks import Step, Task, Unwritten, only_in
from normcheck._diff.pairs import Pair, side_of
from normcheck._diff.path_filter import PathFilter
from normcheck._diff.results import Figures, TensorDiff

Nodes: TypeAlias = Mapping[str, Node]  # by the name in the report, which both sides share

_NOTHING = Contents()


class PathPairing:
    def __init__(self, a: Nodes, b: Nodes, paths: PathFilter, options: Options) -> None:
        self._a, self._b, self._paths, self._options = a, b, paths, options

    def tasks(self) -> list[Task]:
        both = (*self._a.items(), *self._b.items())
        # What lies below such a link on the other side is not "only there".
        unfollowed = tuple(f"{name}/" for name, node in both if node.kind == "external link")
        names = sorted(name for name in {*self._a, *self._b} if not name.startswith(unfollowed))
        # An attribute may be included where its owner is not.
        chosen = ((name, self._paths.includes(name)) for name in names)
        return [
            Task(name, partial(self._steps, name, included))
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

    def _datasets(self, name: str, a: Node, b: Node, included: bool) -> Iterator[Step]:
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
        count = self._options.attrs
        found = compare_attributes(name, a.attributes, b.attributes, used, self._paths, count)
        return (entry for entry in found if count or entry.is_difference)

    def _values(
        self, name: str, a: tuple[Node, Contents], b: tuple[Node, Contents]
    ) -> Iterator[Step]:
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


def _unwritten(*sides: tuple[Node, Contents]) -> Iterator[Unwritten]:
    holed = [(node, contents.holes) for node, contents in sides if contents.holes]
    chosen = all(holes.filled for _, holes in holed)
    harmless = chosen or (len(holed) == 2 and holed[0][1].pattern() == holed[1][1].pattern())
    for node, holes in holed:
        as_zeros = not (holes.filled or harmless)
        yield Unwritten(node.path, node.name, holes.declared, holes.written, as_zeros)


def _without_values(name: str, a: Node | None, b: Node | None) -> TensorDiff:
    """For any two objects but two datasets, or two groups."""
    if a and b and "external link" in (a.kind, b.kind):
        return _skipped(name, *("an external link" * (n.kind == "external link") for n in (a, b)))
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
