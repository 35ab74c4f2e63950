from normcheck._ops.base.backward import Backward, backward_tensors
from normcheck._ops.base.common import EPSILON
from normcheck._ops.instance_norm import PerPlane


class InstanceNormBackward(Backward, PerPlane):
    name = "instance_norm_backward"
    forward = "instance_norm"
    inputs, outputs = backward_tensors(parameters="C", statistics="NC")
    attributes = (EPSILON,)
