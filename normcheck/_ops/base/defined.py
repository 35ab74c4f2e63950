"""An op that a spec defines. All that a built-in op declares is read from its formulas."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from normcheck._core.boxes import Shape
from normcheck._core.case import Case, Definition
from normcheck._core.errors import CaseError
from normcheck._core.findings import Code
from normcheck._core.layouts import default_layout
from normcheck._core.spellings import accepted_name
from normcheck._formula.expression import Expression, Formulas, parts_of
from normcheck._formula.gradients import axes_by_part
from normcheck._formula.parser import leaves_named, parse
from normcheck._ops.base.common import AXES, EPSILON
from normcheck._ops.base.formula import FormulaOp
from normcheck._ops.base.op import Attribute, TensorSpec

_NEEDS_POSITIVE = ("sqrt", "rsqrt", "log")


class DefinedOp(FormulaOp):
    def __init__(self, name: str, definition: Definition) -> None:
        """The definition must have been checked: x is its first input, and its formulas parse."""
        self.name, self.definition = name, definition
        over, attrs = dict(definition.inputs), dict(definition.attrs)
        names = leaves_named([*over, *attrs])
        for output, text in definition.outputs:
            names[output] = parse(text, names, attrs)
        self._formulas = {output: names[output] for output, _ in definition.outputs}
        self._parts = parts_of(self._formulas.values())
        self.formula = "; ".join(f"{output} = {text}" for output, text in definition.outputs)
        self.inputs = tuple(self._input(name, axes) for name, axes in over.items())
        self.attributes = (AXES, *(self._attribute(*entry) for entry in definition.attrs))
        # The parts that depend on a tensor of x's shape element by element.
        whole = {names[name] for name, axes in over.items() if axes == "all"}
        for part in self._parts:
            if not whole.isdisjoint(part.operands) and part.primitive.kind != "reduces":
                whole.add(part)
        self.outputs = tuple(
            TensorSpec(name, role="output", fault_code=Code.FORMULA)
            if formula in whole
            else TensorSpec(name, "formula", "statistic", fault_code=Code.FORMULA)
            for name, formula in self._formulas.items()
        )

    def statements(self, text: str) -> Formulas:
        return self._formulas

    def axes_of(self, case: Case, tensor: TensorSpec) -> str:
        if tensor.over != "formula":
            return super().axes_of(case, tensor)
        axes = case.layout.axes
        inputs = {t.name: axes if t.over == "all" else self.axes_of(case, t) for t in self.inputs}
        own = axes_by_part(self._formulas, inputs, case.attrs["axes"])[self._formulas[tensor.name]]
        return "".join(letter for letter in axes if letter in own)

    def complete(self, attrs: Mapping[str, Any], shape: Shape) -> dict[str, Any]:
        axes = default_layout(len(shape)).axes
        named = [t.over for t in self.inputs if t.over.isupper()] + [p.axes for p in self._parts]
        if lacking := sorted(set("".join(named)) - set(axes)):
            problem = f"`define` names the axis {lacking[0]}, but this shape has only {axes}."
            raise CaseError("shape", problem)
        return dict(attrs)

    def _input(self, name: str, over: str) -> TensorSpec:
        users = [part for part in self._parts if Expression(name) in part.operands]
        tensor = TensorSpec(name, over, "input" if over == "all" else "parameter")
        if over == "all":
            is_positive = any(part.applies(*_NEEDS_POSITIVE) for part in users)
        else:
            is_positive = any(name in _positive_names(part) for part in self._parts)
        if is_positive:
            return replace(tensor, meaning="positive", default_fill=("uniform", 0.5, 1.5))
        if over == "all":
            return tensor
        # Some hard shifts are so large that they would leave nothing else of a softmax.
        is_added = all(part.applies("+", "-") and not _has_number(part) for part in users)
        if is_added and not any(part.is_of("exponentials") for part in self._parts):
            return replace(tensor, meaning="shift", default_fill=("uniform", -1.0, 1.0))
        return replace(tensor, meaning="gain", default_fill=("uniform", 0.5, 1.5))

    def _attribute(self, name: str, default: float) -> Attribute:
        is_epsilon = any(p.is_of("norm") and name in p.operands[1].names for p in self._parts)
        if is_epsilon or accepted_name(name, ["epsilon"]):
            trials = tuple({name: trial["epsilon"]} for trial in EPSILON.trials)
            return Attribute(
                name, "float", default, "", minimum=0, trials=trials, fault_code=Code.EPSILON
            )
        trials = ({name: 1.5 * default or 1.0}, {name: 0.75 * default or 0.5})
        return Attribute(name, "float", default, "", trials=trials, fault_code=Code.FORMULA)


def _positive_names(part: Expression) -> Iterator[str]:
    """The addends and factors of a root's or a logarithm's argument, or of a divisor."""
    pending = list(part.operands[-1:] if part.applies(*_NEEDS_POSITIVE, "/") else ())
    while pending:
        inner = pending.pop()
        if not inner.operands:
            yield from inner.names
        elif inner.applies("+", "*") and inner.operands[0] != inner.operands[1]:
            pending += inner.operands


def _has_number(part: Expression) -> bool:
    """As in 1 + gamma, which is a gain."""
    return any(isinstance(operand.head, float) for operand in part.operands)
