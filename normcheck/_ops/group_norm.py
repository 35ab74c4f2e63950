from normcheck._bounds.reduction import Reduction
from normcheck._core.case import Case
from normcheck._ops.base.common import ACTIVATION, EPSILON, GROUPS, X, beta, gamma
from normcheck._ops.base.normalization import Normalization
from normcheck._ops.base.saved import saved_statistics


class PerGroup(Normalization):
    min_rank = 2

    def group(self, case: Case) -> Reduction:
        return Reduction(case, case.layout.axes[1:], self.group_width(case))


class GroupNorm(PerGroup):
    name = "group_norm"
    formula = "y = (x - mean) / sqrt(var + epsilon) * gamma + beta, over a group of channels"
    inputs = (X, gamma("C"), beta("C"))
    saved = saved_statistics("NG")
    attributes = (GROUPS, EPSILON, *ACTIVATION)
