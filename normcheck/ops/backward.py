"""What turns a normalization into its backward pass."""

from collections.abc import Sequence

from normcheck.bounds.arithmetic import Arithmetic
from normcheck.bounds.estimate import Estimate
from normcheck.bounds.gradients import Gradients
from normcheck.bounds.normalized import Normalized
from normcheck.bounds.reduction import Reduction
from normcheck.case import Case
from normcheck.dtypes import Array
from normcheck.model import STANDARD
from normcheck.ops.base import Tensor, Tensors
from normcheck.ops.common import X, gamma
from normcheck.ops.normalization import Normalization


def backward_tensors(
    parameters: str, statistics: str, centred: bool = True
) -> tuple[tuple[Tensor, ...], tuple[Tensor, ...]]:
    """The inputs and outputs, given the axes of gamma and those of the saved statistics."""
    saved = ("mean", "rstd") if centred else ("rstd",)
    gradients = ("dgamma", "dbeta") if centred else ("dgamma",)
    offered = (Tensor(name, statistics, "statistic", offered=True) for name in saved)
    summed = (
        Tensor(name, parameters, "parameter", only_with="gamma", fault_code="parameter-gradient")
        for name in gradients
    )
    dx = Tensor("dx", role="output", fault_code="gradient")
    return (X, Tensor("dy"), gamma(parameters), *offered), (dx, *summed)


class Backward(Normalization):
    formula = (
        "dx = rstd * (g - mean(g) - xhat * mean(g * xhat)) with g = dy * gamma; "
        "dgamma = sum(dy * xhat); dbeta = sum(dy)"
    )
    quantizable = False

    def reductions(self, case: Case) -> Sequence[Reduction]:
        return [self.group(case), *([self.batch(case)] if "gamma" in case.inputs else [])]

    def finish(
        self, case: Case, tensors: Tensors, normalized: Normalized, arithmetic: Arithmetic
    ) -> dict[str, Estimate]:
        gradients = Gradients(normalized, tensors["dy"], arithmetic)
        offset = case.attrs.get("gamma_offset", 0.0)
        found = {"dx": gradients.of_x(tensors.get("gamma"), offset, self.group(case), self.centred)}
        if "gamma" in case.inputs:
            found["dgamma"] = gradients.of_gamma(self.batch(case), self.group(case))
            if self.centred:
                found["dbeta"] = gradients.of_beta(self.batch(case))
        return found

    def offered_inputs(self, case: Case, tensors: Tensors) -> dict[str, Array]:
        arithmetic, group = Arithmetic(case, STANDARD), self.group(case)
        moments = self.moments(case, tensors, arithmetic)
        saved = {"rstd": self.normalize(case, moments, arithmetic).rstd}
        if not isinstance(moments.mean, float):
            saved["mean"] = moments.mean
        return {name: group.per_group(values) for name, values in saved.items()}
