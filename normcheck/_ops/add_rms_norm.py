from normcheck._ops.base.common import AXES, EPSILON, GAMMA_OFFSET, X, gamma
from normcheck._ops.base.residual import RESIDUAL, AfterResidual
from normcheck._ops.base.saved import saved_statistics


class AddRmsNorm(AfterResidual):
    name = "add_rms_norm"
    formula = "residual_out = x + residual; y = rms_norm(residual_out)"
    inputs = (X, RESIDUAL, gamma("axes"))
    saved = saved_statistics("rest", centred=False)
    attributes = (AXES, EPSILON, GAMMA_OFFSET)
    centred = False
