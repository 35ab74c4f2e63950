"""What turns a normalization into its backward pass."""

from collections.abc import Sequence

from normcheck._bounds.arithmetic import Arithmetic
from normcheck._bounds.error_model import STANDARD
from normcheck._bounds.estimate import Estimate
from normcheck._bounds.gradients import Gradients
from normcheck._bounds.normalized import Normalized
from normcheck._bounds.reduction import Reduction
from normcheck._core.case import Case
from normcheck._core.dtypes import Array
from normcheck._ops.base.common import X, gamma
from normcheck._ops.base.normalization import Normalization
from normcheck._ops.base.op import Tensors, TensorSpec


def backward_tensors(
    parameters: str, statistics: str, centred: bool = True
) -> tuple[tuple[TensorSpec, ...], tuple[TensorSpec, ...]]:
    """The inputs and outputs, given the axes of gamma and those of the saved statistics."""
    saved = ("mean", "rstd") if centred else ("rstd",)
    gradients = ("dgamma", "dbeta") if centred else ("dgamma",)
    offered = (TensorSpec(name, statistics, "statistic", offered=True) for name in saved)
    summed = (
        TensorSpec(
            name, parameters, "parameter", only_with="gamma", fault_code="parameter-gradient"
        )
        for name in gradients
    )
    dx = TensorSpec("dx", role="output", fault_code="gradient")
    return (X, TensorSpec("dy"), gamma(parameters), *offered), (dx, *summed)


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
