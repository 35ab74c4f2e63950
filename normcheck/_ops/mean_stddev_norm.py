from dataclasses import replace

from normcheck._ops.base.common import AXES, EPSILON, X
from normcheck._ops.base.normalization import OverAxes


class MeanStddevNorm(OverAxes):
    name = "mean_stddev_norm"
    formula = "y = (x - mean) / sqrt(var + epsilon), over axes"
    inputs = (X,)
    attributes = (AXES, replace(EPSILON, default=1e-8))
