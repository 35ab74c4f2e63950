"""IEEE floats of 128 bits. Most machines have no such type, so each is held as a sum of three."""

import numpy as np

from normcheck._core.dtypes import FLOAT64, Array

PARTS = np.dtype([(name, np.longdouble) for name in ("high", "middle", "low")])

_BIAS, _FRACTION_BITS, _NOT_FINITE = 16383, 112, 0x7FFF


def from_bits(raw: Array) -> Array:
    """Decode little-endian values. Raises OverflowError for one beyond the range of long double."""
    words = np.ascontiguousarray(raw).reshape(-1).view("<u8")
    low, high = words[::2], words[1::2]
    exponent, top = (high >> 48 & _NOT_FINITE).astype(np.intc), high & (1 << 48) - 1
    sign, finite = np.where(high >> 63, -1, 1).astype(np.longdouble), exponent != _NOT_FINITE
    digits = (top | (exponent > 0).astype(np.uint64) << 48, low >> 32, low & 0xFFFFFFFF)
    last = np.where(finite, np.maximum(exponent, 1) - _BIAS - _FRACTION_BITS, 0)
    parts = np.empty(low.shape, PARTS)
    with np.errstate(all="ignore"):
        for name, piece, shift in zip(("high", "middle", "low"), digits, (64, 32, 0), strict=True):
            whole = sign * np.where(finite, piece, 0)
            parts[name] = np.ldexp(whole, last + shift)
            if (np.ldexp(parts[name], -last - shift) != whole).any():
                raise OverflowError
    parts["high"][~finite] = (sign * np.where(top | low, np.nan, np.inf))[~finite]
    return parts.reshape(raw.shape)


def exact_gap(a: Array, b: Array) -> Array:
    """Return |a - b| in float64, for numbers of any width. It is zero only where they are equal."""
    gap = np.abs(np.add.reduce([x - y for x, y in zip(_parts(a), _parts(b), strict=True)]))
    a, b = rounded(a), rounded(b)
    equal = (gap == 0) | (np.isinf(a) & (a == b)) | (np.isnan(a) & np.isnan(b))
    return np.where(equal, 0, np.maximum(gap.astype(np.float64), FLOAT64.smallest_subnormal))


def _parts(values: Array) -> list[Array]:
    """Split numbers of any type into three long doubles that add up to each exactly."""
    if values.dtype == PARTS:
        return [values["high"], values["middle"], values["low"]]
    return [values.astype(np.longdouble), *np.zeros((2, *values.shape), np.longdouble)]


def rounded(values: Array) -> Array:
    """Round values of 128 bits to long double, and leave any others as they are."""
    if values.dtype != PARTS:
        return values
    return np.asarray(values["high"] + (values["middle"] + values["low"]))
