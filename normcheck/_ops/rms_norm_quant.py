from normcheck._ops.base.common import AXES, EPSILON, GAMMA_OFFSET, X, gamma
from normcheck._ops.base.quantizing import CODES, SCALE, SCALING, QuantizingOp


class RmsNormQuant(QuantizingOp):
    name = "rms_norm_quant"
    formula = (
        "v = rms(x, epsilon) * (gamma_offset + gamma); "
        "y = quantize(v, qmax, upper, least, G); "
        "scale = scale_of(y)"
    )
    inputs = (X, gamma("axes"))
    outputs = (CODES, SCALE)
    attributes = (AXES, EPSILON, GAMMA_OFFSET, *SCALING)
