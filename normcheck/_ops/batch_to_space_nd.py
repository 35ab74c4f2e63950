import math
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from normcheck._bounds.arithmetic import Arithmetic
from normcheck._bounds.estimate import Estimate
from normcheck._core.boxes import Shape
from normcheck._core.case import Case
from normcheck._core.dtypes import Array
from normcheck._core.errors import CaseError
from normcheck._core.findings import Code
from normcheck._formula.evaluation import Mistake, Outputs, Tensors
from normcheck._ops.base.movement import (
    BATCH_FIX,
    BLOCK_SHAPE,
    BlockMovement,
    margin_attribute,
    margins,
    wrong_batch_orders,
)


class BatchToSpace(BlockMovement):
    name = "batch_to_space_nd"
    formula = "y[n, c, i * block + b - crop] = x[b * N + n, c, i], along each blocked axis"
    margin = "crops"
    attributes = (
        BLOCK_SHAPE,
        margin_attribute("crops", "[start, end] cut from each blocked axis: 0"),
    )

    def evaluate(self, case: Case, tensors: Tensors, arithmetic: Arithmetic) -> Outputs:
        x, block = tensors["x"], case.attrs["block_shape"]
        batch, (channels, *spatial) = x.shape[0] // math.prod(block), x.shape[1:]
        grown = [size * factor for size, factor in zip(spatial, block, strict=False)]
        y = np.empty((batch, channels, *grown, *spatial[len(block) :]))
        for number, phase in enumerate(np.ndindex(*block)):
            strides = (slice(start, None, step) for start, step in zip(phase, block, strict=True))
            y[:, :, *strides] = x[number * batch : (number + 1) * batch]
        crops = zip(case.attrs["crops"], grown, strict=True)
        return {"y": Estimate(y[:, :, *(slice(start, size - end) for (start, end), size in crops)])}

    def mistakes(self, case: Case, tensors: Tensors, arithmetic: Arithmetic) -> Iterator[Mistake]:
        x, block = tensors["x"], case.attrs["block_shape"]

        def reading(order: Array) -> Outputs:
            return self.evaluate(case, {"x": x[order]}, arithmetic)

        for name, order in wrong_batch_orders(block, len(x) // math.prod(block)).items():
            yield Mistake(Code.BLOCK_ORDER, name, BATCH_FIX, partial(reading, order))
        yield from self.margin_mistakes(case, tensors, arithmetic)

    def output_shape(self, case: Case) -> Shape:
        batch, channels, *spatial = case.shape
        block = case.attrs["block_shape"]
        for axis, (factor, crop) in enumerate(zip(block, case.attrs["crops"], strict=True)):
            spatial[axis] = spatial[axis] * factor - sum(crop)
        return (batch // math.prod(block), channels, *spatial)

    def nearest_shape(self, attrs: Mapping[str, Any], shape: Shape) -> Shape:
        (batch, channels, *spatial), block = shape, attrs["block_shape"]
        for axis, crop in enumerate(margins(attrs, "crops", shape)):
            spatial[axis] = max(spatial[axis], sum(crop) // block[axis] + 1)
        return (batch + -batch % math.prod(block), channels, *spatial)

    def needs_quantization(self, case: Case) -> bool:
        return False

    def complete(self, attrs: Mapping[str, Any], shape: Shape) -> dict[str, Any]:
        block, crops = attrs["block_shape"], margins(attrs, "crops", shape)
        if shape[0] % math.prod(block):
            raise CaseError(
                "block_shape",
                f"a block of {math.prod(block)} does not divide the batch N = {shape[0]}. "
                f"Make N a multiple of {math.prod(block)}.",
            )
        for size, factor, crop in zip(shape[2:], block, crops, strict=False):
            if sum(crop) >= size * factor:
                raise CaseError(
                    "crops",
                    f"{list(crop)} leaves nothing of an axis of {size * factor}. "
                    f"Crop at most {size * factor - 1} in all.",
                )
        return {**attrs, "crops": crops}
