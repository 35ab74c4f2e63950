"""The tensors of a traced reference, and how each is written once the axes have their letters."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch

from normcheck._formula.expression import Expression
from normcheck._formula.primitives import call
from normcheck._formula.shapes import axes_by_part, letters_of
from normcheck._tracing.axes import Axis, Dimension, UntraceableError, finest

HALF_TYPES = (torch.float16, torch.bfloat16)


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
    counts: bool = False  # it holds 0, 1, 2 and so on, along its only dimension that is not 1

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
        same: Any = partial(letters_of, own="", of_x="")
        has = axes_by_part({"": formula}, self.inputs, same)[formula]
        for axis in finest(*dimensions):
            if (letter := self.letters([axis])) not in has:
                formula = call("expand", formula, axis.size, axes=letter)
        return formula
