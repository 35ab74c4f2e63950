from normcheck._ops.base.backward import backward
from normcheck._ops.modulated_layer_norm import ModulatedLayerNorm

OP = backward(ModulatedLayerNorm)
