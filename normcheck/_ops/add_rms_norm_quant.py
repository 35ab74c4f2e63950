from normcheck._ops.base.common import AXES, EPSILON, GAMMA_OFFSET, X, gamma
from normcheck._ops.base.dynamic import CODES, FORMULA, SCALE, SCALING, DynamicallyQuantized
from normcheck._ops.base.residual import RESIDUAL, RESIDUAL_OUT, AfterResidual


class AddRmsNormQuant(DynamicallyQuantized, AfterResidual):
    name = "add_rms_norm_quant"
    formula = f"v = rms_norm(x + residual); {FORMULA}"
    inputs = (X, RESIDUAL, gamma("axes"))
    outputs = (CODES, SCALE, RESIDUAL_OUT)
    attributes = (AXES, EPSILON, GAMMA_OFFSET, *SCALING)
    centred = False
