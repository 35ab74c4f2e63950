"""The bases of recipes, and the random words behind them.

Values must be the same on every machine, so the sources use only sums and products, which round
alike everywhere. Each element has one word of PCG64's raw output, which NumPy promises never to
change; it promises nothing of its distributions. PCG64 can jump ahead, so any box of a tensor can
be made without the rest.
"""

import hashlib
import itertools
import math
import threading
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from pathlib import Path
from statistics import NormalDist

import numpy as np

from normcheck._arrays.array_files import FileArray, as_numpy, raw_array
from normcheck._arrays.sources import arrays_in
from normcheck._core.boxes import Box, Shape, box_shape, row_major_positions, split
from normcheck._core.dtypes import Array, DType
from normcheck._core.errors import NormcheckError
from normcheck._core.layouts import Layout

WORD_VALUES = 1 << 32
_CHEAPER_THAN_A_SEEK = 256  # words
NORMAL_TAIL = 4.0  # in standard deviations; ending the table here keeps the variance at 1
_SEGMENT_BITS = 12
_QUANTILE_GRID = 2.0**-16  # far coarser than the differences between maths libraries


class _PerThread(threading.local):
    def __init__(self) -> None:
        # Setting the state of one generator is ten times faster than making another.
        self.generator = np.random.PCG64(0)


_local = _PerThread()


def random_words(stream: str, shape: Shape, box: Box) -> Array:
    """A box of the tensor that has the words of `stream` in row-major order."""
    digest = hashlib.sha256(stream.encode()).digest()
    state = {"state": int.from_bytes(digest[:16]), "inc": int.from_bytes(digest[16:]) | 1}
    sizes = box_shape(box)
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    # Each run covers the box's part of axis `cut`, and all of the axes after it.
    cut = len(shape) - 1
    while cut and (sizes[cut:] == shape[cut:] or strides[cut - 1] <= _CHEAPER_THAN_A_SEEK):
        cut -= 1
    offsets = (
        range(part.start * stride, part.stop * stride, stride)
        for part, stride in zip(box[:cut], strides, strict=False)
    )
    first, count = box[cut].start * strides[cut], sizes[cut] * strides[cut]
    runs = [
        _run(state, first + sum(outer), count).reshape(-1, *shape[cut + 1 :])[:, *box[cut + 1 :]]
        for outer in itertools.product(*offsets)
    ]
    return (runs[0] if len(runs) == 1 else np.concatenate(runs)).reshape(sizes)


