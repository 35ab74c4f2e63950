from normcheck._ops.base.backward import Backward, backward_tensors
from normcheck._ops.base.common import AXES, EPSILON, LATE_GAMMA_OFFSET, PARAM_AXES
from normcheck._ops.base.normalization import OverAxes


class LayerNormBackward(Backward, OverAxes):
    name = "layer_norm_backward"
    forward = "layer_norm"
    inputs, outputs = backward_tensors(parameters="axes", statistics="rest")
    attributes = (AXES, EPSILON, LATE_GAMMA_OFFSET, PARAM_AXES)
