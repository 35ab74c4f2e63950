from normcheck._ops.base.backward import backward
from normcheck._ops.base.common import (
    AXES,
    EPSILON,
    PARAM_AXES,
    VARIANT_GAMMA_OFFSET,
    X,
    beta,
    gamma,
    saved_statistics,
)
from normcheck._ops.base.formula import FormulaOp


class LayerNorm(FormulaOp):
    name = "layer_norm"
    formula = "y = standardize(x, epsilon) * (gamma_offset + gamma) + beta"
    inputs = (X, gamma("axes"), beta("axes"))
    saved = saved_statistics("rest")
    attributes = (AXES, EPSILON, VARIANT_GAMMA_OFFSET, PARAM_AXES)


BACKWARD = backward(LayerNorm)
