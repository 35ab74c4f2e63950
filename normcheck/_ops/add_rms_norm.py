from normcheck._ops.base.common import AXES, EPSILON, GAMMA_OFFSET, X, gamma
from normcheck._ops.base.residual import RESIDUAL, AfterResidual


class AddRmsNorm(AfterResidual):
    name = "add_rms_norm"
    formula = "residual_out = x + residual; y = rms_norm(residual_out)"
    inputs = (X, RESIDUAL, gamma("axes"))
    attributes = (AXES, EPSILON, GAMMA_OFFSET)
    centred = False
