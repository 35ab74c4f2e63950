from normcheck._core.case import Case
from normcheck._core.findings import Code
from normcheck._ops.base.common import AXES, EPSILON, X, gamma
from normcheck._ops.base.formula import FormulaOp
from normcheck._ops.base.op import Attribute, TensorSpec


class GatedRmsNorm(FormulaOp):
    name = "gated_rms_norm"
    formula = "y = rms_norm(x) * gamma * silu(z), or rms_norm(x * silu(z)) * gamma"
    inputs = (X, TensorSpec("z", meaning="gate"), gamma("axes"))
    attributes = (
        AXES,
        EPSILON,
        Attribute(
            "gate",
            "choice",
            "last",
            "after the norm (Qwen3-Next), or before it (Mamba 2)",
            ("last", "first"),
            trials=({"gate": "first"},),
            fault_code=Code.ACTIVATION,
        ),
    )

    def written(self, case: Case) -> dict[str, str]:
        gain = " * gamma" if "gamma" in case.inputs else ""
        if case.attrs["gate"] == "first":
            return {"y": f"rms(x * silu(z), epsilon){gain}"}
        return {"y": f"rms(x, epsilon){gain} * silu(z)"}
