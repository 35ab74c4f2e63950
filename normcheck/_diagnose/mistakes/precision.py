"""Right formulas in arithmetic that cannot carry them."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from normcheck._core.dtypes import FLOAT16, FLOAT32, Array, DType
from normcheck._diagnose.mistakes.scene import Outputs, Scene
from normcheck._ops.base.op import Mistake

ONE_PASS_FIX = "Subtract the mean before squaring (two passes), or use Welford's update."
HALF_FIX = "Keep sums, mean, variance and rstd in float32."
OVERFLOW_FIX = "Convert to float32 before squaring, summing or counting."


def mistakes(scene: Scene) -> Iterator[Mistake]:
    x, dtype = scene.tensors["x"], scene.case.dtype
    if not dtype.is_quantized and np.any(
        subnormal := (np.abs(x) < dtype.smallest_normal) & (x != 0)
    ):
        flushed = {**scene.tensors, "x": np.where(subnormal, 0.0, x)}
        yield Mistake(
            "low-precision",
            "subnormal inputs are flushed to zero",
            "Keep subnormals, or pass --allow flush-to-zero.",
            partial(scene.op.evaluate, scene.case, flushed, scene.arithmetic),
        )
    if not scene.measures:
        return
    moments, group = scene.moments, scene.group
    if scene.normalization.centred:

        def one_pass() -> Outputs:
            square = _rounded(_rounded(moments.mean, FLOAT32) ** 2, FLOAT32)
            variance = _rounded(group.mean(np.square(scene.x)), FLOAT32) - square
            return scene.with_statistics(variance=np.maximum(variance, 0))

        yield Mistake(
            "one-pass-variance", "the variance is E[x^2] - E[x]^2", ONE_PASS_FIX, one_pass
        )
    if scene.normalization.centred and dtype.is_half:
        yield Mistake(
            "low-precision",
            "the mean is rounded to the half type",
            HALF_FIX,
            lambda: scene.with_statistics(mean=_rounded(moments.mean, dtype)),
        )
    if dtype == FLOAT16:

        def squared_in_half() -> Outputs:
            squares = _rounded(np.square(moments.deviation), FLOAT16)
            return scene.with_rstd(np.where(np.isinf(group.max(squares)), 0, scene.normalized.rstd))

        yield Mistake("overflow", "squares overflow float16", OVERFLOW_FIX, squared_in_half)


def _rounded(values: Array | float, dtype: DType) -> Array:
    return dtype.round(values).astype(np.float64)
