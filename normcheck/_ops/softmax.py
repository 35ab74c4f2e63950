from normcheck._core.case import Case
from normcheck._ops.base.common import AXES, X
from normcheck._ops.base.formula import FormulaOp


class Softmax(FormulaOp):
    name = "softmax"
    formula = "y = exp(x) / sum(exp(x))"
    inputs = (X,)
    attributes = (AXES,)

    def written(self, case: Case) -> dict[str, str]:
        return {"y": "softmax(x)"}
