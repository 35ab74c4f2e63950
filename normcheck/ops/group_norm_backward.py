from normcheck.ops.backward import Backward, backward_tensors
from normcheck.ops.common import EPSILON, GROUPS
from normcheck.ops.group_norm import PerGroup


class GroupNormBackward(Backward, PerGroup):
    name = "group_norm_backward"
    inputs, outputs = backward_tensors(parameters="C", statistics="NG")
    attributes = (GROUPS, EPSILON)


OP = GroupNormBackward()
