from normcheck.ops.backward import Backward, backward_tensors
from normcheck.ops.common import EPSILON
from normcheck.ops.instance_norm import PerPlane


class InstanceNormBackward(Backward, PerPlane):
    name = "instance_norm_backward"
    inputs, outputs = backward_tensors(parameters="C", statistics="NC")
    attributes = (EPSILON,)


OP = InstanceNormBackward()
