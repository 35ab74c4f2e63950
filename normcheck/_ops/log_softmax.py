from normcheck._core.case import Case
from normcheck._ops.base.common import AXES, X
from normcheck._ops.base.formula import FormulaOp


class LogSoftmax(FormulaOp):
    name = "log_softmax"
    formula = "y = x - log(sum(exp(x)))"
    inputs = (X,)
    attributes = (AXES,)

    def written(self, case: Case) -> dict[str, str]:
        return {"y": "log_softmax(x)"}
