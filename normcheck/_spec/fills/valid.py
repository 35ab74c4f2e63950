"""Values that have to stay valid: masks and indices, rotary tables, and probabilities."""

import zlib
from dataclasses import dataclass

import numpy as np

from normcheck._core.boxes import Box, row_major_positions
from normcheck._core.dtypes import Array
from normcheck._ops.base.op import WholeValues
from normcheck._spec.fills.sources import Extent, Integers, Placement, Source, Uniform

# Any so many neighbours hold the least number, the most, and one of the `others`. It is a prime, so
# that each lane of a vector gets them.
_PERIOD = 7
_PEAKEDNESS = 8  # as a power of uniform numbers, it spreads probabilities over many magnitudes
_LEAST_WEIGHT = 0.25  # to that power, and divided by a vocabulary's sum, it is still a bfloat16


@dataclass(frozen=True)
class WholeNumbers(Source):
    """Any within the range. Its two ends are frequent, as that is where kernels go wrong."""

    values: WholeValues

    def read(self, tensor: Placement, box: Box) -> Array:
        low, high, others = self.values
        found = Integers(low, high).read(tensor, box)
        places = row_major_positions(tensor.shape, box) + zlib.crc32(tensor.stream.encode())
        turn, lot = np.divmod(places, _PERIOD)
        for place, special in enumerate(filter(None, [(low,), (high,), others])):
            found = np.where(lot == 2 * place, np.take(special, turn % len(special)), found)
        return found

    @property
    def extent(self) -> Extent:
        every = (self.values.low, self.values.high, *self.values.others)
        return Extent(min(every), max(every))


@dataclass(frozen=True)
class Repeated(Source):
    """The values of `source`, with equal "halves" or equal "pairs" along the last axis."""

    source: Source
    how: str

    def read(self, tensor: Placement, box: Box) -> Array:
        places = np.arange(box[-1].start, box[-1].stop)
        half = max(tensor.shape[-1] // 2, 1)
        origins = places % half if self.how == "halves" else places - places % 2
        first, last = int(origins.min()), int(origins.max())
        values = self.source.read(tensor, (*box[:-1], slice(first, last + 1)))
        return values.take(origins - first, axis=-1)

    @property
    def extent(self) -> Extent:
        return self.source.extent


@dataclass(frozen=True)
class Probabilities(Source):
    """Positive numbers that add up to 1 along the last axis, or their logarithms."""

    are_logarithms: bool

    def read(self, tensor: Placement, box: Box) -> Array:
        rows = Uniform(_LEAST_WEIGHT, 1).read(tensor, (*box[:-1], slice(0, tensor.shape[-1])))
        weights = rows**_PEAKEDNESS
        shares = weights[..., box[-1]] / weights.sum(axis=-1, keepdims=True)
        return np.asarray(np.log(shares) if self.are_logarithms else shares)

    @property
    def extent(self) -> Extent:
        return Extent(-100, 0) if self.are_logarithms else Extent(0, 1)
