from normcheck._ops.base.common import AXES, EPSILON, LATE_GAMMA_OFFSET, PARAM_AXES
from normcheck._ops.base.residual_backward import BackwardToResidual, fused_tensors


class AddLayerNormBackward(BackwardToResidual):
    name = "add_layer_norm_backward"
    forward = "add_layer_norm"
    formula = (
        "dx = rstd * (g - mean(g) - xhat * mean(g * xhat)) + dresidual_out with g = dy * gamma; "
        "dresidual = dx; dgamma = sum(dy * xhat); dbeta = sum(dy)"
    )
    inputs, outputs = fused_tensors(centred=True)
    attributes = (AXES, EPSILON, LATE_GAMMA_OFFSET, PARAM_AXES)
