"""One combination of a matrix, made into a checked case."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from normcheck._core.boxes import Shape
from normcheck._core.case import KEYS, Case, Key, Quantization, Slot, keys_of
from normcheck._core.errors import CaseError
from normcheck._core.layouts import Layout, default_layout
from normcheck._core.limits import Limits
from normcheck._spec import formats, scalars
from normcheck._spec.attributes import attribute_label, read_attributes
from normcheck._spec.families import JOIN, VALUE_KEYS, Family
from normcheck._spec.fills import Fill
from normcheck._spec.nodes import Node, once
from normcheck._spec.plan import CasePlan
from normcheck._spec.recipes import Folder, recipe_label
from normcheck._spec.tensors import input_fill, literal_fill
from normcheck._spec.tolerances import read_tolerance

MAX_SEED = 2**64 - 1
_MAX_SIZE = 10**29  # so that it is the limit on a tensor's size that refuses


@dataclass
class Context:
    """What the cases of one spec share."""

    file: str
    stem: str
    folder: Folder
    limits: Limits
    seed: int | None  # replaces the spec's
    # For each entry of a `quantization`, whether some case has that tensor in 8 bits.
    scales_used: dict[Node, bool] = field(default_factory=dict)


class CaseBuilder:
    def __init__(self, family: Family, chosen: Mapping[str, Node], context: Context) -> None:
        self.family, self.op, self.chosen, self.context = family, family.op, chosen, context
        self.values = family.values | {
            name: node for key, node in chosen.items() for name in key.split(JOIN)
        }
        for key in VALUE_KEYS:
            # An explicit null brings back the default; an empty value is a slip.
            if key in self.values and self.values[key].text and self.values[key].is_null:
                del self.values[key]

    def plan(self) -> CasePlan:
        try:
            case = self.case()
            inputs, outputs = self.op.input_slots(case), self.op.output_slots(case)
        except CaseError as error:
            raise self.blame(error) from None
        slots = [*inputs.values(), *outputs.values()]
        self.check_sizes(case, slots)
        if scaled := self.quantization(slots):
            case = replace(case, quantization=scaled)
            inputs = self.op.input_slots(case)
        if case.in_place:
            self.check_in_place(inputs["x"], next(iter(outputs.values())))
        file, layouts = self.context.file, keys_of("layout")
        varied = [node for key, node in self.chosen.items() if key not in layouts]
        return CasePlan(
            case,
            where=f"{file}:{self.family.node.line}",
            fills=self.fills(inputs),
            expected=self.expected(outputs),
            expected_where=f"{file}:{self.values.get('expected', self.family.node).line}",
            tensors_key=(id(self.family), *map(id, varied)),
        )

    def blame(self, error: CaseError) -> Exception:
        key = error.key.rpartition(".")[2]
        if key in self.values:
            return self.values[key].error(error.message)
        return self.values.get("attrs", self.family.node).error(str(error))

    def case(self) -> Case:
        values, outer = self.values, self.outer
        shape = self.shape()
        layout = self.layout("layout", default_layout(len(shape)))
        dtypes = formats.read_dtypes(self.op, values)
        attrs = read_attributes(self.op, values, outer, self.family.node)
        keys: dict[str, Any] = {
            name: _plain_value(values[name], KEYS[name])
            for name in keys_of("choice", "count", "switch")
            if name in values
        }
        if "tolerance" in values:
            keys["tolerance"] = read_tolerance(values["tolerance"], dtypes["dtype"], layout)
        keys |= {**dtypes, "layout": layout, "output_layout": self.layout("output_layout", layout)}
        return Case(
            id=self.id(shape, keys, attrs),
            op=self.op.name,
            shape=shape,
            attrs=self.op.complete(attrs, shape),
            inputs=self.present_inputs(),
            **keys,
        )

    @cached_property
    def written_shape(self) -> Shape:
        if "shape" not in self.values:
            raise self.family.node.error(
                "the key 'shape' is missing. Give x's sizes, such as shape: [2, 19, 5, 7]."
            )
        node = self.values["shape"]
        shape = _shape(node)
        if len(shape) < self.op.min_rank:
            axes = default_layout(self.op.min_rank).axes
            raise node.error(
                f"{self.op.name} needs at least {len(axes)} axes ({', '.join(axes)}), "
                f"but {node} has {len(shape)}."
            )
        return shape

    @cached_property
    def outer(self) -> Layout:
        """The layout in whose order the spec is written."""
        rank = len(self.written_shape)
        node = self.family.values.get("layout")
        if node is not None and not node.is_null:
            return scalars.layout(node, rank)
        default = default_layout(rank)
        entries = self.family.matrix.get("layout", [])
        if entries and not any(e.is_null or scalars.layout(e, rank) == default for e in entries):
            raise entries[0].error(
                f"this list leaves out {default}, so the order of `shape` is unclear. Say it "
                f"outside the matrix: layout: {default} or layout: {entries[0]}."
            )
        return default

    def shape(self) -> Shape:
        sizes = dict(zip(self.outer.order, self.written_shape, strict=True))
        for key, node in self.chosen.items():
            if key in scalars.AXIS_LETTERS:
                if key not in sizes:
                    raise node.error(
                        f"a tensor of rank {len(sizes)} has no axis {key}. "
                        f"Choose from: {', '.join(sizes)}."
                    )
                sizes[key] = _size(node)
        return tuple(sizes[letter] for letter in self.outer.axes)

    def layout(self, key: str, default: Layout) -> Layout:
        node = self.values.get(key)
        return default if node is None else scalars.layout(node, len(default.axes))

    def present_inputs(self) -> tuple[str, ...]:
        present = []
        for tensor in self.op.inputs:
            node = self.values.get(tensor.name)
            if node is None or not node.is_null:
                present.append(tensor.name)
            elif not tensor.optional:
                raise node.error(
                    f"{self.op.name} cannot do without {tensor.name}. "
                    "Give a recipe, or leave the key out for random data."
                )
        return tuple(present)

    def id(self, shape: Shape, keys: Mapping[str, Any], attrs: Mapping[str, Any]) -> str:
        labels = []
        for key, node in self.chosen.items():
            if key in attrs:
                attribute = next(a for a in self.op.attributes if a.name == key)
                label = attribute_label(attribute, attrs[key])
            elif key == "shape":
                label = scalars.joined(self.written_shape, "x")
            elif key in scalars.AXIS_LETTERS:
                label = str(shape[self.outer.axes.index(key)])
            elif key in KEYS:
                value = keys[key] if key in self.values else "null"
                label = str(value).lower() if isinstance(value, bool) else str(value)
            else:
                label = recipe_label(node, self.context.folder)
            labels.append(f"{key}={label}")
        suffix = f"[{','.join(labels)}]" if labels else ""
        return f"{self.context.stem}/{self.family.name}{suffix}"

    def check_sizes(self, case: Case, slots: list[Slot]) -> None:
        limits = self.context.limits
        for slot in slots:
            size = math.prod(slot.shape) * slot.dtype.itemsize
            if slot.layout.block or case.row_padding:
                *rows, row = slot.physical_shape
                size = math.prod(rows) * (row + case.row_padding) * slot.dtype.itemsize
            if size > limits.tensor_bytes:
                with self.values["shape"].blamed():
                    limits.check("tensor_bytes", size, f"{slot.name} {list(slot.shape)} takes")

    def quantization(self, slots: list[Slot]) -> dict[str, Quantization]:
        described = formats.described_tensors(self.op, self.values)
        found = formats.read_quantization(self.op, described, slots)
        used = self.context.scales_used
        for name, node in described.items():
            used[node] = name in found or used.get(node, False)
        return found

    def check_in_place(self, x: Slot, output: Slot) -> None:
        for what in ("shape", "dtype", "layout"):
            if getattr(x, what) != getattr(output, what):
                raise self.values["in_place"].error(
                    f"{output.name} cannot share x's memory: its {what} is "
                    f"{getattr(output, what)}, and x's is {getattr(x, what)}. Make them equal."
                )

    def fills(self, slots: Mapping[str, Slot]) -> dict[str, Fill]:
        seed = _seed(self.values["seed"]) if "seed" in self.values else 0
        if self.context.seed is not None:
            seed = self.context.seed
        stream = f"{seed} {self.family.name}"
        folder = self.context.folder
        return {
            t.name: input_fill(
                self.values.get(t.name), t, slots[t.name], self.outer, stream, folder
            )
            for t in self.op.inputs
            if t.name in slots and not t.offered
        }

    def expected(self, slots: Mapping[str, Slot]) -> dict[str, Fill]:
        if "expected" not in self.values:
            return {}
        nodes = scalars.fields(self.values["expected"], list(slots), "output")
        return {
            name: literal_fill(node, slots[name], self.outer, self.context.folder)
            for name, node in nodes.items()
        }


def _plain_value(node: Node, key: Key) -> object:
    if key.kind == "choice":
        return scalars.choice(node, key.choices)
    return scalars.integer(node, 0) if key.kind == "count" else scalars.boolean(node)


@once
def _shape(node: Node) -> Shape:
    example = "[[2, 8], [3, 5]]" if node.key.endswith("matrix.shape") else "[2, 19, 5, 7]"
    shape = tuple(map(_size, scalars.factors(node, example)))
    with node.blamed():
        default_layout(len(shape))
    return shape


@once
def _size(node: Node) -> int:
    return scalars.integer(node, 1, _MAX_SIZE)


@once
def _seed(node: Node) -> int:
    return scalars.integer(node, 0, MAX_SEED)
