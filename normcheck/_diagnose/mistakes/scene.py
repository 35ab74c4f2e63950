"""One case's inputs, and the ways to recompute it with one step changed."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from normcheck._bounds.arithmetic import Arithmetic
from normcheck._bounds.error_model import STANDARD
from normcheck._bounds.estimate import Amount, Estimate
from normcheck._bounds.moments import Moments
from normcheck._bounds.normalized import Normalized
from normcheck._bounds.output import stored
from normcheck._bounds.reduction import Reduction
from normcheck._core.case import Case, Slot
from normcheck._core.dtypes import Array
from normcheck._ops import get_op
from normcheck._ops.base.normalization import Normalization
from normcheck._ops.base.op import Op, Tensors

Outputs: TypeAlias = dict[str, Estimate]
Computation: TypeAlias = Callable[[], Outputs]


@dataclass(frozen=True)
class Scene:
    """Use it under `np.errstate(all="ignore")`: wrong formulas divide by zero."""

    case: Case
    tensors: Tensors

    @cached_property
    def op(self) -> Op:
        return get_op(self.case.op)

    @cached_property
    def arithmetic(self) -> Arithmetic:
        return Arithmetic(self.case, STANDARD)

    @cached_property
    def slots(self) -> Mapping[str, Slot]:
        return self.op.output_slots(self.case)

    @cached_property
    def right(self) -> Outputs:
        return self.op.evaluate(self.case, self.tensors, self.arithmetic)

    def stored(self, name: str, computed: Estimate) -> Estimate:
        return computed if self.op.exact else stored(computed, self.slots[name], self.arithmetic)

    def with_attrs(self, **changed: Any) -> Computation:
        return self.op.with_attrs(self.case, self.tensors, self.arithmetic, **changed)

    # The rest is for normalizations.

    @property
    def normalization(self) -> Normalization:
        assert isinstance(self.op, Normalization)
        return self.op

    @cached_property
    def group(self) -> Reduction:
        return self.normalization.group(self.case)

    @property
    def measures(self) -> bool:
        """Whether the op takes its statistics from the data."""
        return bool(self.op.reductions(self.case))

    @cached_property
    def x(self) -> Array:
        """What is normalized."""
        return self.normalization.operand(self.case, self.tensors, self.arithmetic)[0]

    @cached_property
    def moments(self) -> Moments:
        return self.normalization.moments(self.case, self.tensors, self.arithmetic)

    @cached_property
    def normalized(self) -> Normalized:
        return self.normalization.normalize(self.case, self.moments, self.arithmetic)

    def finish(self, normalized: Normalized | None = None, **tensors: Array | None) -> Outputs:
        """The outputs from these statistics, with some tensors replaced, or removed by None."""
        changed = {name: t for name, t in {**self.tensors, **tensors}.items() if t is not None}
        return self.normalization.finish(
            self.case, changed, normalized or self.normalized, self.arithmetic
        )

    def with_statistics(self, mean: Amount | None = None, variance: Array | None = None) -> Outputs:
        moments = self.moments
        if mean is not None:
            moments = replace(moments, mean=mean, deviation=self.x - mean)
        if variance is not None:
            growth = np.fmax(np.nan_to_num(variance / moments.variance, posinf=1.0), 1.0)
            moments = replace(
                moments, variance=variance, variance_error=moments.variance_error * growth
            )
        return self.finish(self.normalization.normalize(self.case, moments, self.arithmetic))

    def with_sums(self, average: Callable[[Array], Array]) -> Outputs:
        """The outputs if `average` stands for the mean over a group."""
        mean = average(self.x) if self.normalization.centred else 0.0
        return self.with_statistics(mean, average(np.square(self.x - mean)))

    def with_group(self, group: Reduction) -> Outputs:
        count = group.count if self.normalization.averages else self.group.count
        return self.with_sums(lambda values: group.sum(values) / count)

    def with_epsilon(self, epsilon: float) -> Outputs:
        case = replace(self.case, attrs={**self.case.attrs, "epsilon": epsilon})
        return self.finish(self.normalization.normalize(case, self.moments, self.arithmetic))

    def with_rstd(self, rstd: Array) -> Outputs:
        return self.finish(replace(self.normalized, rstd=rstd))
