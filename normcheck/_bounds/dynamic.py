"""Codes whose scales a kernel takes from its own values.

The scale is judged against the range of maxima that those values admit. A code is judged as the
real value that it gives with the kernel's own scale, so the scale's error is not charged twice.
"""

from typing import NamedTuple

import numpy as np

from normcheck._bounds.arithmetic import Arithmetic
from normcheck._bounds.estimate import Estimate, Term
from normcheck._bounds.output import rounding_at
from normcheck._bounds.reduction import Reduction
from normcheck._core.dtypes import Array


class Scaling(NamedTuple):
    qmax: float
    upper: float
    least: float
    signed: bool = False  # a mistake: the maximum of the values, not of their sizes

    def scale(self, largest: Array) -> Array:
        scale: Array = np.maximum(np.minimum(largest, self.upper) / self.qmax, self.least)
        return scale


def dynamic_codes(
    real: Estimate, blocks: Reduction, scaling: Scaling, arithmetic: Arithmetic
) -> tuple[Estimate, Estimate]:
    """What the codes stand for, and the scales."""
    dtype, size = arithmetic.case.output_dtype, np.abs(real.value)
    real = real.plus(Term("last operation", arithmetic.unit + arithmetic.storage_unit, size))
    # An element that is not judged may be anything, and so may the maximum.
    error = np.where(real.judged & np.isfinite(size), real.error, np.nan)
    peaks = real.value if scaling.signed else size
    lowest, largest, highest = (blocks.max(peaks + sign * error) for sign in (-1, 0, 1))
    roundings = arithmetic.growth(3 + arithmetic.division_excess)
    scale = scaling.scale(largest)
    least, most = scaling.scale(lowest) * (1 - roundings), scaling.scale(highest) * (1 + roundings)
    scale_error = np.maximum(most - scale, scale - least)
    # Kernels keep a scale of zero from the division in ways of their own. So any finite scale is
    # right there, and the values, which are then next to nothing, may become zero. NaN is wrong.
    judged, may_vanish = ~np.isnan(least), least <= 0

    limit, reach = scaling.qmax * scale, size + error
    end = np.where(real.value < 0, -dtype.lowest, dtype.highest)
    top = np.minimum(end, scaling.qmax)
    may_saturate = ((highest > scaling.upper) | (end < scaling.qmax)) & (reach > top * least)
    saturation = np.abs(end - scaling.qmax) * most + scaling.qmax * scale_error
    step = rounding_at(np.minimum(reach / least, dtype.highest), dtype, arithmetic)
    step += arithmetic.model.steps if dtype.is_integer else 0
    terms = (
        *real.terms,
        Term("scaling", roundings, size),
        Term("saturation", np.where(may_saturate, saturation, 0.0)),
        Term("rounding to a code", np.where(may_vanish, reach, step * most)),
    )
    codes = Estimate(np.clip(real.value, -top * scale, top * scale), terms, limit, judged=judged)
    once, scale_error = blocks.per_group, np.where(may_vanish, np.inf, scale_error)
    return codes, Estimate(
        once(scale), (Term("the maximum", once(scale_error)),), once(scale), judged=once(judged)
    )
