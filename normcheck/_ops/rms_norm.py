from normcheck._ops.base.common import AXES, EPSILON, GAMMA_OFFSET, PARAM_AXES, X, beta, gamma
from normcheck._ops.base.normalization import OverAxes
from normcheck._ops.base.saved import saved_statistics


class RmsNorm(OverAxes):
    name = "rms_norm"
    formula = "y = x / sqrt(mean(x^2) + epsilon) * (gamma_offset + gamma), over axes"
    inputs = (X, gamma("axes"), beta("axes", late=True))
    saved = saved_statistics("rest", centred=False)
    attributes = (AXES, EPSILON, GAMMA_OFFSET, PARAM_AXES)
    centred = False
