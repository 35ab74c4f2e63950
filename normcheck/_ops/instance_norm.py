from normcheck._bounds.reduction import Reduction
from normcheck._core.case import Case
from normcheck._ops.base.common import ACTIVATION, EPSILON, X, beta, gamma
from normcheck._ops.base.normalization import Normalization
from normcheck._ops.base.saved import saved_statistics


class PerPlane(Normalization):
    min_rank = 3

    def group(self, case: Case) -> Reduction:
        return Reduction(case, case.layout.axes[2:])


class InstanceNorm(PerPlane):
    name = "instance_norm"
    formula = "y = (x - mean) / sqrt(var + epsilon) * gamma + beta, over the spatial axes"
    inputs = (X, gamma("C"), beta("C"))
    saved = saved_statistics("NC")
    attributes = (EPSILON, *ACTIVATION)
