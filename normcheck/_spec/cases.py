"""One combination of a matrix, made into a checked case."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from normcheck._core.boxes import Shape
from normcheck._core.case import KEYS, Case, Key, Slot, keys_of
from normcheck._core.dtypes import DType
from normcheck._core.errors import CaseError
from normcheck._core.layouts import Layout, default_layout
from normcheck._core.lazy import lazy
from normcheck._core.limits import Limits
from normcheck._core.quantization import Quantization
from normcheck._ops.base.op import TensorSpec
from normcheck._spec import formats, scalars
from normcheck._spec.attributes import attribute_label, read_attributes
from normcheck._spec.data_files import Folder
from normcheck._spec.families import JOIN, VALUE_KEYS, Family, Rung
from normcheck._spec.fills import Fill, Recipe, hard, valid
from normcheck._spec.fills.kinds import KINDS
from normcheck._spec.fills.sources import Source
from normcheck._spec.formats import read_memory
from normcheck._spec.nodes import Node, once
from normcheck._spec.plan import CasePlan, Recipes
from normcheck._spec.recipes import asks_for_default, recipe_label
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
    trusted: bool = False  # a tested spec, whose recipes need not be read until they are used
    # For each entry of a `quantization`, whether some case has that tensor as codes.
    scales_used: dict[Node, bool] = field(default_factory=dict)


class CaseBuilder:
    """Reads the keys of a family, with one `chosen` value for each key of its matrix.

    `case` gives the call: shape, types and attributes. `recipes` says how to fill its tensors.
    """

    def __init__(self, family: Family, chosen: Mapping[str, Node], context: Context) -> None:
        self.family, self.op, self.chosen, self.context = family, family.op, chosen, context
        self.values = family.values | {
            name: node for key, node in chosen.items() for name in key.split(JOIN)
        }
        for key in VALUE_KEYS:
            # An explicit null brings back the default; an empty value is a slip.
            if key in self.values and self.values[key].text and self.values[key].is_null:
                del self.values[key]

    def plans(self) -> list[CasePlan]:
        """The plan of the case; or several, if `data: hard` has more kinds than x has groups."""
        try:
            case = self.case()
            if dtypes := formats.own_dtypes(self.values, self.op, case):
                case = replace(case, dtypes=dtypes)
            formats_used = (case.dtype, case.output_dtype, case.param_dtype)
            if "quantization" in self.values or any(d.is_quantized for d in formats_used):
                case = replace(case, quantization=self.quantization(self.slots(case)))
            if "memory" in self.values:
                memory = read_memory(self.values["memory"], self.op, self.slots(case))
                case = replace(case, memory=memory)
                self.slots(case)  # for its errors
        except CaseError as error:
            raise self.blame(error) from None
        file, layouts = self.context.file, keys_of("layout")
        varied = [node for key, node in self.chosen.items() if key not in layouts]
        where, tensors_key = f"{file}:{self.family.node.line}", (id(self.family), *map(id, varied))
        expected = self.values.get("expected")
        expected_where = None if expected is None else f"{file}:{expected.line}"
        parts, plans = self.data_parts(case), []
        for part in parts:
            own = replace(case, id=_with_label(case.id, f"data={part}")) if parts[1:] else case
            read = partial(self.recipes, case, part)
            plans.append(CasePlan(own, where, expected_where, (*tensors_key, part), read))
            if not self.context.trusted:
                _ = plans[-1].recipes  # for its errors
        return plans

    def slots(self, case: Case) -> list[Slot]:
        return [*self.op.input_slots(case).values(), *self.op.output_slots(case).values()]

    def recipes(self, case: Case, part: str | None) -> Recipes:
        inputs, outputs = self.op.input_slots(case), self.op.output_slots(case)
        self.check_sizes(self.slots(case))
        if case.in_place:
            self.check_in_place(inputs[self.op.main], next(iter(outputs.values())))
        return Recipes(self.fills(case, inputs, part), self.expected(outputs))

    def data_parts(self, case: Case) -> Sequence[str | None]:
        if "data" not in self.values:
            return [None]
        node = self.values["data"]
        data = _data(node)
        if data == hard.SPARSE and self.op.parameter_sum(case) is None:
            raise node.error("sparse data are for a backward op with gamma. Write data: hard.")
        if data != hard.HARD:
            return [data]
        return hard.parts(self.op, case) if self.is_left_out(self.op.main) else [hard.MIXED]

    def is_left_out(self, name: str) -> bool:
        node = self.values.get(name)
        return node is None or asks_for_default(node)

    def blame(self, error: CaseError) -> Exception:
        """The op's error, placed at the line of the key that it is about."""
        key = error.key.rpartition(".")[2]
        if key in self.values:
            return self.values[key].error(error.message)
        return self.values.get("attrs", self.family.node).error(str(error))

    def case(self) -> Case:
        values, outer = self.values, self.outer
        shape = self.shape()
        dtypes = formats.read_dtypes(self.op, values)
        layout = self.layout("layout", default_layout(len(shape)), dtypes["dtype"])
        attrs = read_attributes(self.op, values, outer, self.family.node)
        keys: dict[str, Any] = {
            name: _plain_value(values[name], KEYS[name])
            for name in keys_of("choice", "count", "switch")
            if name in values
        }
        if "tolerance" in values:
            keys["tolerance"] = read_tolerance(values["tolerance"], dtypes["dtype"], layout)
        output_layout = self.layout("output_layout", layout, dtypes["output_dtype"])
        keys |= {**dtypes, "layout": layout, "output_layout": output_layout}
        unused = [a.name for a in self.op.attributes if a.is_variant and attrs[a.name] == a.default]
        return Case(
            id=self.id(shape, keys, attrs),
            op=self.op.name,
            shape=shape,
            attrs=self.op.complete({n: v for n, v in attrs.items() if n not in unused}, shape),
            inputs=self.present_inputs(),
            define=self.op.definition,
            suite=self.family.suite,
            **keys,
        )

    @lazy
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

    @lazy
    def outer(self) -> Layout:
        """The layout in whose order the spec is written."""
        rank = len(self.written_shape)
        node = self.family.values.get("layout")
        if node is not None and not node.is_null:
            dtype = formats.read_dtypes(self.op, self.values)["dtype"]
            return scalars.layout(node, rank, dtype.itemsize)
        default = default_layout(rank)
        entries = self.family.matrix.get("layout", [])
        if entries and not any(e.is_null or scalars.layout(e, rank) == default for e in entries):
            raise entries[0].error(
                f"this list leaves out {default}, so the order of `shape` is unclear. Say it "
                f"outside the matrix: layout: {default} or layout: {entries[0]}."
            )
        return default

    def shape(self) -> Shape:
        """x's sizes in logical order: those written, with the matrix's in their place."""
        sizes = dict(zip(self.outer.order, self.written_shape, strict=True))
        for key, node in self.chosen.items():
            if key in scalars.AXIS_LETTERS:
                if key not in sizes:
                    raise node.error(
                        f"a tensor of rank {len(sizes)} has no axis {key}. "
                        f"Choose from: {', '.join(sizes)}."
                    )
                sizes[key] = axis_size(node)
        shape = tuple(sizes[letter] for letter in self.outer.axes)
        rungs = [key for key, node in self.chosen.items() if isinstance(node, Rung)]
        if not rungs:
            return shape
        attrs = read_attributes(self.op, self.values, self.outer, self.family.node)
        nearest = dict(zip(self.outer.axes, self.op.nearest_shape(attrs, shape), strict=True))
        return tuple((nearest if letter in rungs else sizes)[letter] for letter in self.outer.axes)

    def layout(self, key: str, default: Layout, dtype: DType) -> Layout:
        node = self.values.get(key)
        return default if node is None else scalars.layout(node, len(default.axes), dtype.itemsize)

    def present_inputs(self) -> tuple[str, ...]:
        present = []
        for tensor in self.op.inputs:
            node = self.values.get(tensor.name)
            if node is None and tensor.is_variant:
                continue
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
            elif key == "seed":
                label = "null" if node.is_null else str(_seed(node))
            elif key == "data":
                label = "null" if node.is_null else _data(node)
            else:
                label = recipe_label(node, self.context.folder)
            labels.append(f"{key}={label}")
        suffix = f"[{','.join(labels)}]" if labels else ""
        return f"{self.context.stem}/{self.family.name}{suffix}"

    def check_sizes(self, slots: list[Slot]) -> None:
        limits = self.context.limits
        for slot in slots:
            size = math.prod(slot.shape) * slot.dtype.itemsize
            if slot.layout.blocks or slot.spread:
                elements = slot.spread.size if slot.spread else math.prod(slot.physical_shape)
                size = elements * slot.dtype.itemsize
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
        if x.spread != output.spread:
            raise self.values["in_place"].error(
                f"{output.name} cannot share x's memory, as `memory` sets them apart."
            )

    def fills(self, case: Case, slots: Mapping[str, Slot], part: str | None) -> dict[str, Fill]:
        seed = str(_seed(self.values["seed"]) if "seed" in self.values else 0)
        if self.context.seed is not None:
            # The seeds of a matrix have to stay apart.
            seed = (
                f"{self.context.seed} {seed}" if "seed" in self.chosen else str(self.context.seed)
            )
        stream = f"{seed} {self.family.name}"
        if part in KINDS:
            stream += f" {part}"
        group = self.op.data_group(case) if part else None
        data = hard.HardData(self.op, case, group, part, stream) if part and group else None
        fills = {}
        for tensor in self.op.inputs:
            name = tensor.name
            if name in slots and not tensor.offered:
                node, folder = self.values.get(name), self.context.folder
                fill = input_fill(node, tensor, slots[name], self.outer, stream, folder)
                if self.is_left_out(name):
                    source = data.source(tensor, slots[name]) if data else None
                    source = self.valid(case, tensor, source, fill.recipe.source)
                    fill = replace(fill, recipe=Recipe(source))
                fills[name] = fill
        return fills

    def valid(self, case: Case, tensor: TensorSpec, hard: Source | None, plain: Source) -> Source:
        """The data of an input that has no recipe, within what the op says of its values."""
        if tensor.meaning == "whole":
            plain = valid.WholeNumbers(self.op.whole_values(case, tensor))
        if tensor.rows.endswith("probabilities"):
            return valid.Probabilities(tensor.rows.startswith("log"))
        return valid.Repeated(hard or plain, tensor.rows) if tensor.rows else hard or plain

    def expected(self, slots: Mapping[str, Slot]) -> dict[str, Fill]:
        if "expected" not in self.values:
            return {}
        nodes = scalars.fields(self.values["expected"], list(slots), "output")
        return {
            name: literal_fill(node, slots[name], self.outer, self.context.folder)
            for name, node in nodes.items()
        }


def _with_label(case_id: str, label: str) -> str:
    if "data=hard" in case_id:
        return case_id.replace("data=hard", label)
    return f"{case_id[:-1]},{label}]" if case_id.endswith("]") else f"{case_id}[{label}]"


def _plain_value(node: Node, key: Key) -> object:
    if key.kind == "choice":
        return scalars.choice(node, key.choices)
    return scalars.integer(node, 0) if key.kind == "count" else scalars.boolean(node)


@once
def _shape(node: Node) -> Shape:
    example = "[[2, 8], [3, 5]]" if node.key.endswith("matrix.shape") else "[2, 19, 5, 7]"
    shape = tuple(map(axis_size, scalars.factors(node, example)))
    with node.blamed():
        default_layout(len(shape))
    return shape


@once
def axis_size(node: Node) -> int:
    return scalars.integer(node, 1, _MAX_SIZE)


@once
def _data(node: Node) -> str:
    return scalars.choice(node, hard.DATA)


@once
def _seed(node: Node) -> int:
    return scalars.integer(node, 0, MAX_SEED)
