from collections.abc import Mapping
from typing import Any

import numpy as np

from normcheck.bounds.arithmetic import Arithmetic
from normcheck.bounds.estimate import Amount, Estimate
from normcheck.bounds.moments import Moments
from normcheck.bounds.normalized import Normalized, affine
from normcheck.boxes import Shape
from normcheck.case import Case
from normcheck.dtypes import Array
from normcheck.errors import CaseError
from normcheck.ops.base import REQUIRED, Attribute, Op, Tensors
from normcheck.ops.common import X


class LocalResponseNorm(Op):
    name = "lrn"
    formula = "y = x / (bias + alpha / size * sum(x^2 over a window of channels))^beta"
    inputs = (X,)
    attributes = (
        Attribute("size", "int", REQUIRED, "channels in the window", minimum=1),
        Attribute("alpha", "float", 1e-4, "the weight of the squares, divided by size", minimum=0),
        Attribute("beta", "float", 0.75, "the exponent"),
        Attribute("bias", "float", 1.0, "added to the weighted squares", minimum=0),
        Attribute("before", "int", None, "channels before the centre: (size - 1) // 2", minimum=0),
    )
    min_rank = 2

    def evaluate(self, case: Case, tensors: Tensors, arithmetic: Arithmetic) -> dict[str, Estimate]:
        x, attrs = tensors["x"], case.attrs
        size, before, beta = attrs["size"], attrs["before"], attrs["beta"]
        weight = attrs["alpha"] / size
        squares = _window_sums(np.square(x), size, before)
        base = attrs["bias"] + weight * squares

        kept, noise = arithmetic.statistics_type, arithmetic.load_error(x)
        error = (arithmetic.growth(size + 6) + 2 * arithmetic.statistics_unit) * base
        error += arithmetic.underflow(kept) * (1 + attrs["alpha"] + squares)
        error[np.maximum(squares, base) >= kept.highest] = np.inf
        if noise is not None:
            error += weight * _window_sums(noise * (2 * np.abs(x) + noise), size, before)
        drift = np.maximum(1 - error / base, 0) ** -abs(beta) - 1
        # As exp(-beta * log(base)), or as two roots and a product.
        power = 2 * arithmetic.root_error + 4 * arithmetic.unit * abs(beta) * (
            1 + np.abs(np.log(base))
        )
        errors: dict[str, Amount] = {"sum of squares": drift, "power": power * (1 + drift)}
        moments = Moments(0.0, base, x, noise=noise, judged=np.isfinite(base) | np.isnan(x))
        return {"y": affine(Normalized(moments, base**-beta, errors), arithmetic)}

    def independent_axes(self, case: Case) -> dict[str, int]:
        return dict.fromkeys(case.layout.axes.replace("C", ""), 1)

    def complete(self, attrs: Mapping[str, Any], shape: Shape) -> dict[str, Any]:
        size, before = attrs["size"], attrs["before"]
        if before is not None and before >= size:
            raise CaseError(
                "before",
                f"a window of {size} leaves at most {size - 1} channels before the centre.",
            )
        return {**attrs, "before": (size - 1) // 2 if before is None else before}


def _window_sums(values: Array, size: int, before: int) -> Array:
    """Added term by term: a sliding or prefix sum would cancel after one large channel."""
    channels = values.shape[1]
    sums = np.zeros_like(values)
    for shift in range(max(-before, 1 - channels), min(size - before, channels)):
        first, last = max(0, -shift), min(channels, channels - shift)
        sums[:, first:last] += values[:, first + shift : last + shift]
    return sums


OP = LocalResponseNorm()
