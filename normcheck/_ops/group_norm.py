from normcheck._ops.base.backward import backward
from normcheck._ops.base.common import ACTIVATION, EPSILON, GROUPS, X, beta, gamma, saved_statistics
from normcheck._ops.base.formula import PER_GROUP_OF_CHANNELS, FormulaOp


class GroupNorm(FormulaOp):
    name = "group_norm"
    formula = "y = standardize(x, epsilon) * gamma + beta"
    grouping = PER_GROUP_OF_CHANNELS
    inputs = (X, gamma("C"), beta("C"))
    saved = saved_statistics("NG")
    attributes = (GROUPS, EPSILON, *ACTIVATION)
    min_rank = 2


BACKWARD = backward(GroupNorm)
