from normcheck._ops.base.backward import backward
from normcheck._ops.base.common import AXES, X
from normcheck._ops.base.formula import FormulaOp


class LogSoftmax(FormulaOp):
    name = "log_softmax"
    formula = "y = log_softmax(x)"
    inputs = (X,)
    fixed_output = (-16, 0)
    attributes = (AXES,)


BACKWARD = backward(LogSoftmax)
