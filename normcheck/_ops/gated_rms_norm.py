from collections.abc import Mapping
from typing import Any

from normcheck._core.findings import Code
from normcheck._ops.base.backward import backward
from normcheck._ops.base.common import AXES, EPSILON, PARAM_AXES, X, gamma
from normcheck._ops.base.formula import FormulaOp
from normcheck._ops.base.op import Attribute, TensorSpec


class GatedRmsNorm(FormulaOp):
    name = "gated_rms_norm"
    formula = "y = rms(x, epsilon) * gamma * silu(z)"
    inputs = (X, TensorSpec("z", meaning="gate"), gamma("axes"))
    attributes = (
        AXES,
        EPSILON,
        Attribute(
            "gate",
            "choice",
            "last",
            "after the norm (Qwen3-Next), or before it (Mamba 2), as rms(x * silu(z))",
            ("last", "first"),
            trials=({"gate": "first"},),
            fault_code=Code.ACTIVATION,
        ),
        PARAM_AXES,
    )

    def written(self, attrs: Mapping[str, Any]) -> str:
        return "y = rms(x * silu(z), epsilon) * gamma" if attrs["gate"] == "first" else self.formula


BACKWARD = backward(GatedRmsNorm)
