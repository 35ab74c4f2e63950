from normcheck._ops.base.backward import Backward, backward_tensors
from normcheck._ops.base.common import AXES, EPSILON, GAMMA_OFFSET, PARAM_AXES
from normcheck._ops.base.normalization import OverAxes


class RmsNormBackward(Backward, OverAxes):
    name = "rms_norm_backward"
    forward = "rms_norm"
    inputs, outputs = backward_tensors(parameters="axes", statistics="rest", centred=False)
    attributes = (AXES, EPSILON, GAMMA_OFFSET, PARAM_AXES)
    formula = "dx = rstd * (g - xhat * mean(g * xhat)) with g = dy * gamma; dgamma = sum(dy * xhat)"
    centred = False
