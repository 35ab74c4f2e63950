"""What the ops share that quantize their result with scales that follow from it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from normcheck._bounds.reduction import Reduction
from normcheck._core.boxes import Shape
from normcheck._core.case import Case
from normcheck._core.errors import CaseError
from normcheck._core.findings import Code
from normcheck._ops.base.common import Y
from normcheck._ops.base.formula import FormulaOp
from normcheck._ops.base.op import Attribute, TensorSpec

CODES = replace(Y, scaled_by="scale")
SCALE = TensorSpec("scale", "scales", "statistic", fault_code=Code.QUANTIZATION)
SCALING = (
    Attribute(
        "block",
        "int",
        0,
        "channels that share a scale; 0 for all of `axes`",
        minimum=0,
        trials=({"block": 128}, {"block": 128}, {"block": 64}, {"block": 32}),
    ),
    Attribute(
        "qmax",
        "float",
        None,
        "the largest value's code; by default the dtype's highest",
        minimum=1,
        trials=({"qmax": 112},),
    ),
    Attribute(
        "upper", "float", None, "a larger value saturates", minimum=0, trials=({"upper": 2.5},)
    ),
    Attribute("least", "float", 0.0, "no scale is smaller", minimum=0, trials=({"least": 0.02},)),
)


class QuantizingOp(FormulaOp):
    """In its formula, G stands for the elements that share a scale."""

    quantizable = False

    def group(self, case: Case, axes: str = "") -> Reduction:
        return super().group(case, "" if axes == "G" and not case.attrs["block"] else axes)

    def group_width(self, case: Case) -> int:
        return int(case.attrs["block"] or case.sizes["C"])

    def axes_of(self, case: Case, tensor: TensorSpec) -> str:
        if tensor.over != SCALE.over:
            return super().axes_of(case, tensor)
        if case.attrs["block"]:
            return case.layout.axes.replace("C", "G")
        return super().axes_of(case, replace(tensor, over="rest"))

    def nearest_shape(self, attrs: Mapping[str, Any], shape: Shape) -> Shape:
        """The shape has whole blocks, since most kernels take no others."""
        shape = super().nearest_shape(attrs, shape)
        if not attrs["block"] or len(shape) < 2:
            return shape
        return shape[0], shape[1] + -shape[1] % attrs["block"], *shape[2:]

    def complete(self, attrs: Mapping[str, Any], shape: Shape) -> dict[str, Any]:
        if attrs["block"] and (attrs["axes"] != "C" or len(shape) < 2):
            raise CaseError("block", "blocks lie along C. Write tokens as [N, C], or in NWC.")
        return super().complete(attrs, shape)
