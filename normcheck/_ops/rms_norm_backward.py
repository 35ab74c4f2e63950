from normcheck._ops.base.backward import backward
from normcheck._ops.rms_norm import RmsNorm

OP = backward(RmsNorm)
