from normcheck._ops.base.common import AXES, EPSILON, GAMMA_OFFSET, PARAM_AXES, X, beta, gamma
from normcheck._ops.base.residual import RESIDUAL, AfterResidual
from normcheck._ops.base.saved import saved_statistics


class AddRmsNorm(AfterResidual):
    name = "add_rms_norm"
    formula = "residual_out = x + residual; y = rms_norm(residual_out)"
    inputs = (X, RESIDUAL, gamma("axes"), beta("axes", late=True))
    saved = saved_statistics("rest", centred=False)
    attributes = (AXES, EPSILON, GAMMA_OFFSET, PARAM_AXES)
    centred = False
