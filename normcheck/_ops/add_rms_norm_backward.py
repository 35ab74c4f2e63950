from normcheck._ops.base.common import AXES, EPSILON, GAMMA_OFFSET, PARAM_AXES
from normcheck._ops.base.residual_backward import BackwardToResidual, fused_tensors


class AddRmsNormBackward(BackwardToResidual):
    name = "add_rms_norm_backward"
    forward = "add_rms_norm"
    formula = (
        "dx = rstd * (g - xhat * mean(g * xhat)) + dresidual_out with g = dy * gamma; "
        "dresidual = dx; dgamma = sum(dy * xhat)"
    )
    inputs, outputs = fused_tensors(centred=False)
    attributes = (AXES, EPSILON, GAMMA_OFFSET, PARAM_AXES)
    centred = False
