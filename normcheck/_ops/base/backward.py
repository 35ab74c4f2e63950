"""The backward pass of an op. Its inputs, outputs and formulas all follow from the forward one."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from normcheck._bounds.arithmetic import Arithmetic
from normcheck._bounds.error_model import ErrorModel
from normcheck._bounds.reduction import Reduction
from normcheck._core.boxes import Shape
from normcheck._core.case import Case
from normcheck._core.dtypes import FLOAT32, Array
from normcheck._core.findings import Code
from normcheck._formula.evaluation import Evaluation, Tensors
from normcheck._formula.expression import AXIS_LETTERS, Expression, replaced
from normcheck._formula.gradients import gradients, reached
from normcheck._formula.primitives import PRIMITIVES
from normcheck._formula.shapes import letters_of
from normcheck._ops.base.common import ACTIVATION
from normcheck._ops.base.formula import FormulaOp, Program
from normcheck._ops.base.op import Scales, TensorSpec, WholeValues

_VALUES_ONLY = ErrorModel(one_rounding=True)  # the cheapest to derive, where no bound is wanted


class Backward(FormulaOp):
    """It takes dNAME for each output of the forward op, and gives dNAME for each input.

    What a forward pass keeps only for later, such as running statistics, has no gradient. Nor is
    a fused activation part of the backward pass. An optional shift, such as beta, changes no
    gradient, so it is no input: its own gradient comes with that of the gain.
    """

    quantizable = False

    def __init__(self, forward: FormulaOp, name: str, x_is: str = "") -> None:
        """`x_is` names an output of the forward op that the backward pass is given as its x."""
        self._op, self._x_is = forward, x_is
        self._programs: dict[Hashable, Program] = {}
        self.name, self.forward, self.definition = name, forward.name, forward.definition
        self.grouping, self.min_rank = forward.grouping, forward.min_rank
        self.named_axes = forward.named_axes
        self.attributes = tuple(
            each for each in forward.attributes if not each.only_for and each not in ACTIVATION
        )
        self._defaults = {each.name: each.default for each in forward.attributes}
        results = [t for t in forward.outputs if forward.definition or t.over == "all"]
        self._results = [t for t in results if not (t.dtype and t.dtype.is_quantized)]
        self._given = [t for t in forward.inputs if not (t.only_for or t.is_variant)]
        everything = forward.program_with(self._defaults, [t.name for t in forward.inputs])
        differentiable = reached({t.name: everything.formulas[t.name] for t in self._results})
        self._variables = [t for t in self._given if t.has_gradient and t.name in differentiable]
        self.outputs = tuple(map(self._gradient, self._variables))
        axes = tuple((tensor.name, "") for tensor in self._given)
        usual = self._derived(self._defaults, axes, "", AXIS_LETTERS)
        used = frozenset[str]().union(*(formula.names for formula in usual.formulas.values()))
        kept = [
            replace(tensor, inert=tensor.name not in used)
            for tensor in self._given
            if tensor.name in used or self._is_input_anyway(tensor)
        ]
        self.inputs = (
            *(tensor for tensor in kept if tensor.over == "all"),
            *map(_arriving, self._results),
            *(tensor for tensor in kept if tensor.over != "all"),
            *(tensor for tensor, _ in self._offers(usual)),
        )
        self.formula = self.written({})

    def written(self, attrs: Mapping[str, Any]) -> str:
        forward = self._op.written(self._defaults | dict(attrs)) if attrs else self._op.formula
        given = f", where x is {self._x_is}" if self._x_is else ""
        return f"the gradients of {forward}{given}"

    def _is_input_anyway(self, tensor: TensorSpec) -> bool:
        """Whether an input on which no gradient depends is still one of the backward pass."""
        is_dropped = (tensor.optional or self._x_is) and not self.definition
        return tensor.name == self._op.main or not is_dropped

    def _gradient(self, tensor: TensorSpec) -> TensorSpec:
        gradient = TensorSpec(
            f"d{tensor.name}", tensor.over, tensor.role, dtype=tensor.dtype, gradient_of=tensor.name
        )
        if tensor.optional:
            gain = next(t.name for t in self._variables if t.optional)
            gradient = replace(gradient, only_with=tensor.name if self.definition else gain)
        if tensor.role == "parameter":
            return replace(gradient, fault_code=Code.PARAMETER_GRADIENT)
        if tensor.name == self._op.main:
            return replace(gradient, role="output", gradient_of="", fault_code=Code.GRADIENT)
        return replace(gradient, fault_code=Code.RESIDUAL if self._x_is else Code.GRADIENT)

    def _offers(self, program: Program) -> Iterator[tuple[TensorSpec, Expression]]:
        """What a built-in forward pass would have saved, each with its formula."""
        assert program.forward is not None
        result = next(iter(program.forward.formulas.values()))
        if self.definition is None and result.is_of("exponentials"):
            yield TensorSpec("y", offered=True), result
        for norm in program.norms if self.definition is None else ():
            names = ["mean"] * norm.applies("standardize") + ["rstd"] * (not norm.applies("l2"))
            for name in names:
                tensor = TensorSpec(name, self.grouping.statistics, "statistic", offered=True)
                yield tensor, Expression(PRIMITIVES[f"{name}_of"], (norm,))

    def compose(self, case: Case) -> Program:
        inputs, outputs = self.input_slots(case), self.output_slots(case)
        slots = {t.name: inputs.get(t.name) or outputs.get(f"d{t.name}") for t in self._given}
        axes = tuple((name, slot.layout.axes) for name, slot in slots.items() if slot)
        attrs = self._defaults | dict(case.attrs)
        return self._derived(attrs, axes, self.grouping.letters(case), case.layout.axes)

    def _derived(
        self, attrs: Mapping[str, Any], axes: tuple[tuple[str, str], ...], own: str, of_x: str
    ) -> Program:
        """`axes` has the letters of each input that is present, and `own` those of the op."""
        present = dict(axes)
        unused = [tensor.name for tensor in self._op.inputs if tensor.only_for]
        forward = self._op.program_with(attrs, [*present, *unused])
        if (key := (forward, axes, own, of_x)) not in self._programs:
            formulas = {tensor.name: forward.formulas[tensor.name] for tensor in self._results}
            variables = [tensor.name for tensor in self._variables if tensor.name in present]
            in_float32 = [tensor.name for tensor in self._variables if tensor.dtype == FLOAT32]
            letters = partial(letters_of, own=own, of_x=of_x)
            derived = gradients(formulas, present, variables, letters, in_float32)
            given = {formulas[self._x_is]: Expression(self._op.main)} if self._x_is else {}
            self._programs[key] = Program(
                replaced(derived, given),
                forward.epsilons,
                Program(replaced(formulas, given)),
                forward.step_names,
            )
        return self._programs[key]

    def evaluation(self, case: Case, tensors: Tensors, arithmetic: Arithmetic) -> Evaluation:
        saved = [part for tensor, part in self._offers(self.program(case)) if tensor.over == "all"]
        evaluation = super().evaluation(case, tensors, arithmetic)
        return replace(evaluation, saved=saved, is_backward=True)

    def offered_inputs(self, case: Case, tensors: Tensors) -> dict[str, Array]:
        evaluation = self.evaluation(case, tensors, self.arithmetic(case, _VALUES_ONLY))
        return {
            tensor.name: evaluation.as_output(tensor.name, evaluation.value(part)).value
            for tensor, part in self._offers(self.program(case))
        }

    def parameter_sum(self, case: Case) -> Reduction | None:
        parts = self.program(case).parts
        sums = (self.group(case, each.axes) for each in parts if each.applies("batch_sum"))
        return max(sums, key=lambda each: each.count, default=None)

    def features(self, case: Case) -> set[Code]:
        return set()  # without gamma it is another formula, with fewer outputs

    def axes_of(self, case: Case, tensor: TensorSpec) -> str:
        if tensor.offered:
            return super().axes_of(case, tensor)
        return self._op.axes_of(case, self._counterpart(tensor))

    def lengths_of(self, case: Case, tensor: TensorSpec) -> Mapping[str, int]:
        return self._op.lengths_of(case, self._counterpart(tensor))

    def _counterpart(self, tensor: TensorSpec) -> TensorSpec:
        """For a gradient, the tensor of the forward op whose shape it has."""
        tensors = (*self._results, *self._variables)
        return next((each for each in tensors if tensor.name == f"d{each.name}"), tensor)

    def moved_axes(self, case: Case) -> str:
        return self._op.moved_axes(case)

    def group_width(self, case: Case) -> int:
        return self._op.group_width(case)

    def whole_values(self, case: Case, tensor: TensorSpec) -> WholeValues:
        return self._op.whole_values(case, tensor)

    def nearest_shape(self, attrs: Mapping[str, Any], shape: Shape) -> Shape:
        return self._op.nearest_shape(self._defaults | dict(attrs), shape)

    def data_scales(self, case: Case) -> Scales:
        attrs = self._defaults | dict(case.attrs)
        inputs = (*case.inputs, *(t.name for t in self._op.inputs if not t.optional))
        return self._op.data_scales(replace(case, attrs=attrs, inputs=inputs))

    def complete(self, attrs: Mapping[str, Any], shape: Shape) -> dict[str, Any]:
        completed = self._op.complete(self._defaults | dict(attrs), shape)
        return {name: completed[name] for name in attrs}


def backward(forward: type[FormulaOp], name: str = "", x_is: str = "") -> Backward:
    return Backward(forward(), name or f"{forward.name}_backward", x_is)


def _arriving(result: TensorSpec) -> TensorSpec:
    if result.over == "all":
        return TensorSpec(f"d{result.name}", meaning="gradient", dtype=result.dtype)
    return TensorSpec(f"d{result.name}", result.over, result.role, "gain", dtype=result.dtype)
