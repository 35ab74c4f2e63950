from normcheck._ops.base.backward import backward
from normcheck._ops.base.common import (
    AXES,
    EPSILON,
    GAMMA_OFFSET,
    PARAM_AXES,
    RESIDUAL,
    RESIDUAL_OUT,
    X,
    Y,
    beta,
    gamma,
    saved_statistics,
)
from normcheck._ops.base.formula import FormulaOp


class AddRmsNorm(FormulaOp):
    name = "add_rms_norm"
    formula = (
        "residual_out = x + residual; "
        "y = rms(residual_out, epsilon) * (gamma_offset + gamma) + beta"
    )
    inputs = (X, RESIDUAL, gamma("axes"), beta("axes", is_variant=True))
    outputs = (Y, RESIDUAL_OUT)
    saved = saved_statistics("rest", centred=False)
    attributes = (AXES, EPSILON, GAMMA_OFFSET, PARAM_AXES)


BACKWARD = backward(AddRmsNorm, x_is="residual_out")
