from normcheck._ops.base.backward import backward
from normcheck._ops.gated_rms_norm import GatedRmsNorm

OP = backward(GatedRmsNorm)
