"""One case's inputs, and the ways to recompute it with one step changed."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

from normcheck._bounds.arithmetic import Arithmetic
from normcheck._bounds.error_model import STANDARD, ErrorModel
from normcheck._bounds.estimate import Estimate
from normcheck._bounds.output import stored
from normcheck._core.case import Case, Slot
from normcheck._ops import op_for
from normcheck._ops.base.op import Op, Outputs, Tensors
from normcheck._ops.base.steps import Steps, take_apart

Computation: TypeAlias = Callable[[], Outputs]


@dataclass(frozen=True)
class Scene:
    """Use it under `np.errstate(all="ignore")`: wrong formulas divide by zero."""

    case: Case
    tensors: Tensors
    model: ErrorModel = STANDARD
    faithful: bool = True  # otherwise its sums are not the case's, and no formula proves anything

    @cached_property
    def op(self) -> Op:
        return op_for(self.case)

    @cached_property
    def arithmetic(self) -> Arithmetic:
        return self.op.arithmetic(self.case, self.model)

    @cached_property
    def slots(self) -> Mapping[str, Slot]:
        return {name: slot.judged for name, slot in self.op.output_slots(self.case).items()}

    @cached_property
    def right(self) -> Outputs:
        return self.op.evaluate(self.case, self.tensors, self.arithmetic)

    def stored(self, name: str, computed: Estimate) -> Estimate:
        return computed if self.op.exact else stored(computed, self.slots[name], self.arithmetic)

    def with_attrs(self, **changed: Any) -> Computation:
        return self.op.with_attrs(self.case, self.tensors, self.arithmetic, **changed)

    @cached_property
    def steps(self) -> Steps | None:
        """The steps of a normalization; None for any other op."""
        return take_apart(self.op, self.case, self.tensors, self.arithmetic)
