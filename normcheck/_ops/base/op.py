"""What an op declares. All other code asks the op."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, ClassVar, Literal, NamedTuple

from normcheck._bounds.arithmetic import Arithmetic
from normcheck._bounds.error_model import ErrorModel
from normcheck._bounds.reduction import Reduction
from normcheck._core.boxes import Box, Shape, box_shape, starts_of
from normcheck._core.case import Case, Definition, Slot
from normcheck._core.dtypes import DTYPES, FLOAT32, FLOAT64, Array, DType
from normcheck._core.errors import CaseError
from normcheck._core.findings import Clue, Code
from normcheck._core.layouts import Layout
from normcheck._core.memory import Memory, spread_out
from normcheck._core.quantization import Quantization
from normcheck._formula.dangers import Dangers
from normcheck._formula.evaluation import Computation, Mistake, Outputs, Site, Tensors

REQUIRED: Any = object()
SCALAR_AXIS = "I"  # the one axis, of size 1, of a tensor that has none of x's


@dataclass(frozen=True)
class TensorSpec:
    """An input or an output, as an op declares it. In a case it becomes a `Slot` with a shape."""

    name: str
    # "all", the reduced "axes", the "rest", "none", or axis letters, where G counts the groups.
    # Any other word is for the op's own `axes_of`.
    over: str = "all"
    role: Literal["input", "output", "parameter", "statistic"] = "input"  # decides the dtype
    # What `data: hard` makes of an input. A mean and a variance are those of a channel of x, and
    # "whole" numbers are masks, indices and counts, whose values `Op.whole_values` gives.
    meaning: Literal[
        "data", "gradient", "gate", "gain", "shift", "positive", "mean", "variance", "whole"
    ] = "data"
    optional: bool = False
    is_variant: bool = False  # absent unless a spec gives it; see `Op.variants`
    dtype: DType | None = None  # if it has this one in every case, whatever its role
    has_gradient: bool = True
    # What holds along its last axis: its "halves" or its "pairs" are equal, or it has
    # "probabilities" or "log_probabilities".
    rows: str = ""
    offered: bool = False  # derived from the other inputs; a kernel need not take it
    inert: bool = False  # an input on which no output depends; a kernel need not take it either
    gradient_of: str = ""  # an output that has this input's dtype
    only_with: str | None = None  # an output that exists only beside this input
    only_for: tuple[str, ...] = ()  # for an input, the only outputs that depend on it
    scaled_by: str = ""  # as in `Slot`
    non_negative: bool = False
    default_fill: tuple[Literal["normal", "uniform"], float, float] = ("normal", 0.0, 1.0)
    fault_code: Code | None = None  # the finding for an output that goes wrong in a way of its own


@dataclass(frozen=True, eq=False)
class Attribute:
    name: str
    # `floats` and `ints` are tuples, `pairs` a tuple of (start, end), the last two strings.
    kind: Literal["float", "int", "choice", "floats", "ints", "pairs", "axes", "letters"]
    default: Any  # REQUIRED, or None where `Op.complete` decides
    help: str
    choices: tuple[str, ...] = ()
    minimum: float | None = None  # for each number in the value
    is_variant: bool = False  # in a case's `attrs` only if it is set; see `Op.variants`
    inert: bool = False  # has no effect on the result
    only_for: tuple[str, ...] = ()  # the only outputs that depend on it
    usual: Any = None  # in most drawn cases; None for the default
    trials: tuple[Mapping[str, Any], ...] = ()  # other settings, which the other drawn cases try
    fault_code: Code | None = None  # the finding if a kernel misreads it


@dataclass(frozen=True)
class WrongOutput:
    """Arrays with x's rank, in codes if the output is quantized."""

    actual: Array
    expected: Array
    allowed: Array
    ratio: Array

    @cached_property
    def wrong(self) -> Array:
        return self.ratio > 1


class Scales(NamedTuple):
    """Sizes of x for `data: hard`."""

    unit: float = 1.0  # an everyday spread
    faint: float = 0.01  # one at which the op's constants matter
    huge: float = math.inf  # the largest that the op can take, where the dtype can too
    below: float = 4.5  # how many everyday spreads a negative group lies below zero
    masked: float = 0.0  # a value that adds nothing to the op's sums


class WholeValues(NamedTuple):
    """The values that a mask, an index or a count may have."""

    low: int
    high: int
    others: tuple[int, ...] = ()  # such as the index that is to be ignored


