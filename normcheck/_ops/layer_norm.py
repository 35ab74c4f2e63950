from normcheck._ops.base.common import AXES, EPSILON, X, beta, gamma
from normcheck._ops.base.normalization import OverAxes


class LayerNorm(OverAxes):
    name = "layer_norm"
    formula = "y = (x - mean) / sqrt(var + epsilon) * gamma + beta, over axes"
    inputs = (X, gamma("axes"), beta("axes"))
    attributes = (AXES, EPSILON)
