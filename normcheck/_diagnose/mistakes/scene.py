"""One case's inputs, and the ways to recompute it with one step changed."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from normcheck._bounds.arithmetic import Arithmetic
from normcheck._bounds.error_model import STANDARD, ErrorModel
from normcheck._bounds.estimate import Estimate
from normcheck._bounds.output import stored
from normcheck._core.case import Case, Slot
from normcheck._core.dtypes import Array
from normcheck._formula.evaluation import Computation, Outputs, Tensors
from normcheck._formula.primitives.norm_mistakes import NormSite
from normcheck._ops import op_for
from normcheck._ops.base.op import Op


@dataclass(frozen=True)
class Scene:
    """Use it under `np.errstate(all="ignore")`: wrong formulas divide by zero.

    The last three fields are for a box that holds only a part of some sums; see `window.py`.
    """

    case: Case
    tensors: Tensors
    model: ErrorModel = STANDARD
    rest: Mapping[str, Array] = field(
        default_factory=dict
    )  # what each output lacks of the true one
    tries_sums: bool = True  # whether wrong sums over a group are among its mistakes
    has_right_formula: bool = True  # otherwise even that misses the reference, and proves nothing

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

    def with_rest(self, compute: Computation) -> Outputs:
        """Outputs of this box alone, made comparable with those of the whole case."""
        found = compute()
        return found | {
            n: replace(found[n], value=found[n].value + r) for n, r in self.rest.items()
        }

    def stored(self, name: str, computed: Estimate) -> Estimate:
        return computed if self.op.exact else stored(computed, self.slots[name], self.arithmetic)

    def with_attrs(self, **changed: Any) -> Computation:
        return self.op.with_attrs(self.case, self.tensors, self.arithmetic, **changed)

    @cached_property
    def norm(self) -> NormSite | None:
        return self.op.norm(self.case, self.tensors, self.arithmetic)
