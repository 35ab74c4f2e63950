from normcheck._ops.base.backward import backward
from normcheck._ops.instance_norm import InstanceNorm

OP = backward(InstanceNorm)
