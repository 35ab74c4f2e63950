from normcheck._ops.base.common import AXES, EPSILON, GAMMA_OFFSET, X, gamma
from normcheck._ops.base.dynamic import CODES, FORMULA, SCALE, SCALING, DynamicallyQuantized


class RmsNormQuant(DynamicallyQuantized):
    name = "rms_norm_quant"
    formula = f"v = rms_norm(x); {FORMULA}"
    inputs = (X, gamma("axes"))
    outputs = (CODES, SCALE)
    attributes = (AXES, EPSILON, GAMMA_OFFSET, *SCALING)
    centred = False