class Op(ABC):
    """Nearly every op is a `FormulaOp`, which derives all of these methods from its formula.

    Only the two that move blocks between batch and space implement them by hand.
    """

    name: str
    formula: str
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...] = (TensorSpec("y", role="output"),)
    saved: tuple[TensorSpec, ...] = ()  # further outputs, of a case whose kernel gives them
    attributes: tuple[Attribute, ...]
    forward: str | None = None  # for a backward op, the op whose gradients it gives
    definition: Definition | None = None  # for an op that a spec defines
    min_rank: int = 1
    named_axes: frozenset[str] = frozenset()  # the letters in a definition, which x has to have
    exact: ClassVar[bool] = False  # moves data: codes are copied, and equal bits are demanded
    quantizable: bool = True  # takes and gives codes
    fixed_output: tuple[float, float] | None = None  # the range that runtimes give a y of codes

    @property
    def main(self) -> str:
        """The input that a case's shape, dtype and layout describe. We call it x."""
        return self.inputs[0].name

    @abstractmethod
    def evaluate(self, case: Case, tensors: Tensors, arithmetic: Arithmetic) -> Outputs:
        """The reference and its allowed error, for one box of independent elements."""

    def written(self, attrs: Mapping[str, Any]) -> str:
        """The formula, for an op in which an attribute picks one of several."""
        return self.formula

    def arithmetic(self, case: Case, model: ErrorModel) -> Arithmetic:
        """The roundings that `model` grants a kernel in this case."""
        return Arithmetic(case, model)

    def extremes(self, case: Case, tensors: Tensors, arithmetic: Arithmetic) -> Iterable[Outputs]:
        """Results that enclose every sound kernel's, however wide the bound. May be none."""
        return ()

    def reductions(self, case: Case) -> Sequence[Reduction]:
        """The sums over whole axes that the op takes."""
        return ()

    def moved_axes(self, case: Case) -> str:
        """The axes along which a tensor or a step may differ from x in length. No box cuts one."""
        return ""

    def independent_axes(self, case: Case) -> dict[str, int]:
        """The axes along which the work can be cut, each with its smallest step."""
        steps = {letter: 1 for letter in case.layout.axes if letter not in self.moved_axes(case)}
        for reduction in self.reductions(case):
            for letter in reduction.letters:
                if letter == "C" and reduction.group_width and "C" in steps:
                    steps["C"] = reduction.group_width
                else:
                    steps.pop(letter, None)
        return steps

    def group_width(self, case: Case) -> int:
        """How many channels form a group; all of them, for an op without groups."""
        return int(case.sizes["C"] // case.attrs.get("groups", 1))

    def cut_down(self, case: Case, box: Box) -> Case:
        """The case whose x is one box of this case's."""
        attrs, shape = dict(case.attrs), box_shape(box)
        if shape == case.shape:
            return case
        if "groups" in attrs:
            attrs["groups"] = max(shape[1] // self.group_width(case), 1)
        starts = starts_of(case.layout.axes, box)
        scales = {name: each.starting_at(starts) for name, each in case.quantization.items()}
        return replace(case, shape=shape, attrs=attrs, quantization=scales)

    def complete(self, attrs: Mapping[str, Any], shape: Shape) -> dict[str, Any]:
        """Fill in the defaults that depend on other values; raise CaseError for a misfit.

        `attrs` has every attribute, each already of its kind, among its choices and in range.
        """
        return dict(attrs)

    def nearest_shape(self, attrs: Mapping[str, Any], shape: Shape) -> Shape:
        """The least shape that fits the attributes, with no size below that in `shape`."""
        return shape

    def data_group(self, case: Case) -> Reduction | None:
        """The elements that `data: hard` gives one kind of values; None if values do not matter."""
        return next(iter(self.reductions(case)), None)

    def data_scales(self, case: Case) -> Scales:
        return Scales()

    def dangers(self, case: Case) -> Mapping[str, Dangers]:
        """For `data: hard`: the values of each input at which some step is dangerous."""
        return {}

    def axes_of(self, case: Case, tensor: TensorSpec) -> str:
        """The letters of a tensor that is not over all of x's axes."""
        if tensor.over == "rest":
            return "".join(a for a in case.layout.axes if a not in case.attrs["axes"])
        if tensor.role == "parameter" and case.attrs.get("param_axes"):
            return str(case.attrs["param_axes"])
        return str({"axes": case.attrs.get("axes"), "none": ""}.get(tensor.over, tensor.over))

    def lengths_of(self, case: Case, tensor: TensorSpec) -> Mapping[str, int]:
        """By axis letter, the sizes of a tensor that may differ from x's."""
        return {}

    def whole_values(self, case: Case, tensor: TensorSpec) -> WholeValues:
        raise NotImplementedError(f"{self.name} has no masks or indices")

    def output_shape(self, case: Case) -> Shape:
        return case.shape

    def offered_inputs(self, case: Case, tensors: Tensors) -> dict[str, Array]:
        return {}

    def mistakes(self, case: Case, tensors: Tensors, arithmetic: Arithmetic) -> Iterable[Mistake]:
        """The op's own wrong formulas. The diagnosis adds the ones that all ops share."""
        return ()

    def sites(self, case: Case, tensors: Tensors, arithmetic: Arithmetic) -> list[Site]:
        """The inputs and steps of the op's formula, each after its operands, for the diagnosis."""
        return []

    def parameter_sum(self, case: Case) -> Reduction | None:
        """The longest sum that gives a parameter's gradient, if the case has one."""
        return None

    def features(self, case: Case) -> set[Code]:
        """The optional steps that the case switches on, each as the code of a fault in it."""
        return set()

    def symptoms(self, case: Case, tensors: Tensors, output: WrongOutput) -> Iterable[Clue]:
        """Signs in a wrong output that only this op can read."""
        return ()

    def with_attrs(
        self, case: Case, tensors: Tensors, arithmetic: Arithmetic, **changed: Any
    ) -> Computation:
        """The computation of a kernel that acts on other attributes than the case's."""
        return lambda: self.evaluate(
            replace(case, attrs={**case.attrs, **changed}), tensors, arithmetic
        )

    def decisive_attributes(self, case: Case) -> list[str]:
        """The attributes, `axes` aside, that a kernel must read to get this case right."""
        read = [a for a in self.attributes if a.name in case.attrs and a.name != "axes"]

        def is_default(attribute: Attribute) -> bool:
            default = attribute.default
            if default is None and case.attrs[attribute.name] is not None:
                with suppress(CaseError):
                    unset = {**case.attrs, attribute.name: None}
                    default = self.complete(unset, case.shape)[attribute.name]
            return bool(case.attrs[attribute.name] == default)

        return [
            attribute.name for attribute in read if not (attribute.inert or is_default(attribute))
        ]

    def needs_quantization(self, case: Case) -> bool:
        """Whether the result depends on the scales and zero points."""
        return any(value != Quantization() for value in case.quantization.values())

    @cached_property
    def keywords(self) -> frozenset[str]:
        """The names of the inputs and attributes."""
        return frozenset(t.name for t in self.inputs) | {a.name for a in self.attributes}

    @cached_property
    def variants(self) -> frozenset[str]:
        """The inputs and attributes that few kernels have, such as the beta of an RMS norm.

        A case has one only if its spec asks for it, and a kernel gets it only by naming it.
        """
        entries: list[TensorSpec | Attribute] = [*self.inputs, *self.attributes]
        return frozenset(entry.name for entry in entries if entry.is_variant)

    @cached_property
    def like_x(self) -> frozenset[str]:
        """The inputs and outputs that have all of x's axes."""
        return frozenset(t.name for t in (*self.inputs, *self.outputs) if t.over == "all")

    @cached_property
    def possible_outputs(self) -> dict[str, TensorSpec]:
        return {tensor.name: tensor for tensor in (*self.outputs, *self.saved)}

    def input_slots(self, case: Case) -> Mapping[str, Slot]:
        return _slots(self, case)[0]

    def output_slots(self, case: Case) -> Mapping[str, Slot]:
        return _slots(self, case)[1]

    def saved_slots(self, case: Case) -> list[Slot]:
        """The slots of the statistics that a kernel may add to its outputs."""
        return [_slot(self, tensor, case, case.shape, case.layout) for tensor in self.saved]


@lru_cache(maxsize=256)
def _slots(op: Op, case: Case) -> tuple[Mapping[str, Slot], Mapping[str, Slot]]:
    """Every step of a case asks for these, so they are remembered for a whole batch."""
    inputs = (t for t in op.inputs if t.name in case.inputs)
    outputs = [t for t in op.outputs if t.only_with is None or t.only_with in case.inputs]
    outputs += [op.possible_outputs[name] for name, _ in case.saved]
    shape = op.output_shape(case)
    return (
        {t.name: _slot(op, t, case, case.shape, case.layout) for t in inputs},
        {t.name: _slot(op, t, case, shape, case.output_layout) for t in outputs},
    )


def _slot(op: Op, tensor: TensorSpec, case: Case, shape: Shape, layout: Layout) -> Slot:
    if tensor.role == "statistic":
        usual = FLOAT64 if case.dtype == FLOAT64 else FLOAT32
        dtype = DTYPES.get(dict(case.saved).get(tensor.name, ""), usual)
    elif tensor.role == "parameter":
        dtype = case.param_dtype
    else:
        dtype = case.dtype if tensor.role == "input" else case.output_dtype
    dtype = tensor.dtype or case.dtypes.get(tensor.name, case.dtypes.get(tensor.gradient_of, dtype))
    if tensor.over != "all":
        sizes = {**case.sizes, "G": -(-case.sizes["C"] // op.group_width(case)), SCALAR_AXIS: 1}
        sizes |= op.lengths_of(case, tensor)
        layout = case.layout.restricted_to(op.axes_of(case, tensor) or SCALAR_AXIS)
        shape = tuple(sizes[letter] for letter in layout.axes)
    has_scale = dtype.is_quantized and not tensor.scaled_by and tensor.meaning != "whole"
    scaled = case.quantization.get(tensor.name, Quantization()) if has_scale else None
    gap, spread = case.row_padding if tensor.over == "all" else 0, None
    if gap or tensor.name in case.memory:
        memory = case.memory.get(tensor.name, Memory())
        spread = spread_out(layout.dimensions(shape), dtype.itemsize, memory, gap)
    return Slot(tensor.name, shape, dtype, layout, scaled, spread, tensor.scaled_by)
