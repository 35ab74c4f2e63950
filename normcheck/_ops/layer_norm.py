from normcheck._ops.base.common import AXES, EPSILON, LATE_GAMMA_OFFSET, PARAM_AXES, X, beta, gamma
from normcheck._ops.base.normalization import OverAxes
from normcheck._ops.base.saved import saved_statistics


class LayerNorm(OverAxes):
    name = "layer_norm"
    formula = "y = (x - mean) / sqrt(var + epsilon) * gamma + beta, over axes"
    inputs = (X, gamma("axes"), beta("axes"))
    saved = saved_statistics("rest")
    attributes = (AXES, EPSILON, LATE_GAMMA_OFFSET, PARAM_AXES)
