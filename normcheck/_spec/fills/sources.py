"""Sources of values, the recipes that change them, and the lazy tensors that they make.

A source is a function that gives any box of a tensor as a new float64 array. Values must be the
same on every machine, so the sources use only sums and products, which round alike everywhere.
Each element has one word of PCG64's raw output, which NumPy promises never to change; it promises
nothing of its distributions. PCG64 can jump ahead, so a box can be made without the rest.
"""

import hashlib
import itertools
import math
import threading
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from statistics import NormalDist
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from normcheck._core import boxes
from normcheck._core.boxes import Box, Shape, box_shape, row_major_positions
from normcheck._core.case import Case
from normcheck._core.dtypes import INT32, Array, DType, Quantization
from normcheck._core.layouts import Layout
from normcheck._ops.base.op import Op, TensorSpec, WholeValues

WORD_VALUES = 1 << 32
NORMAL_TAIL = 4.0  # in standard deviations; ending the table here keeps the variance at 1
RANDOM = "random"  # in place of a recipe, for an input that has the case's own kind of data
_CHEAPER_THAN_A_SEEK = 256  # words
_SEGMENT_BITS = 12
_QUANTILE_GRID = 2.0**-16  # far coarser than the differences between maths libraries
# Any so many neighbouring whole numbers hold the least, the most, and one of the `others`. It is a
# prime, so that each lane of a vector gets them.
_PERIOD = 7
_PEAKEDNESS = 8  # as a power of uniform numbers, it spreads probabilities over many magnitudes
_LEAST_WEIGHT = 0.25  # to that power, and divided by a vocabulary's sum, it is still a bfloat16


class Placement(NamedTuple):
    """The tensor that a source fills."""

    shape: Shape  # in logical order
    axes: str
    stream: str  # names its random numbers

    def words(self, box: Box, distribution: str) -> Array:
        """Each distribution has words of its own, so its text must never change."""
        return random_words(f"{self.stream} {distribution}", self.shape, box)


Source: TypeAlias = Callable[[Placement, Box], Array]


