"""What quantizes a normalization's result with scales that follow from it, and gives those too."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from normcheck._bounds.arithmetic import Arithmetic
from normcheck._bounds.dynamic import Scaling, dynamic_codes
from normcheck._bounds.normalized import Normalized
from normcheck._bounds.reduction import Reduction
from normcheck._core.boxes import Shape
from normcheck._core.case import Case
from normcheck._core.errors import CaseError
from normcheck._core.findings import Code
from normcheck._ops.base.common import Y
from normcheck._ops.base.normalization import OverAxes
from normcheck._ops.base.op import Attribute, Mistake, Outputs, Tensors, TensorSpec

CODES = replace(Y, scaled_by="scale")
SCALE = TensorSpec("scale", "scales", "statistic", fault_code=Code.QUANTIZATION)
SCALING = (
    Attribute("block", "int", 0, "channels that share a scale; 0 for all of `axes`", minimum=0),
    Attribute(
        "qmax", "float", None, "the largest value's code; by default the dtype's highest", minimum=1
    ),
    Attribute("upper", "float", None, "a larger value saturates", minimum=0),
    Attribute("least", "float", 0.0, "no scale is smaller", minimum=0),
)
FORMULA = "scale = max(min(max(abs(v)), upper) / qmax, least); y = v / scale, as codes"


class DynamicallyQuantized(OverAxes):
    quantizable = False

    def blocks(self, case: Case) -> Reduction:
        """The elements that share a scale."""
        width = case.attrs["block"]
        return Reduction(case, "C", width) if width else self.group(case)

    def finish(
        self, case: Case, tensors: Tensors, normalized: Normalized, arithmetic: Arithmetic
    ) -> Outputs:
        outputs = super().finish(case, tensors, normalized, arithmetic)
        y, scale = dynamic_codes(outputs["y"], self.blocks(case), _scaling(case), arithmetic)
        return {**outputs, "y": y, "scale": scale}

    def extremes(self, case: Case, tensors: Tensors, arithmetic: Arithmetic) -> Iterator[Outputs]:
        return iter(())

    def reductions(self, case: Case) -> Sequence[Reduction]:
        return [*super().reductions(case), *[self.blocks(case)] * bool(case.attrs["block"])]

    def independent_axes(self, case: Case) -> dict[str, int]:
        return {letter: 1 for letter in case.layout.axes if letter not in case.attrs["axes"]}

    def group_width(self, case: Case) -> int:
        return int(case.attrs["block"] or case.sizes["C"])

    def axes_of(self, case: Case, tensor: TensorSpec) -> str:
        if tensor.over != SCALE.over:
            return super().axes_of(case, tensor)
        if case.attrs["block"]:
            return case.layout.axes.replace("C", "G")
        return super().axes_of(case, replace(tensor, over="rest"))

    def nearest_shape(self, attrs: Mapping[str, Any], shape: Shape) -> Shape:
        width, at = attrs["block"] or 1, min(1, len(shape) - 1)
        return (*shape[:at], shape[at] + -shape[at] % width, *shape[at + 1 :])

    def complete(self, attrs: Mapping[str, Any], shape: Shape) -> dict[str, Any]:
        if attrs["block"] and (attrs["axes"] != "C" or len(shape) < 2):
            raise CaseError("block", "blocks lie along C. Write tokens as [N, C], or in NWC.")
        if shape != self.nearest_shape(attrs, shape):
            raise CaseError("block", f"blocks of {attrs['block']} do not divide C = {shape[1]}.")
        return super().complete(attrs, shape)

    def mistakes(self, case: Case, tensors: Tensors, arithmetic: Arithmetic) -> Iterator[Mistake]:
        yield from super().mistakes(case, tensors, arithmetic)
        normalized = self.normalized(case, tensors, arithmetic)
        real = super().finish(case, tensors, normalized, arithmetic)
        right, blocks = _scaling(case), self.blocks(case)
        outputs = self.finish(case, tensors, normalized, arithmetic)
        y, scale = outputs["y"], outputs["scale"]

        def scaled(scaling: Scaling, over: Reduction = blocks) -> Outputs:
            codes, own = dynamic_codes(real["y"], over, scaling, arithmetic)
            step = codes.magnitude / scaling.qmax
            rounded = case.output_dtype.round(codes.value / step).astype(np.float64) * step
            codes = replace(codes, value=rounded)
            # Every block then has a copy of its row's scale.
            return {**outputs, "y": codes, "scale": own.mapped(own.value + 0 * scale.value, 1.0)}

        def inverted() -> Outputs:
            spread = blocks.max(np.abs(y.value)) / right.qmax
            return {
                **outputs,
                "y": y.mapped(y.value / spread**2, spread**-2.0),
                "scale": scale.mapped(1 / scale.value, scale.value**-2.0),
            }

        def truncated() -> Outputs:
            step = blocks.max(np.abs(y.value)) / right.qmax
            return {**outputs, "y": replace(y, value=y.value - np.sign(y.value) * step / 2)}

        wrong: dict[str, Callable[[], Outputs]] = {
            "the maximum is taken without abs": partial(scaled, right._replace(signed=True)),
            "the reciprocal of the scale is returned": inverted,
        }
        for qmax in {127, 128, 224, 240, 448} - {right.qmax}:
            wrong[f"qmax is taken to be {qmax}"] = partial(scaled, right._replace(qmax=qmax))
        if right.upper < math.inf:
            wrong["upper is ignored"] = partial(scaled, right._replace(upper=math.inf))
        if right.least:
            wrong["least is ignored"] = partial(scaled, right._replace(least=0.0))
        if blocks.group_width:
            wrong["one scale serves all blocks of a row"] = partial(scaled, right, self.group(case))
        if case.output_dtype.is_integer:
            wrong["the codes are rounded towards zero"] = truncated
        for name, compute in wrong.items():
            yield Mistake(Code.QUANTIZATION, name, f"Compute {FORMULA}.", compute)


def _scaling(case: Case) -> Scaling:
    upper, qmax = case.attrs["upper"], case.attrs["qmax"] or case.output_dtype.highest
    return Scaling(qmax, math.inf if upper is None else upper, case.attrs["least"])
