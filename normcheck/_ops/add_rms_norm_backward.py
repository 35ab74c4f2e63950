from normcheck._ops.add_rms_norm import AddRmsNorm
from normcheck._ops.base.backward import backward

OP = backward(AddRmsNorm, x_is="residual_out")
