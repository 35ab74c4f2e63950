from normcheck._core.case import Case
from normcheck._ops.base.backward import backward
from normcheck._ops.base.common import AXES, EPSILON, X
from normcheck._ops.base.formula import FormulaOp
from normcheck._ops.base.op import Attribute, TensorSpec


class ModulatedLayerNorm(FormulaOp):
    name = "modulated_layer_norm"
    formula = "y = standardize(x, epsilon) * (1 + scale) + shift"
    inputs = (
        X,
        TensorSpec("scale", "modulation", "parameter", "gain", default_fill=("normal", 0.0, 0.5)),
        TensorSpec("shift", "modulation", "parameter", "shift"),
    )
    attributes = (
        AXES,
        EPSILON,
        Attribute(
            "modulation",
            "choice",
            "sample",
            "scale and shift have N and the reduced axes, or all of x's",
            ("sample", "token"),
            trials=({"modulation": "token"},),
        ),
    )

    def axes_of(self, case: Case, tensor: TensorSpec) -> str:
        per_token = case.attrs["modulation"] == "token"
        return "".join(a for a in case.layout.axes if per_token or a in "N" + case.attrs["axes"])


BACKWARD = backward(ModulatedLayerNorm)
