"""The tensors of a traced reference, and how each is written once the axes have their letters."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from normcheck._formula.expression import Expression, call
from normcheck._formula.parser import parse
from normcheck._formula.shapes import axes_by_part, letters_of
from normcheck._tracing.axes import Axis, Dimension, Relations, UntraceableError, finest

HALF_TYPES = (torch.float16, torch.bfloat16)
# For the arguments that only some overloads of an operation have.
_DEFAULTS = {"alpha": 1, "rounding_mode": None, "decimals": 0}
_FILLS = ("value", "fill_value", "s")  # the arguments whose number is put into the result


@dataclass(eq=False)
class Step:
    """One tensor of the reference.

    A later reshape may still cut its axes, so its formula cannot be written when it is recorded.
    """

    dimensions: Sequence[Dimension]
    dtype: torch.dtype
    write: Callable[["Writer"], Expression]
    operands: Sequence["Step"] = ()
    origin: str = ""  # the operation and its line in the reference
    is_arange: bool = False  # it holds 0, 1, 2 and so on, along its only dimension that is not 1

    @property
    def axes(self) -> list[Axis]:
        return finest(*self.dimensions)


@dataclass
class Writer:
    """Turns steps into formulas."""

    axis_letters: Mapping[Axis, str]
    inputs: Mapping[str, str]  # the letters of each
    half_type: torch.dtype | None  # the one that the reference uses, if any
    written: dict[Step, Expression] = field(default_factory=dict)

    def __call__(self, step: Step) -> Expression:
        return self.written[step]

    def add(self, step: Step) -> None:
        """Write a step whose operands have been written."""
        self.letters(step.axes)
        self.written[step] = self.typed(step.write(self), step.dtype)

    def letters(self, *dimensions: Dimension) -> str:
        """The letters of its axes, in the order of its dimensions."""
        found = [self.axis_letters.get(axis, "") for axis in finest(*dimensions)]
        if "" in found or len(set(found)) < len(found):
            raise UntraceableError("has an axis that its largest input lacks, as an outer product")
        return "".join(found)

    def typed(self, formula: Expression, dtype: torch.dtype) -> Expression:
        """The step's formula, cast to say whether the reference holds it in the half type."""
        is_number = not (formula.operands or formula.names)
        if self.half_type is None or is_number or not dtype.is_floating_point:
            return formula
        if dtype in HALF_TYPES:
            return call("half", formula) if formula.is_wide else formula
        return formula if formula.is_wide else call("float32", formula)

    def spread(self, formula: Expression, *dimensions: Dimension) -> Expression:
        """The step's formula, expanded along those of these axes over which it is broadcast."""
        # A traced step names all its axes, so none of them stands for those of the op or of x.
        as_named: Any = partial(letters_of, own="", of_x="")
        has = axes_by_part({"": formula}, self.inputs, as_named)[formula]
        for axis in finest(*dimensions):
            if (letter := self.letters([axis])) not in has:
                formula = call("expand", formula, axis.size, axes=letter)
        return formula


@dataclass
class TorchCall:
    """One operation of the reference."""

    arguments: Mapping[str, Any]  # by ATen's names, with a Step for each tensor
    result: Tensor  # it has no data; the first, if there are several
    relations: Relations  # those of the whole reference, to add to

    @property
    def source(self) -> Step:
        """The first argument."""
        step: Step = next(iter(self.arguments.values()))
        return step

    @property
    def tensors(self) -> list[Step]:
        return [each for each in tree_leaves(dict(self.arguments)) if isinstance(each, Step)]

    def giving(
        self, dimensions: Sequence[Dimension], write: Callable[[Writer], Expression]
    ) -> Step:
        return Step(dimensions, self.result.dtype, write, self.tensors)

    def viewing(self, dimensions: Sequence[Dimension]) -> Step:
        """The first argument's own elements, in other dimensions."""
        step = self.giving(dimensions, lambda writer: writer(self.source))
        return replace(step, is_arange=self.source.is_arange)

    def filled(self, template: str, writer: Writer, over: Sequence[Dimension] = ()) -> Expression:
        """Read a formula in which the arguments' names stand in braces, for a step `over` these."""
        words, names = {"over": writer.letters(*over)}, {}
        for name, value in (_DEFAULTS | dict(self.arguments)).items():
            if isinstance(value, Step):
                operand = writer.spread(self._promoted(value, writer), *over)
                words[name], names[f"{name}_"] = f"{name}_", operand
            elif isinstance(value, int | float) and name != "decimals":
                words[name] = f"({self._as_stored(value) if name in _FILLS else float(value)})"
            else:
                words[name] = "" if name == "rounding_mode" and value is None else str(value)
        return parse(template.format(**words), names, ())

    def _as_stored(self, number: float) -> float:
        """What a number becomes when it is filled into the result."""
        if self.result.dtype == torch.bool:
            return float(number != 0)
        return float(number if self.result.is_floating_point() else math.trunc(number))

    def _promoted(self, operand: Step, writer: Writer) -> Expression:
        """torch first brings the operands to the type of the result."""
        has_float = any(each.dtype.is_floating_point for each in self.tensors)
        stays = operand.dtype == torch.bool and has_float  # as the condition of a choice does
        return writer(operand) if stays else writer.typed(writer(operand), self.result.dtype)
