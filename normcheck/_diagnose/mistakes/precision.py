"""Right formulas in arithmetic that cannot carry them."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from normcheck._bounds.error_model import ErrorModel
from normcheck._core.dtypes import FLOAT16, FLOAT32, Array, DType
from normcheck._core.findings import Code
from normcheck._ops.base.op import Mistake, Outputs
from normcheck._ops.base.steps import Steps

ONE_PASS = ErrorModel(frozenset({"one-pass-variance"}))
ONE_PASS_FIX = "Subtract the mean before squaring (two passes), or use Welford's update."
HALF_FIX = "Keep sums, mean, variance and rstd in float32."
OVERFLOW_FIX = "Convert to float32 before squaring, summing or counting."


def mistakes(steps: Steps) -> Iterator[Mistake]:
    x, dtype = steps.tensors["x"], steps.case.dtype
    subnormal = (np.abs(x) < dtype.smallest_normal) & (x != 0)
    if not dtype.is_quantized and subnormal.any():
        flushed = {**steps.tensors, "x": np.where(subnormal, 0.0, x)}
        yield Mistake(
            Code.LOW_PRECISION,
            "subnormal inputs are flushed to zero",
            "Keep subnormals.",
            partial(steps.op.evaluate, steps.case, flushed, steps.arithmetic),
            allowance="flush-to-zero",
        )
    if not steps.measures:
        return
    moments, group = steps.moments, steps.group
    if steps.op.centred:

        def one_pass() -> Outputs:
            square = _rounded(_rounded(moments.mean, FLOAT32) ** 2, FLOAT32)
            variance = _rounded(group.mean(np.square(steps.x)), FLOAT32) - square
            return steps.with_statistics(variance=np.maximum(variance, 0))

        yield Mistake(
            Code.ONE_PASS_VARIANCE, "the variance is E[x^2] - E[x]^2", ONE_PASS_FIX, one_pass
        )
    if steps.op.centred and dtype.is_half:
        yield Mistake(
            Code.LOW_PRECISION,
            "the mean is rounded to the half type",
            HALF_FIX,
            lambda: steps.with_statistics(mean=_rounded(moments.mean, dtype)),
        )
    if dtype == FLOAT16:

        def squared_in_half() -> Outputs:
            squares = _rounded(np.square(moments.deviation), FLOAT16)
            return steps.with_rstd(np.where(np.isinf(group.max(squares)), 0, steps.normalized.rstd))

        yield Mistake(Code.OVERFLOW, "squares overflow float16", OVERFLOW_FIX, squared_in_half)


def _rounded(values: Array | float, dtype: DType) -> Array:
    return dtype.round(values).astype(np.float64)
