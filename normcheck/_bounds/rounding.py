"""The roundings that really occur, on float64 values."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import TypeAlias

import numpy as np

from normcheck._bounds.estimate import Amount
from normcheck._core.dtypes import FLOAT64, Array, DType

Rounding: TypeAlias = Callable[[Array], Array]


def ways_to_round(dtypes: Iterable[DType], truncates: bool) -> tuple[Rounding, ...]:
    """The roundings to these types. They know no subnormals: underflow has terms of its own."""
    ways = (nearest_bits, leading_bits) if truncates else (nearest_bits,)
    return tuple(partial(way, precision=dtype.precision) for dtype in dtypes for way in ways)


def widened(low: Array, high: Array, ways: Iterable[Rounding]) -> tuple[Array, Array]:
    """The range of a value from `low` to `high` after it may have been rounded in one of `ways`.

    Rounding is monotonic, so the ends of the range go to the ends. That is all the proof needed.
    """
    least, most = low, high
    for rounding in ways:
        least, most = np.minimum(least, rounding(low)), np.maximum(most, rounding(high))
    return least, most


def stored_error(value: Array, error: Amount, ways: Iterable[Rounding]) -> Array:
    """The error of a value that was within `error`, after it may have been rounded."""
    low, high = widened(value - error, value + error, ways)
    farthest: Array = np.maximum(high - value, value - low)
    return farthest


def truncated(values: Array, dtype: DType) -> Array:
    """Rounded toward zero."""
    step = dtype.spacing(values)
    return np.asarray(np.trunc(values / step) * step)


def nearest_bits(values: Array, precision: int) -> Array:
    """Rounded to so many bits, ties to even, whatever the exponent: Veltkamp's splitting."""
    scaled = values * (2.0 ** (FLOAT64.precision - precision) + 1)
    scaled -= scaled - values
    return scaled


def leading_bits(values: Array, precision: int) -> Array:
    """Cut to so many bits, whatever the exponent."""
    mask = -1 << (FLOAT64.precision - precision)
    return np.asarray((values.view(np.int64) & mask).view(np.float64))
