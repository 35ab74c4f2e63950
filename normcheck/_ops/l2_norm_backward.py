from normcheck._ops.base.backward import backward
from normcheck._ops.l2_norm import L2Norm

OP = backward(L2Norm)
