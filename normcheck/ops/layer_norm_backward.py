from normcheck.ops.backward import Backward, backward_tensors
from normcheck.ops.common import AXES, EPSILON
from normcheck.ops.normalization import OverAxes


class LayerNormBackward(Backward, OverAxes):
    name = "layer_norm_backward"
    inputs, outputs = backward_tensors(parameters="axes", statistics="rest")
    attributes = (AXES, EPSILON)


OP = LayerNormBackward()
