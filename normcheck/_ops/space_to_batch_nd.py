import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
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
from normcheck._core.quantization import Quantization
from normcheck._formula.evaluation import Mistake, Outputs, Tensors
from normcheck._ops.base.movement import (
    BATCH_FIX,
    BLOCK_SHAPE,
    BlockMovement,
    margin_attribute,
    margins,
    wrong_batch_orders,
)


class SpaceToBatch(BlockMovement):
    name = "space_to_batch_nd"
    formula = "y[b * N + n, c, i] = x[n, c, i * block + b - padding], along each blocked axis"
    margin = "paddings"
    attributes = (
        BLOCK_SHAPE,
        margin_attribute("paddings", "[start, end] of zeros for each blocked axis: 0"),
    )

    def evaluate(self, case: Case, tensors: Tensors, arithmetic: Arithmetic) -> Outputs:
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

    def mistakes(self, case: Case, tensors: Tensors, arithmetic: Arithmetic) -> Iterator[Mistake]:
        def writing(order: Array) -> Outputs:
            y = self.evaluate(case, tensors, arithmetic)["y"].value
            return {"y": Estimate(y[np.argsort(order)])}

        for name, order in wrong_batch_orders(case.attrs["block_shape"], case.shape[0]).items():
            yield Mistake(Code.BLOCK_ORDER, name, BATCH_FIX, partial(writing, order))
        if _zero_code(case):
            unscaled = replace(case, quantization={})
            yield Mistake(
                Code.QUANTIZATION,
                "the padding holds the code 0",
                "Pad with the zero point, which stands for 0.",
                partial(self.evaluate, unscaled, tensors, arithmetic),
            )
        yield from self.margin_mistakes(case, tensors, arithmetic)

    def output_shape(self, case: Case) -> Shape:
        batch, channels, *spatial = case.shape
        block = case.attrs["block_shape"]
        for axis, (factor, padding) in enumerate(zip(block, case.attrs["paddings"], strict=True)):
            spatial[axis] = (spatial[axis] + sum(padding)) // factor
        return (batch * math.prod(block), channels, *spatial)

    def nearest_shape(self, attrs: Mapping[str, Any], shape: Shape) -> Shape:
        batch, channels, *spatial = shape
        for axis, padding in enumerate(margins(attrs, "paddings", shape)):
            spatial[axis] += -(spatial[axis] + sum(padding)) % attrs["block_shape"][axis]
        return (batch, channels, *spatial)

    def needs_quantization(self, case: Case) -> bool:
        return _zero_code(case) != 0 and Code.CROPS in self.features(case)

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
