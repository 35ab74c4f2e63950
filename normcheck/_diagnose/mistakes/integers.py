"""Statistics of codes, summed in integers that are too narrow."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from normcheck._core.dtypes import Array
from normcheck._core.findings import Code
from normcheck._ops.base.op import Mistake, Outputs
from normcheck._ops.base.steps import Steps

_FIX = "Sum codes and their squares in 64 bits, or in blocks that cannot overflow."
_WIDTHS = (16, 32)


def mistakes(steps: Steps) -> Iterator[Mistake]:
    """Only those that the case's sums are large enough for."""
    given = steps.case.quantization.get("x")
    is_summed = steps.measures and steps.op.averages and steps.x is steps.tensors["x"]
    if given is None or given.axis or not steps.case.dtype.is_integer or not is_summed:
        return
    count, scale = steps.group.count, given.scale

    def outputs(origin: int, total: Array, spread: Array) -> Outputs:
        mean, variance = (
            (total / count - origin) * scale,
            np.maximum(spread, 0) * (scale / count) ** 2,
        )
        # Integer sums have no rounding error.
        moments = replace(
            steps.moments,
            mean=mean,
            deviation=steps.x - mean,
            variance=variance,
            variance_error=0 * variance,
        )
        return steps.finish(steps.op.normalize(steps.case, moments, steps.arithmetic))

    # A kernel that centres may sum the codes as they are, or less their zero point.
    for origin in {0, given.zero_point} if steps.op.centred else {0}:
        codes = np.rint(steps.x / scale) + origin
        total, squares = steps.group.sum(codes) * int(steps.op.centred), steps.group.sum(codes**2)
        spread = count * squares - total**2
        for bits in _WIDTHS:
            wrapped = partial(_wrapped, bits)
            for what, sums in {
                "the sum of the codes": (wrapped(total), count * squares - wrapped(total) ** 2),
                "the sum of the squares": (total, count * wrapped(squares) - total**2),
                "n times the sum of squared deviations": (total, wrapped(spread)),
            }.items():
                if np.any(sums[0] != total) or np.any(sums[1] != spread):
                    name = f"{what} overflows a {bits}-bit integer"
                    yield Mistake(Code.OVERFLOW, name, _FIX, partial(outputs, origin, *sums))


def _wrapped(bits: int, values: Array) -> Array:
    half = 2.0 ** (bits - 1)
    return np.asarray((values + half) % (2 * half) - half)
