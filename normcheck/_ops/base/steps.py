"""A normalization taken apart, so that it can be recomputed with one step changed."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from normcheck._bounds.arithmetic import Arithmetic
from normcheck._bounds.error_model import ErrorModel
from normcheck._bounds.estimate import Amount
from normcheck._bounds.moments import Moments
from normcheck._bounds.normalized import Normalized
from normcheck._bounds.reduction import Reduction
from normcheck._core.case import Case
from normcheck._core.dtypes import Array
from normcheck._ops.base.normalization import Normalization
from normcheck._ops.base.op import Op, Outputs, Tensors


def take_apart(op: Op, case: Case, tensors: Tensors, arithmetic: Arithmetic) -> "Steps | None":
    """None for an op that is no normalization."""
    return Steps(op, case, tensors, arithmetic) if isinstance(op, Normalization) else None


@dataclass(frozen=True)
class Steps:
    op: Normalization
    case: Case
    tensors: Tensors
    arithmetic: Arithmetic

    @cached_property
    def group(self) -> Reduction:
        return self.op.group(self.case)

    @property
    def measures(self) -> bool:
        """Whether the op takes its statistics from the data."""
        return bool(self.op.reductions(self.case))

    @property
    def epsilon(self) -> float:
        return float(self.case.attrs["epsilon"])

    @property
    def gamma(self) -> Array | None:
        return self.tensors.get("gamma")

    @property
    def gamma_offset(self) -> float:
        return float(self.case.attrs.get("gamma_offset", 0.0))

    @property
    def beta(self) -> Array | None:
        return self.tensors.get("beta")

    @cached_property
    def x(self) -> Array:
        """What is normalized."""
        return self.op.operand(self.case, self.tensors, self.arithmetic)[0]

    @cached_property
    def moments(self) -> Moments:
        return self.op.moments(self.case, self.tensors, self.arithmetic)

    def moments_under(self, model: ErrorModel) -> Moments:
        return self.op.moments(self.case, self.tensors, self.op.arithmetic(self.case, model))

    @cached_property
    def normalized(self) -> Normalized:
        return self.op.normalize(self.case, self.moments, self.arithmetic)

    def finish(self, normalized: Normalized) -> Outputs:
        return self.op.finish(self.case, self.tensors, normalized, self.arithmetic)

    def with_parameters(self, gamma: Array | None, beta: Array | None) -> Outputs:
        changed = {**self.tensors, "gamma": gamma, "beta": beta}
        tensors = {name: values for name, values in changed.items() if values is not None}
        return self.op.finish(self.case, tensors, self.normalized, self.arithmetic)

    def with_gamma_first(self) -> Outputs:
        early = {**self.tensors, "x": self.tensors["x"] * self.tensors["gamma"]}
        del early["gamma"]
        return self.op.evaluate(self.case, early, self.arithmetic)

    def with_statistics(self, mean: Amount | None = None, variance: Array | None = None) -> Outputs:
        moments = self.moments.replaced(self.x, mean, variance)
        return self.finish(self.op.normalize(self.case, moments, self.arithmetic))

    def with_sums(self, average: Callable[[Array], Array]) -> Outputs:
        """The outputs if `average` stands for the mean over a group."""
        mean = average(self.x) if self.op.centred else 0.0
        return self.with_statistics(mean, average(np.square(self.x - mean)))

    def with_group(self, group: Reduction) -> Outputs:
        count = group.count if self.op.averages else self.group.count
        return self.with_sums(lambda values: group.sum(values) / count)

    def with_epsilon(self, epsilon: float) -> Outputs:
        case = replace(self.case, attrs={**self.case.attrs, "epsilon": epsilon})
        return self.finish(self.op.normalize(case, self.moments, self.arithmetic))

    def with_rstd(self, rstd: Array) -> Outputs:
        return self.finish(replace(self.normalized, rstd=rstd))