@dataclass(frozen=True)
class Fill:
    """A tensor in logical order whose boxes are computed when they are read. Thread-safe."""

    source: Source
    placement: Placement
    format: DType

    @property
    def shape(self) -> Shape:
        return self.placement.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.format.numpy

    def __getitem__(self, box: Box, /) -> Array:
        sizes = box_shape(box)
        if 0 < math.prod(sizes) <= boxes.BOX_ELEMENTS:
            return self.format.round(self.source(self.placement, box))
        values = np.empty(sizes, self.dtype)
        for part in boxes.split(sizes) if values.size else ():
            values[part] = self[boxes.to_absolute(box, part)]
        return values

    def array(self) -> Array:
        return self[boxes.whole(self.shape)]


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
    if sizes == shape:
        return _run(state, 0, math.prod(shape)).reshape(shape)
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
    generator: Any = _local.generator
    generator.state = {"bit_generator": "PCG64", "state": state, "has_uint32": 0, "uinteger": 0}
    pairs, odd = divmod(start, 2)
    if pairs:
        generator.advance(pairs)
    raw: Array = generator.random_raw((odd + count + 1) // 2)
    return raw.astype("<u8", copy=False).view("<u4")[odd : odd + count]


def normal(tensor: Placement, box: Box, mean: float = 0.0, std: float = 1.0) -> Array:
    values = standard_normal(tensor.words(box, f"Normal({mean=}, {std=})"))
    if std != 1:
        values *= std
    if mean:
        values += mean
    return values


def standard_normal(words: Array) -> Array:
    intercepts, slopes = _normal_segments()
    segment = (words >> (32 - _SEGMENT_BITS)).astype(np.intp)
    values = words.astype(np.float64)
    # No index is out of range; "wrap" only spares `take` its check and a buffer.
    looked_up = slopes.take(segment, mode="wrap")
    values *= looked_up
    values += intercepts.take(segment, mode="wrap", out=looked_up)
    return values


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


def _uniform(tensor: Placement, box: Box, low: float, high: float) -> Array:
    values = tensor.words(box, f"Uniform({low=}, {high=})") * ((high - low) / WORD_VALUES)
    values += low
    return values


def _integers(tensor: Placement, box: Box, low: int, high: int) -> Array:
    words = tensor.words(box, f"Integers({low=}, {high=})")
    return _below(high - low + 1, words).astype(np.float64) + low


def _choice(tensor: Placement, box: Box, *options: float) -> Array:
    words = tensor.words(box, f"Choice({options=})")
    return np.array(options).take(_below(len(options), words).astype(np.intp))


def _below(count: int, words: Array) -> Array:
    """Whole numbers from 0 to `count` - 1, for a count of at most 2^32."""
    return (words.astype(np.uint64) * np.uint64(count)) >> np.uint64(32)


def _constant(tensor: Placement, box: Box, value: float) -> Array:
    return np.full(box_shape(box), value, np.float64)


def _ramp(tensor: Placement, box: Box, first: float, last: float) -> Array:
    position = row_major_positions(tensor.shape, box)
    steps = max(math.prod(tensor.shape) - 1, 1)
    values = position * ((last - first) / steps) + first
    values[position == steps] = last
    return values


def _listed(tensor: Placement, box: Box, values: Any, layout: Layout) -> Array:
    """`values` is an array or a file of one, either flat or in the shape that `layout` gives it."""
    stored = np.asarray(values).reshape(layout.physical_shape(tensor.shape))
    return _widened(layout.unpack(stored, tensor.shape, box))


def _widened(values: ArrayLike) -> Array:
    with np.errstate(invalid="ignore", over="ignore"):  # signalling NaNs, long doubles
        return np.array(values, np.float64, order="C")


def whole_numbers(values: WholeValues, tensor: Placement, box: Box) -> Array:
    """A mask or indices. The ends of the range are frequent, as that is where kernels go wrong."""
    low, high, others = values
    found = _integers(tensor, box, low, high)
    places = row_major_positions(tensor.shape, box) + zlib.crc32(tensor.stream.encode())
    turn, lot = np.divmod(places, _PERIOD)
    for place, special in enumerate(filter(None, [(low,), (high,), others])):
        found = np.where(lot == 2 * place, np.take(special, turn % len(special)), found)
    return found


def valid_rows(rows: str, source: Source, tensor: Placement, box: Box) -> Array:
    """Values that are along the last axis what `TensorSpec.rows` says, from `source` if it can."""
    length = tensor.shape[-1]
    if rows.endswith("probabilities"):
        weights = _uniform(tensor, (*box[:-1], slice(0, length)), _LEAST_WEIGHT, 1) ** _PEAKEDNESS
        shares = weights[..., box[-1]] / weights.sum(axis=-1, keepdims=True)
        return np.asarray(np.log(shares) if rows.startswith("log") else shares)
    places = np.arange(box[-1].start, box[-1].stop)
    origins = places % max(length // 2, 1) if rows == "halves" else places - places % 2
    first, last = int(origins.min()), int(origins.max())
    return source(tensor, (*box[:-1], slice(first, last + 1))).take(origins - first, axis=-1)


_BASES: dict[str, Callable[..., Array]] = {
    "normal": normal,
    "uniform": _uniform,
    "integers": _integers,
    "choice": _choice,
    "constant": _constant,
    "ramp": _ramp,
    "values": _listed,
    "file": _listed,
}


class Extent(NamedTuple):
    """What values can occur. By default, none."""

    low: float = math.inf  # of the finite ones
    high: float = -math.inf
    has_fractions: bool = False
    non_finite: frozenset[str] = frozenset()  # of "-inf", "inf" and "nan"

    def including(self, values: ArrayLike) -> "Extent":
        wide = _widened(values)
        is_finite = np.isfinite(wide)
        finite, others = wide[is_finite], wide[~is_finite]
        tests = {"-inf": others < 0, "inf": others > 0, "nan": np.isnan(others)}
        return Extent(
            float(finite.min(initial=self.low)),
            float(finite.max(initial=self.high)),
            self.has_fractions or bool((finite != np.rint(finite)).any()),
            self.non_finite | {name for name, found in tests.items() if found.any()},
        )


class Overwrite(NamedTuple):
    at: tuple[tuple[str, int], ...]  # axes left out are whole; negative counts from the end
    value: float


@dataclass(frozen=True)
class Recipe:
    """A source as a spec describes it: a base, and changes that are made in this order."""

    base: str = ""  # none for the tensor's default
    arguments: tuple[Any, ...] = ()  # of the base
    # For each of some axis letters, numbers that repeat along that axis.
    scale: tuple[tuple[str, tuple[float, ...]], ...] = ()
    shift: tuple[tuple[str, tuple[float, ...]], ...] = ()
    clip: tuple[float, ...] = ()  # low and high, or nothing
    overwrites: tuple[Overwrite, ...] = ()
    label: str = ""  # stands for it in the id of a case

    def __call__(self, tensor: Placement, box: Box) -> Array:
        values = _BASES[self.base](tensor, box, *self.arguments)
        self.adjust(values, tensor.axes, box)
        for at, value in self.overwrites:
            index = [slice(None)] * len(box)
            for letter, position in at:
                axis = tensor.axes.index(letter)
                local = position % tensor.shape[axis] - box[axis].start
                index[axis] = slice(local, local + 1) if local >= 0 else slice(0)
            values[tuple(index)] = value
        return values

    def adjust(self, values: Array, axes: str, box: Box) -> None:
        """Scale, shift and clip the values of a box, in place."""
        for pattern, combine in ((self.scale, np.multiply), (self.shift, np.add)):
            for letter, numbers in pattern:
                axis = axes.index(letter)
                along = np.array(numbers)[np.arange(box[axis].start, box[axis].stop) % len(numbers)]
                with np.errstate(over="ignore", invalid="ignore"):
                    combine(values, along.reshape(-1, *[1] * (len(box) - axis - 1)), out=values)
        if self.clip:
            # np.clip's choice between 0 and -0 differs from one processor to another.
            low, high = self.clip
            values[values < low] = low
            values[values > high] = high

    def based_on(self, default: "Recipe") -> "Recipe":
        """This recipe, with the base of `default` if it has none of its own."""
        return self if self.base else replace(self, base=default.base, arguments=default.arguments)


def default_recipe(op: Op, case: Case, tensor: TensorSpec) -> Recipe:
    """Plain random data for an input."""
    slot, (base, first, second) = op.input_slots(case)[tensor.name], tensor.default_fill
    if tensor.meaning == "whole":
        return Recipe("integers", op.whole_values(case, tensor)[:2])
    if not slot.dtype.is_integer:
        return Recipe(base, (float(first), float(second)))
    scaled = slot.quantization or Quantization()
    low, high = slot.dtype.lowest, slot.dtype.highest
    if slot.dtype == INT32:  # its whole range would drown x
        high = int(min(max(max(first, second) / scaled.scale, 1), high // 2))
        low = -high
    return Recipe("integers", (int(scaled.zero_point if tensor.non_negative else low), int(high)))
