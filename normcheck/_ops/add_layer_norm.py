from normcheck._ops.base.backward import backward
from normcheck._ops.base.common import (
    AXES,
    EPSILON,
    PARAM_AXES,
    RESIDUAL,
    RESIDUAL_OUT,
    VARIANT_GAMMA_OFFSET,
    X,
    Y,
    beta,
    gamma,
    saved_statistics,
)
from normcheck._ops.base.formula import FormulaOp


class AddLayerNorm(FormulaOp):
    name = "add_layer_norm"
    formula = (
        "residual_out = x + residual; "
        "y = standardize(residual_out, epsilon) * (gamma_offset + gamma) + beta"
    )
    inputs = (X, RESIDUAL, gamma("axes"), beta("axes"))
    outputs = (Y, RESIDUAL_OUT)
    saved = saved_statistics("rest")
    attributes = (AXES, EPSILON, VARIANT_GAMMA_OFFSET, PARAM_AXES)


BACKWARD = backward(AddLayerNorm, x_is="residual_out")
