"""The backward pass of an op. Its inputs, outputs and formulas all follow from the forward one."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from normcheck._bounds.arithmetic import Arithmetic
from normcheck._bounds.error_model import ErrorModel
from normcheck._core.boxes import Shape
from normcheck._core.case import Case
from normcheck._core.dtypes import FLOAT32, Array
from normcheck._core.findings import Code
from normcheck._formula.evaluation import Evaluation, Tensors
from normcheck._formula.expression import AXIS_LETTERS, Expression, call, replaced
from normcheck._formula.gradients import gradients, reached
from normcheck._formula.shapes import letters_of
from normcheck._ops.base.common import ACTIVATION
from normcheck._ops.base.op import Op, Scales, TensorSpec, WholeValues, remembered
from normcheck._ops.base.program import Program

_VALUES_ONLY = ErrorModel(one_rounding=True)  # the cheapest to derive, where no bound is wanted


class Backward(Op):
    """It takes dNAME for each output of the forward op, and gives dNAME for each input.

    What a forward pass keeps only for later, such as running statistics, has no gradient. Nor is
    a fused activation part of the backward pass. An optional shift, such as beta, changes no
    gradient, so it is no input: its own gradient comes with that of the gain.
    """

    quantizable = False

    def __init__(self, forward: Op, name: str) -> None:
        self._forward_op, self._output_taken_as_x = forward, forward.backward_x
        self.name, self.forward, self.definition = name, forward.name, forward.definition
        self.statistics_over, self.min_rank = forward.statistics_over, forward.min_rank
        needed = (each for each in forward.attributes if not (each.only_for or each in ACTIVATION))
        self.attributes = tuple(needed)
        self._defaults = {each.name: each.default for each in forward.attributes}
        self.named_axes, self.formula = forward.named_axes, self.written({})
        results = [t for t in forward.outputs if forward.definition or t.over == "all"]
        self._forward_outputs = [t for t in results if not (t.dtype and t.dtype.is_quantized)]
        self._forward_inputs = [t for t in forward.inputs if not (t.only_for or t.is_variant)]

    # The tensors take a differentiation to find, so a run does that only for the ops that it uses.

    @cached_property
    def _variables(self) -> list[TensorSpec]:
        """The inputs of the forward op that get a gradient."""
        names = tuple(tensor.name for tensor in self._forward_op.inputs)
        forward = self._forward_op.program_with(self._defaults, names)
        differentiable = reached({t.name: forward.formulas[t.name] for t in self._forward_outputs})
        return [t for t in self._forward_inputs if t.has_gradient and t.name in differentiable]

    @cached_property
    def outputs(self) -> tuple[TensorSpec, ...]:  # type: ignore[override]
        return tuple(map(self._gradient, self._variables))

    @cached_property
    def inputs(self) -> tuple[TensorSpec, ...]:  # type: ignore[override]
        # Which inputs the gradients name depends neither on attributes nor on axes.
        usual = self._derived({}, {t.name: "" for t in self._forward_inputs}, "", AXIS_LETTERS)
        kept = [
            replace(tensor, inert=tensor.name not in usual.names)
            for tensor in self._forward_inputs
            if tensor.name in usual.names or self._is_input_anyway(tensor)
        ]
        return (
            *(tensor for tensor in kept if tensor.over == "all"),
            *map(_arriving, self._forward_outputs),
            *(tensor for tensor in kept if tensor.over != "all"),
            *(tensor for tensor, _ in self._offers(usual)),
        )

    def written(self, attrs: Mapping[str, Any]) -> str:
        forward = self._forward_op.written(self._defaults | dict(attrs))
        given = f", where x is {self._output_taken_as_x}" if self._output_taken_as_x else ""
        return f"the gradients of {forward}{given}"

    def _is_input_anyway(self, tensor: TensorSpec) -> bool:
        """Whether an input on which no gradient depends is still one of the backward pass."""
        is_dropped = (tensor.optional or self._output_taken_as_x) and not self.definition
        return tensor.name == self._forward_op.main or not is_dropped

    def _gradient(self, tensor: TensorSpec) -> TensorSpec:
        """Declare the output that is the gradient of this input."""
        gradient = TensorSpec(
            f"d{tensor.name}", tensor.over, tensor.role, dtype=tensor.dtype, gradient_of=tensor.name
        )
        if tensor.optional:
            gain = next(t.name for t in self._variables if t.optional)
            gradient = replace(gradient, only_with=tensor.name if self.definition else gain)
        if tensor.role == "parameter":
            return replace(gradient, fault_code=Code.PARAMETER_GRADIENT)
        if tensor.name == self._forward_op.main:
            return replace(gradient, role="output", gradient_of="", fault_code=Code.GRADIENT)
        code = Code.RESIDUAL if self._output_taken_as_x else Code.GRADIENT
        return replace(gradient, fault_code=code)

    def _offers(self, program: Program) -> Iterator[tuple[TensorSpec, Expression]]:
        """What a built-in forward pass would have saved, each with its formula."""
        result = next(iter(program.written.values()))
        if self.definition is None and result.is_of("exponentials"):
            yield TensorSpec("y", offered=True), result
        for norm in program.norms if self.definition is None else ():
            names = ["mean"] * norm.applies("standardize") + ["rstd"] * (not norm.applies("l2"))
            for name in names:
                tensor = TensorSpec(name, self.statistics_over, "statistic", offered=True)
                yield tensor, call(f"{name}_of", norm)

    @remembered
    def program(self, case: Case) -> Program:
        inputs, outputs = self.input_slots(case), self.output_slots(case)
        names = (tensor.name for tensor in self._forward_inputs)
        slots = {name: inputs.get(name) or outputs.get(f"d{name}") for name in names}
        axes = {name: slot.layout.axes for name, slot in slots.items() if slot}
        return self._derived(case.attrs, axes, self.letters(case), case.layout.axes)

    def _derived(
        self, attrs: Mapping[str, Any], axes: dict[str, str], own: str, of_x: str
    ) -> Program:
        """`axes` has the letters of each input that is present, and `own` those of the op."""
        unused = [tensor.name for tensor in self._forward_op.inputs if tensor.only_for]
        forward = self._forward_op.program_with(self._defaults | dict(attrs), (*axes, *unused))
        return self._differentiated(forward, tuple(axes.items()), own, of_x)

    @remembered
    def _differentiated(
        self, forward: Program, axes: tuple[tuple[str, str], ...], own: str, of_x: str
    ) -> Program:
        formulas = {tensor.name: forward.formulas[tensor.name] for tensor in self._forward_outputs}
        variables = [tensor.name for tensor in self._variables if tensor.name in dict(axes)]
        in_float32 = [tensor.name for tensor in self._variables if tensor.dtype == FLOAT32]
        letters = partial(letters_of, own=own, of_x=of_x)
        derived = gradients(formulas, dict(axes), variables, letters, in_float32)
        if self._output_taken_as_x:
            given = {formulas[self._output_taken_as_x]: Expression(self._forward_op.main)}
            derived, formulas = replaced(derived, given), replaced(formulas, given)
        return replace(forward, formulas=derived, written=formulas)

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

    def features(self, case: Case) -> set[Code]:
        return set()  # without gamma it is another formula, with fewer outputs

    # All that concerns shapes and data is as in the forward op.

    def axes_of(self, case: Case, tensor: TensorSpec) -> str:
        if tensor.offered:
            return super().axes_of(case, tensor)
        return self._forward_op.axes_of(case, self._counterpart(tensor))

    def lengths_of(self, case: Case, tensor: TensorSpec) -> Mapping[str, int]:
        return self._forward_op.lengths_of(case, self._counterpart(tensor))

    def _counterpart(self, tensor: TensorSpec) -> TensorSpec:
        """For a gradient, the tensor of the forward op whose shape it has."""
        tensors = (*self._forward_outputs, *self._variables)
        return next((each for each in tensors if tensor.name == f"d{each.name}"), tensor)

    def moved_axes(self, case: Case) -> str:
        return self._forward_op.moved_axes(case)

    def whole_values(self, case: Case, tensor: TensorSpec) -> WholeValues:
        return self._forward_op.whole_values(case, tensor)

    def nearest_shape(self, attrs: Mapping[str, Any], shape: Shape) -> Shape:
        return self._forward_op.nearest_shape(self._defaults | dict(attrs), shape)

    def data_scales(self, case: Case) -> Scales:
        attrs = self._defaults | dict(case.attrs)
        inputs = (*case.inputs, *(t.name for t in self._forward_op.inputs if not t.optional))
        return self._forward_op.data_scales(replace(case, attrs=attrs, inputs=inputs))

    def complete(self, attrs: Mapping[str, Any], shape: Shape) -> dict[str, Any]:
        completed = self._forward_op.complete(self._defaults | dict(attrs), shape)
        return {name: completed[name] for name in attrs}


def _arriving(result: TensorSpec) -> TensorSpec:
    """The gradient that arrives for an output. For a reduced one it multiplies, as a gain does."""
    if result.over == "all":
        return TensorSpec(f"d{result.name}", meaning="gradient", dtype=result.dtype)
    return TensorSpec(f"d{result.name}", result.over, result.role, "gain", dtype=result.dtype)
