from normcheck._ops.base.backward import backward
from normcheck._ops.base.common import (
    AXES,
    EPSILON,
    GAMMA_OFFSET,
    PARAM_AXES,
    X,
    beta,
    gamma,
    saved_statistics,
)
from normcheck._ops.base.formula import FormulaOp


class RmsNorm(FormulaOp):
    name = "rms_norm"
    formula = "y = rms(x, epsilon) * (gamma_offset + gamma) + beta"
    inputs = (X, gamma("axes"), beta("axes", is_variant=True))
    saved = saved_statistics("rest", centred=False)
    attributes = (AXES, EPSILON, GAMMA_OFFSET, PARAM_AXES)


BACKWARD = backward(RmsNorm)
