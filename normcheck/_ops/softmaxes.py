"""softmax and log_softmax, over `axes`."""

from normcheck._ops.base.common import AXES
from normcheck._ops.base.op import Op


class Softmax(Op):
    name = "softmax"
    formula = "y = softmax(x)"
    fixed_output = (0, 1)
    attributes = (AXES,)
    backward = "softmax_backward"


class LogSoftmax(Op):
    name = "log_softmax"
    formula = "y = log_softmax(x)"
    fixed_output = (-16, 0)
    attributes = (AXES,)
    backward = "log_softmax_backward"
