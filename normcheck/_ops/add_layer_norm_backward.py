from normcheck._ops.add_layer_norm import AddLayerNorm
from normcheck._ops.base.backward import backward

OP = backward(AddLayerNorm, x_is="residual_out")
