from dataclasses import replace

from normcheck._ops.base.common import AXES, EPSILON, X
from normcheck._ops.base.formula import FormulaOp


class MeanStddevNorm(FormulaOp):
    name = "mean_stddev_norm"
    formula = "y = standardize(x, epsilon)"
    inputs = (X,)
    attributes = (AXES, replace(EPSILON, default=1e-8))
