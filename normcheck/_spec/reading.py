"""From the families of a spec to the plans of their cases, with each error placed at its line.

A family is one entry of `cases`, with its matrix. Its cases are either written, one for each
combination of the matrix, or drawn by the rule of `sampling`, as `cases: standard` asks.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from normcheck._core.boxes import Shape
from normcheck._core.case import Case, Slot, keys_of
from normcheck._core.dtypes import FLOAT32
from normcheck._core.errors import CaseError
from normcheck._core.layouts import AXES_BY_RANK, Layout, default_layout
from normcheck._core.limits import Limits
from normcheck._formula.expression import AXIS_LETTERS
from normcheck._ops.base.op import REQUIRED, Attribute
from normcheck._spec import forms
from normcheck._spec.cases import all_attributes, main_dtypes, make_case
from normcheck._spec.data_files import Folder
from normcheck._spec.families import JOIN, Family, Rung
from normcheck._spec.fills import hard
from normcheck._spec.fills.sources import RANDOM, Recipe
from normcheck._spec.keys import AXIS_SIZE, VALUE_KEYS, forms_of
from normcheck._spec.nodes import Node, SpecError, once
from normcheck._spec.plan import CasePlan
from normcheck._spec.recipes import input_recipe, label_of, literal_fill
from normcheck._spec.sampling.drawing import Given
from normcheck._spec.sampling.rule import draw_cases
from normcheck._spec.sampling.shapes import Frame

_MOST_AXES_WITH_A_DEFAULT = 3  # above that rank, libraries differ in what they reduce
_DEPEND_ON_THE_TYPES = (*keys_of("layout"), "tolerance")
# Beside `cases: standard`, a spec may settle these, and its attributes and inputs.
_SETTLED_BY_A_SPEC = ("dtype", "param_dtype", "layout", "shape", "seed", "tolerance")


@dataclass
class Context:
    """What the cases of one spec share."""

    path: Path
    limits: Limits
    seed: int | None = None  # replaces the spec's
    draw: int = 0
    # For each entry of a `quantization`, whether some case has that tensor as codes.
    scales_used: dict[Node, bool] = field(default_factory=dict)

    @cached_property
    def folder(self) -> Folder:
        return Folder(self.path.parent)


def plans_of(families: Sequence[Family], context: Context) -> tuple[CasePlan, ...]:
    plans: list[CasePlan] = []
    readers: dict[str, Reader] = {}  # by the id of each case
    for family in families:
        for chosen in family.combinations():
            reader = Reader(family, chosen, context)
            try:
                found = reader.drawn_plans() if family.suite else reader.written_plans()
            except SpecError as error:
                if family.suite or not (chosen or families[1:]):
                    raise
                values = ", ".join(f"{key}={node}" for key, node in chosen.items())
                case = f"'{family.name}' with {values}" if values else f"'{family.name}'"
                raise SpecError(error.line, f"{error.message.rstrip()} (in case {case})") from None
            for plan in found:
                if (first := readers.setdefault(plan.case.id, reader)) is reader:
                    plans.append(plan)
                else:
                    _refuse_same_id(plan.case.id, reader, first)
            if len(plans) > context.limits.cases:
                with family.node.blamed():
                    context.limits.check("cases", len(plans), "the spec has at least")
    for node, is_used in context.scales_used.items():
        if not is_used:
            raise node.error(
                "no case has this tensor as codes, so its scale would be ignored. Set dtype, "
                "output_dtype or param_dtype to an integer type, or remove the entry."
            )
    return tuple(plans)


def _refuse_same_id(case_id: str, reader: "Reader", first: "Reader") -> None:
    """Raise, unless the id recurs through `C: ladder`, whose sizes are raised to fit the op."""
    problem, family = f"two cases have the same id, '{case_id}'", reader.family
    if family is not first.family:
        other = f"the other is on line {first.family.node.line}"
        raise family.node.error(f"name: {problem}; {other}. Give each its own name.")
    for node, earlier in zip(reader.chosen.values(), first.chosen.values(), strict=True):
        if not (node is earlier or isinstance(node, Rung) or isinstance(earlier, Rung)):
            raise node.error(f"{problem}, as the matrix has a duplicate value. Remove it.")


def lost_sizes(family: Family, context: Context) -> Iterator[str]:
    """A note for each size of a case's own `shape` that the top level's matrix replaces."""
    sizes = Reader(family, {}, context).written_sizes() if family.inherited_axes else {}
    for letter in (letter for letter in sizes if letter in family.inherited_axes):
        # A smaller size is commonly a placeholder.
        if (size := sizes[letter]) > max(map(AXIS_SIZE.read, family.matrix[letter])):
            yield (
                f"{context.path}:{family.values['shape'].line}: "
                f"no case has {letter}={size}, as the matrix of the top level sets {letter}. "
                f"To keep the size, give '{family.name}' its own: matrix: {{{letter}: [{size}]}}."
            )


def standard_families(families: Sequence[Family]) -> list[Family]:
    """For each op that these define and write cases of, the family that the rule draws instead.

    It keeps what the op's first case says about the meaning of a call: the attributes, the rank if
    axes are named, and each input that is a choice among a few values, as a mask is.
    """
    drawn = {family.op.name for family in families if family.suite}
    found: dict[str, Family] = {}
    for node, _, op, values, *_ in families:
        if op.definition and op.name not in drawn:
            kept = {attribute.name for attribute in op.attributes}
            kept |= {key for key, value in values.items() if "choice" in (value.entries or ())}
            kept |= {"shape", "layout"} if "axes" in values or op.named_axes else set()
            settled = {key: value for key, value in values.items() if key in kept}
            found.setdefault(op.name, Family(node, op.name, op, settled, {}, "standard"))
    return list(found.values())


@once
def _value(node: Node, read: Any, *facts: object) -> Any:
    """Read a node only once, however many cases of a matrix share it."""
    return read(node, *facts)


class Reader:
    """Reads the keys of a family, with one `chosen` value for each key of its matrix."""

    def __init__(self, family: Family, chosen: Mapping[str, Node], context: Context) -> None:
        self.family, self.op, self.chosen, self.context = family, family.op, chosen, context
        self.where = f"{context.path}:{family.node.line}"
        varied = {name: node for key, node in chosen.items() for name in key.split(JOIN)}
        # An explicit null brings back the default; an empty value is a slip.
        self.nodes = {
            key: node
            for key, node in (family.values | varied).items()
            if not (key in VALUE_KEYS and node.text and node.is_null)
        }

    def read(self, key: str, *facts: object) -> Any:
        """The value of a key, or None if it is not there."""
        node = self.nodes.get(key)
        return node and _value(node, forms_of(self.op)[key].read, *facts)

    @contextmanager
    def blaming(self) -> Iterator[None]:
        """Place an error of the case at the line of the key that it is about."""
        try:
            yield
        except CaseError as error:
            key, *path = error.key.removeprefix("attrs.").removeprefix("inputs.").split(".")
            if key in self.nodes:
                raise self.nodes[key].at(*path).error(error.message) from None
            raise self.family.node.error(str(error)) from None

    def written_plans(self) -> list[CasePlan]:
        """The plan of the case; or several, if `data: hard` has more kinds than x has groups."""
        with self.blaming():
            values = self.written_values()
            case = make_case(self.op, values, self.id(values))
            self.check_scales(case)
            seed = str(values.get("seed", 0))
            if (other := self.context.seed) is not None:  # the seeds of a matrix have to stay apart
                seed = f"{other} {seed}" if "seed" in self.chosen else str(other)
            varied = [node for key, node in self.chosen.items() if key not in keys_of("layout")]
            parts, plans = self.data_parts(case, values), []
            # A single case keeps its plain id, even if one of tiny data follows it.
            is_single = not parts[1:] or parts[1:] == [hard.TINY]
            for part in parts:
                is_plain = is_single and part == parts[0]
                own = case if is_plain else replace(case, id=_with_label(case.id, f"data={part}"))
                key = (id(self.family), *map(id, varied), part)
                plan = CasePlan(own, self.where, key, self.family.name, seed, part)
                plans.append(self.with_recipes(plan, values, self.outer))
            return plans

    def written_values(self) -> dict[str, Any]:
        """The values for `make_case`. Layouts come last, as a dtype decides some block sizes."""
        outer, sizes = self.outer, self.written_sizes()
        plain = (key for key in self.nodes if key in VALUE_KEYS and key not in _DEPEND_ON_THE_TYPES)
        values = {key: self.read(key) for key in plain} | self.inputs()
        values |= {each.name: self.attribute(each, outer) for each in self.op.attributes}
        for letter in (key for key in self.chosen if key in AXIS_LETTERS):
            if letter not in sizes:
                raise self.chosen[letter].error(
                    f"a tensor of rank {len(sizes)} has no axis {letter}. "
                    f"Choose from: {', '.join(sizes)}."
                )
            sizes[letter] = _value(self.chosen[letter], AXIS_SIZE.read)
        if rungs := [key for key, node in self.chosen.items() if isinstance(node, Rung)]:
            attrs = all_attributes(self.op, values)
            nearest = self.op.nearest_shape(attrs, _logical(sizes, outer))
            sizes |= {letter: nearest[outer.axes.index(letter)] for letter in rungs}
        dtype, output_dtype, _ = main_dtypes(self.op, values).values()
        layout = self.read("layout", len(sizes), dtype.itemsize) or default_layout(len(sizes))
        return values | {
            "shape": _logical(sizes, outer),
            "layout": layout,
            "output_layout": self.read("output_layout", len(sizes), output_dtype.itemsize),
            "tolerance": self.read("tolerance", dtype, layout),
        }

    @cached_property
    def outer(self) -> Layout:
        """The layout outside the matrix, in whose order the spec's shape and values are written."""
        if "shape" not in self.nodes:
            advice = "Give x's sizes, such as shape: [2, 19, 5, 7]."
            raise self.family.node.error(f"the key 'shape' is missing. {advice}")
        rank, read = len(self.read("shape")), VALUE_KEYS["layout"].read
        if rank < self.op.min_rank:
            axes, node = default_layout(self.op.min_rank).axes, self.nodes["shape"]
            raise node.error(
                f"{self.op.name} needs at least {len(axes)} axes ({', '.join(axes)}), "
                f"but {node} has {rank}."
            )
        written, default = self.family.values.get("layout"), default_layout(rank)
        if written and not written.is_null:
            layout: Layout = _value(written, read, rank, (self.read("dtype") or FLOAT32).itemsize)
            return layout
        entries = self.family.matrix.get("layout", [])
        if entries and not any(e.is_null or _value(e, read, rank) == default for e in entries):
            raise entries[0].error(
                f"this list leaves out {default}, so the order of `shape` is unclear. Say it "
                f"outside the matrix: layout: {default} or layout: {entries[0]}."
            )
        return default

    def written_sizes(self) -> dict[str, int]:
        return dict(zip(self.outer.order, self.read("shape"), strict=True))

    def inputs(self) -> dict[str, Recipe | str | None]:
        names = (tensor.name for tensor in self.op.inputs if tensor.name in self.nodes)
        return {name: None if self.nodes[name].is_null else self.read(name) for name in names}

    def attribute(self, attribute: Attribute, outer: Layout) -> Any:
        """A null, like no key, stands for the default."""
        name, node = attribute.name, self.nodes.get(attribute.name)
        if node and (not node.is_null or (node.text == "" and attribute.default is not None)):
            names_axes = attribute.kind in ("axes", "letters")
            return self.read(name, outer) if names_axes else self.read(name)
        place = node or self.family.node
        if attribute.kind == "axes":
            if len(outer.axes) > _MOST_AXES_WITH_A_DEFAULT:
                raise place.error(
                    f"'{name}' is required above rank {_MOST_AXES_WITH_A_DEFAULT}. Say what is "
                    f"reduced, as in attrs: {{{name}: C}} or {{{name}: HW}}."
                )
            return outer.order[-1]
        if attribute.default is REQUIRED:
            raise place.error(
                f"{self.op.name} needs the attribute '{name}' ({attribute.help.rstrip('.')}). "
                f"Add attrs: {{{name}: ...}}."
            )
        return attribute.default

    def id(self, values: Mapping[str, Any]) -> str:
        sizes = dict(zip(values["layout"].axes, values["shape"], strict=True))
        shown = {**values, **sizes, "shape": self.read("shape")}
        # Joined inputs have one value. A key that a null has taken out of `nodes` shows that null.
        names = {key: key.partition(JOIN)[0] for key in self.chosen}
        labels = (
            f"{key}={label_of(shown[name] if name in self.nodes else None)}"
            for key, name in names.items()
        )
        suffix = f"[{','.join(labels)}]" if self.chosen else ""
        return f"{self.context.path.stem}/{self.family.name}{suffix}"

    def check_scales(self, case: Case) -> None:
        """Note which entries are in use, and hold each list without an axis to the channels."""
        if "quantization" not in self.nodes:
            return
        tensors = [tensor.name for tensor in self.op.tensors]
        used = self.context.scales_used
        for name, entry in forms.fields(self.nodes["quantization"], tensors).items():
            used[entry] = name in case.quantization or used.get(entry, False)
            bare_lists = [part for _, part, _ in (entry.entries or {}).values() if part.items]
            for part in bare_lists if name in case.quantization else ():
                slot = self.op.slots(case)[name]
                count, channels = len(part.items or ()), slot.shape[slot.layout.axes.index("C")]
                if count != channels:
                    raise part.error(
                        f"{count:,} values do not fit {channels:,} channels. Give one for each, "
                        "or write {C: [...]} for a list that repeats."
                    )

    def data_parts(self, case: Case, values: Mapping[str, Any]) -> Sequence[str | None]:
        data = values.get("data")
        if data == hard.SPARSE and self.op.parameter_sum(case) is None:
            advice = "Write data: hard."
            raise CaseError("data", f"sparse data are for a backward op with gamma. {advice}")
        if data == hard.TINY and not self.op.tiny_sizes(case):
            problem = "tiny data are for an op of your own that has an epsilon outside any norm."
            raise CaseError("data", f"{problem} Write data: hard.")
        if data != hard.HARD:
            return [data]
        has_recipe = isinstance(values.get(self.op.main), Recipe)
        return [hard.MIXED] if has_recipe else hard.parts(self.op, case)

    def with_recipes(self, plan: CasePlan, values: Mapping[str, Any], outer: Layout) -> CasePlan:
        """Check the plan's tensors, and give it the spec's recipes and literal answers."""
        op, folder, recipes = self.op, self.context.folder, dict(plan.recipes)
        slots = op.slots(plan.case)
        for slot in slots.values():
            self.check_size(slot)
        for tensor in op.inputs:
            if (node := self.nodes.get(tensor.name)) and isinstance(values[tensor.name], Recipe):
                recipes[tensor.name] = input_recipe(node, op, plan.case, tensor, outer, folder)
        if recipes:
            plan = replace(plan, recipes=recipes)
        if node := self.nodes.get("expected"):
            nodes = forms.fields(node, list(op.output_slots(plan.case)), "output")
            fills = {name: literal_fill(nodes[name], slots[name], outer, folder) for name in nodes}
            plan = replace(plan, expected=fills, expected_where=f"{self.context.path}:{node.line}")
        return plan

    def check_size(self, slot: Slot) -> None:
        elements = slot.spread.size if slot.spread else math.prod(slot.physical_shape)
        if (size := elements * slot.dtype.itemsize) > self.context.limits.tensor_bytes:
            with self.nodes.get("shape", self.family.node).blamed():
                subject = f"{slot.name} {list(slot.shape)} takes"
                self.context.limits.check("tensor_bytes", size, subject)

    def drawn_plans(self) -> list[CasePlan]:
        """The cases that the rule draws, each with what the spec settles."""
        family, op, context = self.family, self.op, self.context
        given = self.given()
        seed = (self.read("seed") or 0) if context.seed is None else context.seed
        # One file may have several ops.
        prefix = "" if context.path.stem.endswith(family.name) else f"{family.name}_"
        settled = self.inputs()
        settled |= {"param_dtype": self.read("param_dtype")} if given.has_all_types else {}
        attributes = [each for each in op.attributes if each.name in given.attrs]
        with self.blaming():
            drafts = draw_cases(op, family.suite, context.draw, given)
        plans = []
        for draft in drafts:
            layout, draft.name = draft.frame.layout, prefix + draft.name
            try:
                with self.blaming():
                    draft.keys = draft.keys | settled
                    draft.keys |= {each.name: self.attribute(each, layout) for each in attributes}
                    draft.keys["tolerance"] = self.read("tolerance", draft.dtype, layout)
                    plan = draft.plan(context.path.stem, self.where, family.suite, seed)
                    plans.append(self.with_recipes(plan, settled, layout))
            except SpecError as error:
                case = draft.id(context.path.stem)
                raise SpecError(error.line, f"{error.message.rstrip()} (in case {case})") from None
        return plans

    def given(self) -> Given:
        """What the spec settles beside `cases: standard`."""
        family, op = self.family, self.op
        rule = f"`cases: {family.suite}`"
        if family.matrix:
            entries = next(iter(family.matrix.values()))
            raise entries[0].error(f"{rule} varies the cases itself. Remove the matrix.")
        for key, node in family.values.items():
            if key not in (*_SETTLED_BY_A_SPEC, *op.keywords, "data"):
                raise node.error(
                    f"{rule} chooses this for each case. Beside it, a spec may settle "
                    f"attrs, inputs, {', '.join(_SETTLED_BY_A_SPEC)}."
                )
        has_shape = "shape" in self.nodes
        layout = self.outer if has_shape else self.read("layout", None) or self.named_layout()
        shape = _logical(self.written_sizes(), self.outer) if has_shape else ()
        settled = (each for each in op.attributes if each.name in {*self.nodes, "axes"})
        attrs = {each.name: self.attribute(each, layout or default_layout(2)) for each in settled}
        axes = attrs.pop("axes", "")
        inputs = {name: RANDOM if recipe else None for name, recipe in self.inputs().items()}
        dtype, frame = str(self.read("dtype") or ""), Frame(layout, axes) if layout else None
        return Given(dtype, frame, attrs, inputs, shape, "param_dtype" in family.values)

    def named_layout(self) -> Layout | None:
        """Letters in `axes` or a definition mean what they do in the least rank that has them."""
        axes = self.nodes.get("axes")
        letters = self.op.named_axes | set((axes.text or "").upper() if axes else "")
        ranks = (rank for rank, own in AXES_BY_RANK.items() if rank > 1 and letters <= set(own))
        return default_layout(next(ranks, 2)) if letters or axes else None


def _logical(sizes: Mapping[str, int], layout: Layout) -> Shape:
    return tuple(sizes[letter] for letter in layout.axes)


def _with_label(case_id: str, label: str) -> str:
    if "data=hard" in case_id:
        return case_id.replace("data=hard", label)
    return f"{case_id[:-1]},{label}]" if case_id.endswith("]") else f"{case_id}[{label}]"
