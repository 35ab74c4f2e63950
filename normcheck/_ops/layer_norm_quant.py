from normcheck._ops.base.common import AXES, EPSILON, X, beta, gamma
from normcheck._ops.base.quantizing import CODES, SCALE, SCALING, QuantizingOp


class LayerNormQuant(QuantizingOp):
    name = "layer_norm_quant"
    formula = (
        "v = standardize(x, epsilon) * gamma + beta; "
        "y = quantize(v, qmax, upper, least, G); "
        "scale = scale_of(y)"
    )
    inputs = (X, gamma("axes"), beta("axes"))
    outputs = (CODES, SCALE)
    attributes = (AXES, EPSILON, *SCALING)
