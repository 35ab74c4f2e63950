from normcheck._ops.base.backward import Backward, backward_tensors
from normcheck._ops.base.common import EPSILON, GROUPS
from normcheck._ops.group_norm import PerGroup


class GroupNormBackward(Backward, PerGroup):
    name = "group_norm_backward"
    forward = "group_norm"
    inputs, outputs = backward_tensors(parameters="C", statistics="NG")
    attributes = (GROUPS, EPSILON)
