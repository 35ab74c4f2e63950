"""Codes whose scales a kernel takes from its own values.

The scale is judged against the range of maxima that those values admit. A code is judged as the
real value that it gives with the kernel's own scale, so the scale's error is not charged twice.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from normcheck._bounds.output import rounding_at
from normcheck._bounds.real_roundings import argument
from normcheck._bounds.reduction import Reduction
from normcheck._bounds.values import Term, Value, scaled
from normcheck._core.dtypes import Array
from normcheck._core.findings import Code
from normcheck._formula.evaluation import Mistake, Site
from normcheck._formula.expression import declare

_FIX = "Compute scale = max(min(max(abs(v)), upper) / qmax, least), and the codes v / scale."
_USUAL_QMAX = (127, 128, 224, 240, 448)


class _Scaling(NamedTuple):
    qmax: float
    upper: float
    least: float
    signed: bool = False  # a mistake: the maximum of the values, not of their sizes

    def scale(self, largest: Array) -> Array:
        return np.maximum(np.minimum(largest, self.upper) / self.qmax, self.least)


def _scaling(like: Value, qmax: float | None, upper: float | None, least: float) -> _Scaling:
    highest = like.arithmetic.case.output_dtype.highest
    return _Scaling(qmax or highest, math.inf if upper is None else upper, least)


def _quantized(value: Value, scaling: _Scaling, blocks: Reduction) -> Value:
    real, arithmetic = argument(value), value.arithmetic
    dtype, size = arithmetic.case.output_dtype, np.abs(real.value)
    peaks = real.value if scaling.signed else size
    # An element that is not judged may be anything, and so may the maximum.
    error = np.where(real.judged & np.isfinite(size), real.error, np.nan)
    lowest, largest, highest = (blocks.max(peaks + sign * error) for sign in (-1, 0, 1))
    roundings = arithmetic.growth(3 + arithmetic.division_excess)
    scale = scaling.scale(largest)
    least, most = scaling.scale(lowest) * (1 - roundings), scaling.scale(highest) * (1 + roundings)
    scale_error = np.maximum(most - scale, scale - least)
    # Kernels keep a scale of zero from the division in ways of their own. So any finite scale is
    # right there, and the values, which are then next to nothing, may become zero. NaN is wrong.
    judged, may_vanish = ~np.isnan(least), least <= 0

    reach = size + real.error
    end = np.where(real.value < 0, -dtype.lowest, dtype.highest)
    top = np.minimum(end, scaling.qmax)
    may_saturate = ((highest > scaling.upper) | (end < scaling.qmax)) & (reach > top * least)
    saturation = np.abs(end - scaling.qmax) * most + scaling.qmax * scale_error
    step = rounding_at(np.minimum(reach / least, dtype.highest), dtype, arithmetic)
    step += arithmetic.model.steps if dtype.is_integer else 0
    terms = (
        *real.terms,
        Term("scaling", roundings, size),
        Term("saturation", 1.0, np.where(may_saturate, saturation, 0.0)),
        Term("rounding to a code", 1.0, np.where(may_vanish, reach, step * most)),
    )
    maximum = Term("the maximum", np.where(may_vanish, np.inf, scale_error))
    return real.giving(
        np.clip(real.value, -top * scale, top * scale),
        terms,
        magnitude=scaling.qmax * scale,
        judged=judged,
        scale=real.giving(scale, (maximum,), judged=judged, per_element=False),
    )


def _mistakes(site: Site) -> Iterator[Mistake]:
    real, blocks, codes = site.operand(), site.group, site.value
    right = _scaling(real, *site.numbers)
    scale, dtype = scale_of(codes), real.arithmetic.case.output_dtype

    def with_scaling(scaling: _Scaling, over: Reduction = blocks) -> Value:
        found = _quantized(real, scaling, over)
        own = scale_of(found)
        rounded = dtype.round(found.value / own.value).astype(np.float64) * own.value
        # With one scale for a row, every block has a copy of it.
        return found.but(value=rounded, scale=own.spread(scale.value.shape))

    def inverted() -> Value:
        gain = scale.value**-2.0
        reciprocal = scale.giving(1 / scale.value, scaled(scale.terms, gain))
        return codes.giving(codes.value * gain, scaled(codes.terms, gain), scale=reciprocal)

    wrong: dict[str, Callable[[], Value]] = {
        "the maximum is taken without abs": partial(with_scaling, right._replace(signed=True)),
        "the reciprocal of the scale is returned": inverted,
    }
    for qmax in (usual for usual in _USUAL_QMAX if usual != right.qmax):
        wrong[f"qmax is taken to be {qmax}"] = partial(with_scaling, right._replace(qmax=qmax))
    if right.upper < math.inf:
        wrong["upper is ignored"] = partial(with_scaling, right._replace(upper=math.inf))
    if right.least:
        wrong["least is ignored"] = partial(with_scaling, right._replace(least=0.0))
    if blocks.group_width:
        row = site.evaluation.group("")
        wrong["one scale serves all blocks of a row"] = partial(with_scaling, right, row)
    if dtype.is_integer:
        cut = codes.value - np.sign(codes.value) * scale.value / 2
        wrong["the codes are rounded towards zero"] = partial(codes.but, value=cut)
    for name, compute in wrong.items():
        yield Mistake(Code.QUANTIZATION, name, _FIX, site.giving(compute))


@declare(
    "quantize", numbers=_Scaling._fields[:3], kind="group", is_internal=True, mistakes=_mistakes
)
def quantize(value: Value, *operands: Any) -> Value:
    """What the codes stand for. The operands are qmax, upper, least, and a scale's block."""
    *numbers, blocks = operands
    return _quantized(value, _scaling(value, *numbers), blocks)


@declare("scale_of", kind="statistic", is_internal=True)
def scale_of(codes: Value) -> Value:
    assert codes.scale is not None
    return codes.scale
