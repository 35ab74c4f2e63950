from normcheck._ops.base.common import AXES, EPSILON, GAMMA_OFFSET, RESIDUAL, RESIDUAL_OUT, X, gamma
from normcheck._ops.base.quantizing import CODES, SCALE, SCALING, QuantizingOp


class AddRmsNormQuant(QuantizingOp):
    name = "add_rms_norm_quant"
    formula = (
        "residual_out = x + residual; "
        "v = rms(residual_out, epsilon) * (gamma_offset + gamma); "
        "y = quantize(v, qmax, upper, least, G); "
        "scale = scale_of(y)"
    )
    inputs = (X, RESIDUAL, gamma("axes"))
    outputs = (CODES, SCALE, RESIDUAL_OUT)
    attributes = (AXES, EPSILON, GAMMA_OFFSET, *SCALING)
