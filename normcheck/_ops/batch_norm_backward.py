from normcheck._ops.base.backward import Backward, backward_tensors
from normcheck._ops.base.common import EPSILON
from normcheck._ops.batch_norm import PerChannel


class BatchNormBackward(Backward, PerChannel):
    name = "batch_norm_backward"
    forward = "batch_norm_train"
    inputs, outputs = backward_tensors(parameters="C", statistics="C")
    attributes = (EPSILON,)
