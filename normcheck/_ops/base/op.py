"""An op is its formula. All other code asks the op, and the op reads the answer off the formula."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import Any, Literal, NamedTuple, TypeVar, cast

import numpy as np

from normcheck._bounds.arithmetic import Arithmetic
from normcheck._bounds.error_model import ErrorModel
from normcheck._bounds.norms import L2_DIVISORS
from normcheck._bounds.reduction import Reduction
from normcheck._core.boxes import Box, Shape, box_shape, starts_of
from normcheck._core.case import Case, Definition, Slot
from normcheck._core.dtypes import DTYPES, FLOAT32, FLOAT64, Array, DType, Quantization
from normcheck._core.errors import CaseError
from normcheck._core.findings import Clue, Code
from normcheck._core.layouts import Layout, Memory, spread_out
from normcheck._formula import limits
from normcheck._formula.dangers import Dangers, dangers, sizes_at_floors
from normcheck._formula.evaluation import Computation, Evaluation, Mistake, Outputs, Tensors
from normcheck._formula.expression import Expression, Formulas, bare, call, parts_of
from normcheck._formula.parser import parse_all
from normcheck._formula.shapes import letters_of
from normcheck._ops.base.program import Program, epsilons_of, without

Method = TypeVar("Method", bound=Callable[..., Any])

REQUIRED: Any = object()
SCALAR_AXIS = "I"  # the one axis, of size 1, of a tensor that has none of x's
_ACTIVATION_ARGUMENTS = {"clamp": ("low", "high"), "leaky_relu": ("slope",)}
_USUAL_FAINT_SPREAD = 0.01  # for an op without an epsilon
_USUAL_SLOPE = (0.01,)


@dataclass(frozen=True)
class TensorSpec:
    """An input or an output, as an op declares it. In a case it becomes a `Slot` with a shape."""

    name: str
    # "all", the reduced "axes", the "rest", "none", or axis letters, where G counts the groups.
    # Any other word is for the op's own `axes_of`.
    over: str = "all"
    # It has the case's `dtype`, `output_dtype` or `param_dtype`, or as a statistic float32. So an
    # output in x's own type, such as a residual sum, has the role "input".
    role: Literal["input", "output", "parameter", "statistic"] = "input"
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


@dataclass(eq=False)
class Attribute:
    """A setting of an op, such as epsilon, which a spec gives under `attrs`."""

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
    # What the other drawn cases try: a value, or a mapping that sets other attributes too. Each
    # is stored as a mapping.
    trials: Sequence[Any] = ()
    fault_code: Code | None = None  # the finding if a kernel misreads it

    def __post_init__(self) -> None:
        self.trials = tuple(t if isinstance(t, Mapping) else {self.name: t} for t in self.trials)


@dataclass(eq=False)
class WrongOutput:
    """An output that failed. The arrays have x's rank, and hold codes if it is quantized."""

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


def remembered(method: Method) -> Method:
    """Cache a method that is called many times for each case, with room for a batch of cases."""
    return cast(Method, lru_cache(maxsize=256)(method))


def axes_over(over: str, own: str, of_x: str) -> str:
    """The letters that `TensorSpec.over` stands for, in an op that reduces its `own` axes."""
    rest = "".join(letter for letter in of_x if letter not in own)
    return {"all": of_x, "resized": of_x, "axes": own, "rest": rest, "none": ""}.get(over, over)


