import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from normcheck.bounds.arithmetic import Arithmetic
from normcheck.bounds.estimate import Estimate
from normcheck.boxes import Shape
from normcheck.case import Case, Quantization
from normcheck.errors import CaseError
from normcheck.ops.base import Attribute, Tensors
from normcheck.ops.movement import BLOCK_SHAPE, BlockMovement, margins


class SpaceToBatch(BlockMovement):
    name = "space_to_batch_nd"
    formula = "y[b * N + n, c, i] = x[n, c, i * block + b - padding], along each blocked axis"
    attributes = (
        BLOCK_SHAPE,
        Attribute(
            "paddings", "pairs", None, "[start, end] of zeros for each blocked axis: 0", minimum=0
        ),
    )

    def evaluate(self, case: Case, tensors: Tensors, arithmetic: Arithmetic) -> dict[str, Estimate]:
        x, block = tensors["x"], case.attrs["block_shape"]
        widths = [(0, 0), (0, 0), *case.attrs["paddings"], *[(0, 0)] * (x.ndim - 2 - len(block))]
        padded = np.pad(x, widths, constant_values=_zero_code(case))
        phases = [
            padded[
                :, :, *(slice(start, None, step) for start, step in zip(phase, block, strict=True))
            ]
            for phase in np.ndindex(*block)
        ]
        return {"y": Estimate(np.concatenate(phases))}

    def output_shape(self, case: Case) -> Shape:
        batch, channels, *spatial = case.shape
        block = case.attrs["block_shape"]
        for axis, (factor, padding) in enumerate(zip(block, case.attrs["paddings"], strict=True)):
            spatial[axis] = (spatial[axis] + sum(padding)) // factor
        return (batch * math.prod(block), channels, *spatial)

    def needs_quantization(self, case: Case) -> bool:
        return _zero_code(case) != 0 and any(map(sum, case.attrs["paddings"]))

    def complete(self, attrs: Mapping[str, Any], shape: Shape) -> dict[str, Any]:
        paddings = margins(attrs, "paddings", shape)
        for size, factor, padding in zip(shape[2:], attrs["block_shape"], paddings, strict=False):
            if missing := -(size + sum(padding)) % factor:
                raise CaseError(
                    "block_shape",
                    f"a block of {factor} does not divide an axis of {size + sum(padding)}, "
                    f"paddings included. Pad it by {missing} more.",
                )
        return {**attrs, "paddings": paddings}


def _zero_code(case: Case) -> int:
    return case.quantization.get("x", Quantization()).zero_point if case.dtype.is_integer else 0


OP = SpaceToBatch()
