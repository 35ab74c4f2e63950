from normcheck.ops.common import AXES, EPSILON, GAMMA_OFFSET, X, gamma
from normcheck.ops.normalization import OverAxes


class RmsNorm(OverAxes):
    name = "rms_norm"
    formula = "y = x / sqrt(mean(x^2) + epsilon) * (gamma_offset + gamma), over axes"
    inputs = (X, gamma("axes"))
    attributes = (AXES, EPSILON, GAMMA_OFFSET)
    centred = False


OP = RmsNorm()
