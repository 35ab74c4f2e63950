"""The roundings that really occur, on float64 values."""

import numpy as np

from normcheck._core.dtypes import FLOAT64, Array, DType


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
