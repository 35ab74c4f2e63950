"""The backward pass of an op. Its inputs, outputs and formulas all follow from the forward one."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

from normcheck._bounds.arithmetic import Arithmetic
from normcheck._bounds.error_model import ErrorModel
from normcheck._bounds.reduction import Reduction
from normcheck._core.boxes import Shape
from normcheck._core.case import Case
from normcheck._core.dtypes import Array
from normcheck._core.findings import Code
from normcheck._formula.evaluation import Evaluation, Tensors
from normcheck._formula.expression import Expression, replaced
from normcheck._formula.gradients import gradients
from normcheck._formula.primitives import PRIMITIVES
from normcheck._ops.base.common import ACTIVATION
from normcheck._ops.base.formula import FormulaOp, Program
from normcheck._ops.base.op import Scales, TensorSpec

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
        self.name, self.forward, self.definition = name, forward.name, forward.definition
        self.grouping, self.min_rank = forward.grouping, forward.min_rank
        self.attributes = tuple(
            each for each in forward.attributes if not each.only_for and each not in ACTIVATION
        )
        self._defaults = {each.name: each.default for each in forward.attributes}
        self._variables = [t for t in forward.inputs if not (t.only_for or t.is_variant)]
        self._results = [t for t in forward.outputs if forward.definition or t.over == "all"]
        self.outputs = tuple(map(self._gradient, self._variables))
        names = [tensor.name for tensor in self._variables]
        usual = self._derived(self._defaults, dict.fromkeys(names, ""), "")
        used = frozenset[str]().union(*(formula.names for formula in usual.formulas.values()))
        kept = [
            replace(tensor, inert=tensor.name not in used)
            for tensor in self._variables
            if tensor.name in used or not (tensor.optional or x_is) or tensor.name == "x"
        ]
        self.inputs = (
            *(tensor for tensor in kept if tensor.over == "all"),
            *map(_arriving, self._results),
            *(tensor for tensor in kept if tensor.over != "all"),
            *(tensor for tensor, _ in self._offers(usual)),
        )
        given = f", where x is {x_is}" if x_is else ""
        self.formula = f"the gradients of {forward.formula}{given}"

    def _gradient(self, tensor: TensorSpec) -> TensorSpec:
        gradient = TensorSpec(f"d{tensor.name}", tensor.over, tensor.role, gradient_of=tensor.name)
        if tensor.over != "all":
            gain = next((t.name for t in self._variables if t.optional), None)
            only_with = gain if tensor.optional else None
            return replace(gradient, only_with=only_with, fault_code=Code.PARAMETER_GRADIENT)
        if tensor.name == "x":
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
        wanted = self.output_slots(case)
        axes = {
            t.name: wanted[f"d{t.name}"].layout.axes
            for t in self._variables
            if f"d{t.name}" in wanted
        }
        return self._derived(self._defaults | dict(case.attrs), axes, self.grouping.letters(case))

    def _derived(self, attrs: Mapping[str, Any], axes: Mapping[str, str], group: str) -> Program:
        unused = [tensor.name for tensor in self._op.inputs if tensor.only_for]
        forward = self._op.program_with(attrs, [*axes, *unused])
        results = tuple(tensor.name for tensor in self._results)
        return _differentiated(forward, results, tuple(axes.items()), group, self._x_is)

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
        formulas = self.program(case).formulas.values()
        sums = (self.group(case, each.axes) for each in formulas if each.applies("batch_sum"))
        return max(sums, key=lambda each: each.count, default=None)

    def features(self, case: Case) -> set[Code]:
        return set()  # without gamma it is another formula, with fewer outputs

    def axes_of(self, case: Case, tensor: TensorSpec) -> str:
        if tensor.offered:
            return super().axes_of(case, tensor)
        own = (result for result in self._results if tensor.name == f"d{result.name}")
        return self._op.axes_of(case, next(own, tensor))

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
        return TensorSpec(f"d{result.name}", meaning="gradient")
    return TensorSpec(f"d{result.name}", result.over, result.role, "gain")


@lru_cache(maxsize=1024)
def _differentiated(
    forward: Program,
    results: tuple[str, ...],
    axes: tuple[tuple[str, str], ...],
    group: str,
    x_is: str,
) -> Program:
    formulas = {name: forward.formulas[name] for name in results}
    derived = gradients(formulas, dict(axes), group)
    given = {formulas[x_is]: Expression("x")} if x_is else {}
    return Program(replaced(derived, given), forward.epsilons, Program(replaced(formulas, given)))
