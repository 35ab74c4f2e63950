from normcheck._ops.base.common import AXES, EPSILON, X, beta, gamma
from normcheck._ops.base.dynamic import CODES, FORMULA, SCALE, SCALING, DynamicallyQuantized


class LayerNormQuant(DynamicallyQuantized):
    name = "layer_norm_quant"
    formula = f"v = layer_norm(x); {FORMULA}"
    inputs = (X, gamma("axes"), beta("axes"))
    outputs = (CODES, SCALE)
    attributes = (AXES, EPSILON, *SCALING)