def _run(state: dict[str, int], start: int, count: int) -> Array:
    generator = _local.generator
    generator.state = {
        "bit_generator": "PCG64",
        "state": {"state": state["state"], "inc": state["inc"]},
        "has_uint32": 0,
        "uinteger": 0,
    }
    pairs, odd = divmod(start, 2)
    if pairs:
        generator.advance(pairs)
    raw = generator.random_raw((odd + count + 1) // 2)
    return raw.astype("<u8", copy=False).view("<u4")[odd : odd + count]


@dataclass(frozen=True)
class Placement:
    """The tensor that a source fills."""

    shape: Shape  # in logical order
    written: Layout  # the order in which literal values and files list it
    stream: str  # names its random numbers


@dataclass(frozen=True)
class Extent:
    """What values can occur."""

    low: float  # of the finite ones; above `high` if there are none
    high: float
    whole_numbers: bool = True
    non_finite: tuple[float, ...] = ()

    @classmethod
    def of(cls, values: Array) -> "Extent":
        usable = np.isfinite(values)
        finite = values[usable]
        return cls(
            float(finite.min(initial=math.inf)),
            float(finite.max(initial=-math.inf)),
            bool((finite == np.rint(finite)).all()),
            () if finite.size == values.size else tuple(np.unique(values[~usable]).tolist()),
        )

    def __or__(self, other: "Extent") -> "Extent":
        return Extent(
            min(self.low, other.low),
            max(self.high, other.high),
            self.whole_numbers and other.whole_numbers,
            tuple(np.unique(self.non_finite + other.non_finite).tolist()),
        )


NOTHING = Extent(math.inf, -math.inf)


class Source(ABC):
    @abstractmethod
    def read(self, tensor: Placement, box: Box) -> Array:
        """A box of the tensor, as a new float64 array."""

    @property
    @abstractmethod
    def extent(self) -> Extent:
        """A continuous range counts as whole numbers, as nobody minds its being rounded."""


class Random(Source):
    def read(self, tensor: Placement, box: Box) -> Array:
        return self.from_words(random_words(f"{tensor.stream} {self!r}", tensor.shape, box))

    @abstractmethod
    def from_words(self, words: Array) -> Array: ...


@dataclass(frozen=True)
class Normal(Random):
    mean: float
    std: float

    def from_words(self, words: Array) -> Array:
        intercepts, slopes = _normal_segments()
        segment = (words >> (32 - _SEGMENT_BITS)).astype(np.intp)
        values = words.astype(np.float64)
        # No index is out of range; "wrap" only spares `take` its check and a buffer.
        looked_up = slopes.take(segment, mode="wrap")
        values *= looked_up
        values += intercepts.take(segment, mode="wrap", out=looked_up)
        if self.std != 1:
            values *= self.std
        if self.mean:
            values += self.mean
        return values

    @property
    def extent(self) -> Extent:
        return Extent(self.mean - NORMAL_TAIL * self.std, self.mean + NORMAL_TAIL * self.std)


@cache
def _normal_segments() -> tuple[Array, Array]:
    """The normal distribution's quantile as a piecewise linear function of a word. All exact."""
    segments = 1 << _SEGMENT_BITS
    quantile = NormalDist().inv_cdf
    lower = np.array([-NORMAL_TAIL, *(quantile(i / segments) for i in range(1, segments // 2))])
    lower = np.rint(lower / _QUANTILE_GRID) * _QUANTILE_GRID
    knots = np.concatenate([lower, [0.0], -lower[::-1]])
    rises = np.diff(knots)
    return knots[:-1] - rises * np.arange(segments), rises * (segments / WORD_VALUES)


@dataclass(frozen=True)
class Uniform(Random):
    low: float
    high: float

    def from_words(self, words: Array) -> Array:
        values = words.astype(np.float64)
        values *= (self.high - self.low) / WORD_VALUES
        values += self.low
        return values

    @property
    def extent(self) -> Extent:
        return Extent(self.low, self.high)


@dataclass(frozen=True)
class Integers(Random):
    low: int
    high: int  # inclusive

    def from_words(self, words: Array) -> Array:
        return _below(self.high - self.low + 1, words).astype(np.float64) + self.low

    @property
    def extent(self) -> Extent:
        return Extent(self.low, self.high)


@dataclass(frozen=True)
class Choice(Random):
    options: tuple[float, ...]

    def from_words(self, words: Array) -> Array:
        return np.array(self.options).take(_below(len(self.options), words).astype(np.intp))

    @cached_property
    def extent(self) -> Extent:
        return Extent.of(np.array(self.options))


def _below(count: int, words: Array) -> Array:
    """Whole numbers from 0 to `count` - 1, for a count of at most 2^32."""
    return (words.astype(np.uint64) * np.uint64(count)) >> np.uint64(32)


@dataclass(frozen=True)
class Constant(Source):
    value: float

    def read(self, tensor: Placement, box: Box) -> Array:
        return np.full(box_shape(box), self.value, np.float64)

    @cached_property
    def extent(self) -> Extent:
        return Extent.of(np.array([self.value]))


@dataclass(frozen=True)
class Ramp(Source):
    first: float
    last: float

    def read(self, tensor: Placement, box: Box) -> Array:
        position = row_major_positions(tensor.shape, box)
        steps = max(math.prod(tensor.shape) - 1, 1)
        values = position * ((self.last - self.first) / steps) + self.first
        values[position == steps] = self.last
        return values

    @property
    def extent(self) -> Extent:
        return Extent(min(self.first, self.last), max(self.first, self.last))


class Listed(Source):
    """Values listed one by one, flat or in the tensor's written shape."""

    @abstractmethod
    def array(self) -> Array: ...

    @cached_property
    def shape(self) -> Shape:
        return self.array().shape

    def read(self, tensor: Placement, box: Box) -> Array:
        listed = self.array().reshape(tensor.written.physical_shape(tensor.shape))
        return _widened(tensor.written.unpack(listed, tensor.shape, box))

    @cached_property
    def extent(self) -> Extent:
        extent = NOTHING
        for box in split(self.shape, limit=1 << 20):
            extent |= Extent.of(_widened(self.array()[box]))
        return extent


def _widened(values: Array) -> Array:
    with np.errstate(invalid="ignore", over="ignore"):  # signalling NaNs, long doubles
        return np.array(values, np.float64, order="C")


@dataclass(frozen=True, eq=False)
class Values(Listed):
    values: Array

    def array(self) -> Array:
        return self.values


@dataclass(frozen=True, eq=False)
class File(Listed):
    """A .npy file, or an array in a file of several."""

    path: Path
    part: str = ""  # what follows a colon: the name of an archive's array, or a raw file's dtype

    def array(self) -> Array:
        """Mapped anew each time, so that the pages of a large file do not pile up in memory."""
        array = as_numpy(_opened(self))
        if array.dtype.kind not in "fiu" and not array.dtype.name.startswith(("bfloat", "float8")):
            raise NormcheckError(
                f"{self.path} holds {array.dtype}, not real numbers. Save it as float32 or float64."
            )
        return np.atleast_1d(array)


@lru_cache(maxsize=8)  # an array of an .npz file has to be unpacked
def _opened(file: File) -> FileArray:
    arrays = arrays_in(file.path)
    return arrays[file.part or next(iter(arrays))]()


@dataclass(frozen=True, eq=False)
class RawFile(Listed):
    path: Path
    sizes: Shape
    dtype: DType

    def array(self) -> Array:
        return raw_array(self.path, self.sizes, self.dtype).map()
