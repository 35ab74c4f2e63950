"""The kinds of group that `data: hard` mixes in one tensor, each made to expose some faults."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from normcheck._bounds.arithmetic import leading_bits
from normcheck._core.case import Slot
from normcheck._core.dtypes import FLOAT16, Array
from normcheck._ops.base.op import Scales

KINDS = {
    "negative": "all below zero",
    "faint": "a spread near the root of epsilon",
    "ramp": "rising from end to end, so that no part stands for the whole",
    "outlier": "constant but for one element, and far from zero",
    "spike": "zero or masked but for a few elements at the end, so that next to nothing rounds",
    "seams": "with most of the variance at the edges of tiles of every power of two",
    "offset": "a mean far above the spread",
    "huge": "squares beyond float16's range, or near the root of float32's",
    "flat": "zero, or constant",
}
# Their bound is too wide to mean anything at most elements, so they need others beside them.
BLUNT_KINDS = ("outlier", "flat")

# The most that a group's length times its mean over its spread may be, for a bound that tells.
_REACH = 1.5e5
_SPIKE_PAIRS = 12
_SPIKE_BITS = 4  # the square of such a number is exact in bfloat16
_WIDEST_VECTOR = 64


class Blend(NamedTuple):
    """A group is its mean plus these multiples of some profiles."""

    mean: float
    noise: float = 0.0  # normal
    ramp: float = 0.0  # from -1 to 1
    seams: float = 0.0  # the root of the largest power of two that starts or ends at each element
    last: float = 0.0  # 1 at the last element
    spikes: float = 0.0  # as `spikes` gives them
    between: float = 0.0  # 1 where there is no spike

    def spread(self, count: int) -> float:
        """Roughly the standard deviation of a group of `count`."""
        seams = self.seams * self.seams * count.bit_length()
        squares = self.noise * self.noise + self.ramp * self.ramp / 3 + seams
        squares += self.spikes * self.spikes
        return math.sqrt(squares + self.last * self.last / count)


@lru_cache(maxsize=64)
def spikes(count: int) -> Array:
    """The last elements of a group that is otherwise zero. It has a mean of 0 and a variance of 1.

    On such a group the bound is as narrow as it gets, whatever the length. Its zeros cost no depth.
    Its statistics are powers of two and its values have few bits, so a half type holds them
    exactly. Each value has its negative one vector earlier, so that every lane sums to zero too.
    """
    distance = min(_WIDEST_VECTOR, count // 2)
    pairs, missing = min(_SPIKE_PAIRS, distance), count / 2
    values = np.zeros(max(distance + pairs, 1))
    for pair in range(pairs):
        # The first pairs share the variance, and the last six make up what rounding leaves of it.
        share = 1 if pairs - pair <= _SPIKE_PAIRS / 2 else 1 / 4
        size = float(leading_bits(np.sqrt(np.asarray(missing * share)), _SPIKE_BITS))
        values[-1 - pair], values[-1 - pair - distance] = size, -size
        missing -= size * size
    return values


def blends(slot: Slot, count: int, longest: int, scales: Scales, added: bool) -> dict[str, Blend]:
    """Each kind in real values, for groups of `count`.

    `longest` is the length of the longest sum that the values enter. `added` says that another
    tensor is added to this one, and the result may be rounded.
    """
    unit, faint = scales.unit, scales.faint
    if slot.quantization is not None:
        codes = _in_codes(slot, count, faint / slot.quantization.scale)
        scale = slot.quantization.scale
        if scales.masked:  # no code masks an element, and the lowest come nearest to that
            low, high = slot.dtype.lowest, slot.dtype.highest
            codes["spike"] = Blend(low + 3 - slot.quantization.zero_point, 1.5, last=high - low - 6)
        return {name: Blend(*(part * scale for part in blend)) for name, blend in codes.items()}
    narrow, root = slot.dtype == FLOAT16, math.sqrt(count)
    # Values have to fit float16 with room for their tails, and sums of squares have to fit float32.
    faint = max(faint, 1e-3 if narrow else 1e-15)
    unit = min(unit, 300 if narrow else 1e9)
    huge = min(scales.huge, 3000 if narrow else 7e9)
    reach = _REACH / longest
    # A one-pass variance is off by the roundoff times the square of mean over spread.
    offset = min(1000, 2.0 ** (slot.dtype.precision - (7 if added else 3)), reach)
    # The mean of this kind is so many times its spread.
    outlier = max(min(2000, 1e7 / count), 1)
    # Under an exponential the spikes must be near each other, or one would mask the others.
    spike = 4 * unit / root if scales.masked else 2.0 ** round(math.log2(unit))
    return {
        "negative": Blend(-min(scales.below, reach) * unit, unit),
        "faint": Blend(min(0.7, reach) * faint, faint),
        "ramp": Blend(min(1, reach) * unit, unit / 4, ramp=3 * unit),
        "outlier": Blend(99.7, last=99.7 * max(root / outlier, 4 * slot.dtype.roundoff)),
        "spike": Blend(0, spikes=spike, between=scales.masked),
        "seams": Blend(-min(1, reach) * unit, unit, seams=min(unit, 8000 / root)),
        "offset": Blend(offset, 1),
        "huge": Blend(min(0.25, reach) * huge, huge),
        "flat": Blend(0.7),
    }


def _in_codes(slot: Slot, count: int, faint: float) -> dict[str, Blend]:
    """Each kind in codes from the zero point. Near the ends of the range, integer sums overflow."""
    assert slot.quantization is not None
    low, high = (
        end - slot.quantization.zero_point for end in (slot.dtype.lowest, slot.dtype.highest)
    )
    middle, inward = (low + high) / 2, 1 if high > -low else -1
    unit = 256 ** (slot.dtype.itemsize - 1)  # the numbers below are for codes of 8 bits

    def far_out(mean: float, noise: float) -> Blend:
        return Blend(mean, max(noise * unit, abs(mean) * count / _REACH))

    return {
        "negative": far_out(low + 40 * unit, 9),
        "faint": Blend(0, min(max(faint, 0.7), 24 * unit)),
        "ramp": Blend(middle, 8 * unit, ramp=110 * unit),
        "outlier": Blend(high - unit, last=-3 * unit),
        "spike": Blend(3 * inward, 1.5, last=120 * unit * inward),
        "seams": Blend(-4 * unit * inward, 4 * unit, seams=4 * unit * inward),
        "offset": far_out(high - 15 * unit, 4),
        "huge": Blend(middle, 600 * unit),
        "flat": Blend(9 * inward),
    }
