from normcheck._ops.base.backward import backward
from normcheck._ops.base.common import ACTIVATION, EPSILON, X, beta, gamma, saved_statistics
from normcheck._ops.base.formula import PER_PLANE, FormulaOp


class InstanceNorm(FormulaOp):
    name = "instance_norm"
    formula = "y = standardize(x, epsilon) * gamma + beta"
    grouping = PER_PLANE
    inputs = (X, gamma("C"), beta("C"))
    saved = saved_statistics("NC")
    attributes = (EPSILON, *ACTIVATION)
    min_rank = 3


BACKWARD = backward(InstanceNorm)
