from normcheck.ops.backward import Backward, backward_tensors
from normcheck.ops.batch_norm import PerChannel
from normcheck.ops.common import EPSILON


class BatchNormBackward(Backward, PerChannel):
    name = "batch_norm_backward"
    inputs, outputs = backward_tensors(parameters="C", statistics="C")
    attributes = (EPSILON,)


OP = BatchNormBackward()
