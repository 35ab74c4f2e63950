from normcheck._ops.base.backward import backward
from normcheck._ops.base.common import AXES, X
from normcheck._ops.base.formula import FormulaOp


class Softmax(FormulaOp):
    name = "softmax"
    formula = "y = softmax(x)"
    inputs = (X,)
    fixed_output = (0, 1)
    attributes = (AXES,)


BACKWARD = backward(Softmax)