class Op:
    """A subclass declares an op by the attributes below. Few need to override a method.

    `formula` has statements such as `y = rms(x, epsilon) * gamma`. An optional input that a case
    lacks drops out, with its term or its factor. If a case has an `activation`, that is applied to
    y. A saved statistic is that of the formula's norm.
    """

    name: str
    formula: str
    inputs: tuple[TensorSpec, ...] = (TensorSpec("x"),)
    outputs: tuple[TensorSpec, ...] = (TensorSpec("y", role="output"),)
    saved: tuple[TensorSpec, ...] = ()  # further outputs, of a case whose kernel gives them
    attributes: tuple[Attribute, ...]
    # What a tensor with one value for each group is over. Sums go over all the other axes.
    statistics_over = "rest"
    backward = ""  # the name of its backward pass, if it has one
    backward_x = ""  # an output that the backward pass is given as its x
    forward: str | None = None  # for a backward op, the op whose gradients it gives
    definition: Definition | None = None  # for an op that a spec defines
    min_rank = 1
    named_axes: frozenset[str] = frozenset()  # the letters in a definition, which x has to have
    exact = False  # moves data: codes are copied, and equal bits are demanded
    quantizable = True  # takes and gives codes
    fixed_output: tuple[float, float] | None = None  # the range that runtimes give a y of codes

    @property
    def main(self) -> str:
        """The input that a case's shape, dtype and layout describe. We call it x."""
        return self.inputs[0].name

    @property
    def tensors(self) -> tuple[TensorSpec, ...]:
        return (*self.inputs, *self.outputs)

    @cached_property
    def by_rows(self) -> bool:
        """Whether the op has `axes`. Any other takes images, whose channels have a fixed role."""
        return any(attribute.name == "axes" for attribute in self.attributes)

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
        return frozenset(t.name for t in self.tensors if t.over == "all")

    @cached_property
    def possible_outputs(self) -> dict[str, TensorSpec]:
        return {tensor.name: tensor for tensor in (*self.outputs, *self.saved)}

    @cached_property
    def grouped_by(self) -> str:
        """The attribute that divides C into groups: "groups" is a count, "block" a width."""
        whole = (attribute.name for attribute in self.attributes if attribute.kind == "int")
        return next((name for name in whole if name in ("groups", "block")), "")

    @cached_property
    def takes_activation(self) -> bool:
        return any(each.name == "activation" and each.choices for each in self.attributes)

    # The formula of a case.

    def written(self, attrs: Mapping[str, Any]) -> str:
        """The formula, for an op in which an attribute picks one of several."""
        return self.formula

    @remembered
    def statements(self, text: str) -> Formulas:
        """The outputs and the named steps."""
        texts = dict(statement.split(" = ") for statement in text.split("; "))
        return parse_all(texts, self.keywords, self.keywords, is_own=True)

    @remembered
    def program(self, case: Case) -> Program:
        return self.program_with(case.attrs, case.inputs, tuple(dict(case.saved)))

    def program_with(
        self, attrs: Mapping[str, Any], inputs: tuple[str, ...], saved: tuple[str, ...] = ()
    ) -> Program:
        """Cases that differ only in their shapes, dtypes or numbers get the very same program."""
        zeros = tuple(a.name for a in self.attributes if attrs.get(a.name, a.default) == 0)
        name = attrs["activation"] if self.takes_activation else None
        activation = (name, *(attrs["activation_args"] or ())) if name else ()
        return self._program(self.written(attrs), inputs, zeros, activation, saved)

    @remembered
    def _program(
        self,
        text: str,
        inputs: tuple[str, ...],
        zeros: tuple[str, ...],
        activation: tuple[Any, ...],
        saved: tuple[str, ...],
    ) -> Program:
        absent = [tensor.name for tensor in self.inputs if tensor.name not in inputs]
        steps = without(self.statements(text), absent, inputs, zeros)
        formulas = {tensor.name: steps.pop(tensor.name) for tensor in self.outputs}
        if activation:
            formulas["y"] = call(activation[0], formulas["y"], *activation[1:])
        norms = [part for part in parts_of(formulas.values()) if part.is_of("norm")]
        formulas |= {name: call(f"{name}_of", norms[0]) for name in saved}
        step_names = {step: name for name, step in steps.items() if self.definition}
        return Program(formulas, formulas, epsilons_of(formulas, inputs), step_names)

    def letters(self, case: Case, axes: str = "") -> str:
        """The axis letters that the `axes` of a step stand for in this case."""
        of_x = case.layout.axes
        kept = axes_over(self.statistics_over, case.attrs.get("axes", ""), of_x)
        return letters_of(axes, "".join(letter for letter in of_x if letter not in kept), of_x)

    @remembered
    def group(self, case: Case, axes: str = "") -> Reduction:
        """The elements that a step with these `axes` takes together. G is a group of channels."""
        width = self.group_width(case) if "G" in (axes or self.statistics_over) else 0
        return Reduction(case, self.letters(case, axes).replace("G", "C"), width)

    def group_width(self, case: Case) -> int:
        """How many channels form a group; all of them, for an op without groups."""
        number, channels = int(case.attrs.get(self.grouped_by, 0)), case.sizes["C"]
        return channels // number if self.grouped_by == "groups" else number or channels

    # The reference, the bound and the mistakes, each for one box of independent elements.

    def arithmetic(self, case: Case, model: ErrorModel) -> Arithmetic:
        """The roundings that `model` grants a kernel in this case."""
        return Arithmetic(case, model, self.program(case).is_bare_norm)

    def evaluation(self, case: Case, tensors: Tensors, arithmetic: Arithmetic) -> Evaluation:
        formulas, group = self.program(case).formulas, partial(self.group, case)
        slots, main, moved, like_x = self.slots(case), self.main, self.moved_axes(case), self.like_x
        return Evaluation(case, formulas, tensors, arithmetic, slots, like_x, group, main, moved)

    def evaluate(self, case: Case, tensors: Tensors, arithmetic: Arithmetic) -> Outputs:
        """The reference and its allowed error."""
        return self.evaluation(case, tensors, arithmetic).outputs()

    def extremes(self, case: Case, tensors: Tensors, arithmetic: Arithmetic) -> list[Outputs]:
        """Results that enclose every sound kernel's, however wide the bound. May be none."""
        return [] if self.exact else limits.extremes(self.evaluation(case, tensors, arithmetic))

    def offered_inputs(self, case: Case, tensors: Tensors) -> dict[str, Array]:
        """The values of the inputs that are `offered`, which only a backward pass has."""
        return {}

    def mistakes(self, case: Case, tensors: Tensors, arithmetic: Arithmetic) -> Iterator[Mistake]:
        """The wrong formulas that only this op admits. The diagnosis derives all the others."""
        return iter(())

    def symptoms(self, case: Case, tensors: Tensors, output: WrongOutput) -> Iterable[Clue]:
        """Signs in a wrong output that only this op can read."""
        return ()

    def with_attrs(
        self, case: Case, tensors: Tensors, arithmetic: Arithmetic, **changed: Any
    ) -> Computation:
        """The computation of a kernel that acts on other attributes than the case's."""
        attrs = {**case.attrs, **changed}
        return lambda: self.evaluate(replace(case, attrs=attrs), tensors, arithmetic)

    # The sums of a case, and how it can be cut.

    def reductions(self, case: Case) -> Sequence[Reduction]:
        """The sums over whole axes that the op takes."""
        named = [*([""] if self.by_rows else []), *self.program(case).group_axes]
        found = (self.group(case, axes) for axes in named)
        return list({(each.letters, each.group_width): each for each in found}.values())

    def parameter_sum(self, case: Case) -> Reduction | None:
        """The longest sum that gives a parameter's gradient, if the case has one."""
        parts = self.program(case).parts
        sums = (self.group(case, each.axes) for each in parts if each.applies("batch_sum"))
        return max(sums, key=lambda each: each.count, default=None)

    def moved_axes(self, case: Case) -> str:
        """The axes along which a tensor or a step may differ from x in length. No box cuts one."""
        return ""

    def independent_axes(self, case: Case) -> dict[str, int]:
        """The axes along which the work can be cut, each with its smallest step."""
        # A formula that names a size would mean something else for a part of that axis.
        whole = {*self.moved_axes(case), *self.program(case).names}
        steps = {letter: 1 for letter in case.layout.axes if letter not in whole}
        for reduction in self.reductions(case):
            for letter in reduction.letters:
                if letter == "C" and reduction.group_width and "C" in steps:
                    steps["C"] = reduction.group_width
                else:
                    steps.pop(letter, None)
        return steps

    def cut_down(self, case: Case, box: Box) -> Case:
        """The case whose x is one box of this case's."""
        attrs, shape = dict(case.attrs), box_shape(box)
        if shape == case.shape:
            return case
        if self.grouped_by == "groups":
            attrs["groups"] = max(shape[1] // self.group_width(case), 1)
        starts = starts_of(case.layout.axes, box)
        scales = {name: each.starting_at(starts) for name, each in case.quantization.items()}
        return replace(case, shape=shape, attrs=attrs, quantization=scales)

    # Which cases there are, and what their data should be.

    def complete(self, attrs: Mapping[str, Any], shape: Shape) -> dict[str, Any]:
        """Fill in the defaults that depend on other values; raise CaseError for a misfit.

        `attrs` has every attribute, each already of its kind, among its choices and in range.
        """
        if self.grouped_by == "groups" and shape[1] % attrs["groups"]:
            divisors = ", ".join(str(n) for n in range(1, 65) if shape[1] % n == 0)
            problem = f"{attrs['groups']} groups do not divide C = {shape[1]}. Use {divisors}."
            raise CaseError("groups", problem)
        if attrs.get("param_axes") and not set(attrs["axes"]) <= set(attrs["param_axes"]):
            raise CaseError("param_axes", f"it must include the reduced axes, {attrs['axes']}.")
        if self.takes_activation:
            return {**attrs, "activation_args": _activation_arguments(attrs)}
        return dict(attrs)

    def nearest_shape(self, attrs: Mapping[str, Any], shape: Shape) -> Shape:
        """The least shape that fits the attributes, with no size below that in `shape`.

        It has whole blocks, since most kernels take no others.
        """
        if not (step := attrs.get(self.grouped_by)) or len(shape) < 2:
            return shape
        return (shape[0], shape[1] + -shape[1] % int(step), *shape[2:])

    def features(self, case: Case) -> set[Code]:
        """The optional steps that the case switches on, each as the code of a fault in it."""
        on = {
            Code.ACTIVATION: self.takes_activation and case.attrs["activation"],
            Code.AFFINE: any(t.optional and t.name in case.inputs for t in self.inputs),
        }
        return {code for code in on if on[code]}

    def decisive_attributes(self, case: Case) -> list[str]:
        """The attributes, `axes` aside, that a kernel must read to get this case right."""

        def is_default(attribute: Attribute) -> bool:
            default = attribute.default
            if default is None and case.attrs[attribute.name] is not None:
                with suppress(CaseError):
                    unset = {**case.attrs, attribute.name: None}
                    default = self.complete(unset, case.shape)[attribute.name]
            return bool(case.attrs[attribute.name] == default)

        read = (each for each in self.attributes if each.name in case.attrs.keys() - {"axes"})
        return [each.name for each in read if not (each.inert or is_default(each))]

    def needs_quantization(self, case: Case) -> bool:
        """Whether the result depends on the scales and zero points."""
        return any(value != Quantization() for value in case.quantization.values())

    def data_group(self, case: Case) -> Reduction | None:
        """The elements that `data: hard` gives one kind of values; None if values do not matter."""
        return None if self.exact else self.group(case)

    def dangers(self, case: Case) -> Mapping[str, Dangers]:
        """For `data: hard`: the values of each input at which some step is dangerous."""
        program = self.program(case)
        return self._dangers(program, tuple(program.numbers(case).items()))

    @remembered
    def _dangers(self, program: Program, numbers: tuple[Any, ...]) -> Mapping[str, Dangers]:
        positive = self._inputs_that_mean("positive", "variance")
        return dangers(program.written, program.formulas, dict(numbers), positive)

    def tiny_sizes(self, case: Case) -> Mapping[str, float]:
        """For `data: tiny`: how small some inputs must be for the formula's epsilons to matter.

        It is empty if the other hard data show every epsilon, as they do in all built-in ops. Codes
        have one scale, and so cannot be made that small.
        """
        if self.definition is None or case.quantization:
            return {}
        program = self.program(case)
        reals = self._inputs_that_mean("data", "gate", "gain", "positive")
        data = [t.name for t in self.inputs if t.name in reals and t.role == "input"]
        return sizes_at_floors(
            program.written,
            program.numbers(case),
            lambda axes: self.group(case, axes).count,
            data=data,
            parameters=[name for name in reals if name not in data],
            shifts=self._inputs_that_mean("shift"),
            positive=self._inputs_that_mean("positive"),
        )

    def _inputs_that_mean(self, *meanings: str) -> list[str]:
        return [tensor.name for tensor in self.inputs if tensor.meaning in meanings]

    def data_scales(self, case: Case) -> Scales:
        """How large and how small the hard data of x should be.

        Under an exponential they go beyond float32's range of about 100 on both sides. Otherwise
        faint data are so small that epsilon matters. Huge data are limited to 300 if the formula
        multiplies them before it normalizes, so that a product of several stays finite.
        """
        program = self.program(case)
        if any(part.applies("exp") or part.is_of("exponentials") for part in program.parts):
            unit = self.dangers(case).get(self.main, Dangers()).stretch
            return Scales(unit, faint=0.15 * unit, huge=200 * unit, below=150, masked=-150 * unit)
        huge = 300 if self._multiplies_first(program) else math.inf
        return Scales(faint=self._spread_near_epsilon(case) or _USUAL_FAINT_SPREAD, huge=huge)

    def _spread_near_epsilon(self, case: Case) -> float:
        """A spread of x at which epsilon decides the result; 0 if there is no epsilon.

        Most norms add epsilon to a variance. `l2` puts a floor under a group's norm instead, so its
        data get half of that norm, and only a spike lifts a group above the floor.
        """

        def value_of(leaf: Expression) -> Any:
            return case.attrs.get(str(leaf), leaf.head)

        program = self.program(case)
        if l2 := next((part for part in program.parts if part.applies("l2")), None):
            epsilon, mode = map(value_of, l2.operands[1:])
            floor = float(L2_DIVISORS[mode](np.zeros(()), epsilon))
            return floor / 2 / math.sqrt(self.group(case, l2.axes).count)
        epsilons = (abs(float(value_of(leaf))) for leaf in program.epsilons)
        return math.sqrt(min(filter(None, epsilons), default=0))

    @remembered
    def _multiplies_first(self, program: Program) -> bool:
        """Whether data go through any step but a sum before they reach a norm."""
        unnormalized = {Expression(name) for name in self.like_x}
        for part in parts_of(bare(program.formulas).values()):
            if not (unnormalized.isdisjoint(part.operands) or part.is_of("norm")):
                if not part.applies("+"):
                    return True
                unnormalized.add(part)
        return False

    def whole_values(self, case: Case, tensor: TensorSpec) -> WholeValues:
        raise NotImplementedError(f"{self.name} has no masks or indices")

    # The tensors of a case.

    def axes_of(self, case: Case, tensor: TensorSpec) -> str:
        """The letters of a tensor that is not over all of x's axes."""
        if tensor.role == "parameter" and case.attrs.get("param_axes"):
            return str(case.attrs["param_axes"])
        return axes_over(tensor.over, case.attrs.get("axes", ""), case.layout.axes)

    def lengths_of(self, case: Case, tensor: TensorSpec) -> Mapping[str, int]:
        """By axis letter, the sizes of a tensor that may differ from x's."""
        return {}

    def output_shape(self, case: Case) -> Shape:
        return case.shape

    @remembered
    def input_slots(self, case: Case) -> Mapping[str, Slot]:
        inputs = (tensor for tensor in self.inputs if tensor.name in case.inputs)
        return {t.name: self._slot(t, case, case.shape, case.layout) for t in inputs}

    @remembered
    def output_slots(self, case: Case) -> Mapping[str, Slot]:
        outputs = [t for t in self.outputs if t.only_with is None or t.only_with in case.inputs]
        outputs += [self.possible_outputs[name] for name, _ in case.saved]
        shape = self.output_shape(case)
        return {t.name: self._slot(t, case, shape, case.output_layout) for t in outputs}

    def slots(self, case: Case) -> dict[str, Slot]:
        return {**self.input_slots(case), **self.output_slots(case)}

    def saved_slots(self, case: Case) -> list[Slot]:
        """The slots of the statistics that a kernel may add to its outputs."""
        return [self._slot(tensor, case, case.shape, case.layout) for tensor in self.saved]

    def _slot(self, tensor: TensorSpec, case: Case, shape: Shape, layout: Layout) -> Slot:
        """`shape` and `layout` are those that the tensor has if it is over all axes."""
        dtype = tensor.dtype or _dtype_in(case, tensor)
        if tensor.over != "all":
            groups = -(-case.sizes["C"] // self.group_width(case))
            sizes = {**case.sizes, "G": groups, SCALAR_AXIS: 1, **self.lengths_of(case, tensor)}
            layout = case.layout.restricted_to(self.axes_of(case, tensor) or SCALAR_AXIS)
            shape = tuple(sizes[letter] for letter in layout.axes)
        has_scale = dtype.is_quantized and not tensor.scaled_by and tensor.meaning != "whole"
        scaled = case.quantization.get(tensor.name, Quantization()) if has_scale else None
        gap, spread = case.row_padding if tensor.over == "all" else 0, None
        if gap or tensor.name in case.memory:
            memory = case.memory.get(tensor.name, Memory())
            spread = spread_out(layout.dimensions(shape), dtype.itemsize, memory, gap)
        return Slot(tensor.name, shape, dtype, layout, scaled, spread, tensor.scaled_by)


def _dtype_in(case: Case, tensor: TensorSpec) -> DType:
    """What the case's `dtypes` say of a tensor or of its input, or else what its role gives."""
    if own := case.dtypes.get(tensor.name) or case.dtypes.get(tensor.gradient_of):
        return own
    if tensor.role == "statistic":
        usual = FLOAT64 if case.dtype == FLOAT64 else FLOAT32
        return DTYPES.get(dict(case.saved).get(tensor.name, ""), usual)
    if tensor.role == "parameter":
        return case.param_dtype
    return case.dtype if tensor.role == "input" else case.output_dtype


def _activation_arguments(attrs: Mapping[str, Any]) -> tuple[float, ...] | None:
    name, args = attrs["activation"], attrs["activation_args"] or None
    if name == "leaky_relu" and args is None:
        return _USUAL_SLOPE
    wanted = _ACTIVATION_ARGUMENTS.get(name, ())
    if not wanted:
        # A matrix may cross one list of arguments with activations that take none.
        if name is None and args is not None:
            raise CaseError("activation_args", "there is no activation. Set `activation` too.")
        return None
    if args is None or len(args) != len(wanted):
        key = "activation" if args is None else "activation_args"
        raise CaseError(key, f"{name} needs `activation_args: [{', '.join(wanted)}]`.")
    if name == "clamp" and args[0] > args[1]:
        raise CaseError("activation_args", "low is above high. Write them as [low, high].")
    return tuple(args)
