from normcheck._ops.base.backward import backward
from normcheck._ops.layer_norm import LayerNorm

OP = backward(LayerNorm)
