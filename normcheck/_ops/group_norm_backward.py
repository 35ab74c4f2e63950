from normcheck._ops.base.backward import backward
from normcheck._ops.group_norm import GroupNorm

OP = backward(GroupNorm)
