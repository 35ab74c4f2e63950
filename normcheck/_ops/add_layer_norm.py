from normcheck._ops.base.common import AXES, EPSILON, LATE_GAMMA_OFFSET, PARAM_AXES, X, beta, gamma
from normcheck._ops.base.residual import RESIDUAL, AfterResidual
from normcheck._ops.base.saved import saved_statistics


class AddLayerNorm(AfterResidual):
    name = "add_layer_norm"
    formula = "residual_out = x + residual; y = layer_norm(residual_out)"
    inputs = (X, RESIDUAL, gamma("axes"), beta("axes"))
    saved = saved_statistics("rest")
    attributes = (AXES, EPSILON, LATE_GAMMA_OFFSET, PARAM_AXES)
