"""The errors of a block of values of any type, by the comparison that verify uses."""

import math
from dataclasses import dataclass, replace

import numpy as np

from normcheck._arrays.binary128 import parts, rounded
from normcheck._core.case import Tolerance
from normcheck._core.compare import Comparison, compare, error_ratio, unequal_bits
from normcheck._core.dtypes import FLOAT64, INT8, Array, DType

MEASURED_ELEMENTS = 1 << 14  # in one call, for its many arrays to stay in the processor's cache
LARGEST_EXACT_INTEGER = 2**53  # float64 holds every integer up to this


@dataclass(frozen=True)
class Criterion:
    tolerance: Tolerance
    unit: DType  # whose spacing is an ulp
    exact: bool = False


def measure(a: Array, b: Array, criterion: Criterion, stored: Array | None = None) -> Comparison:
    """`a` and `b` are flat. `stored` allowed errors take the place of the tolerance."""
    tolerance, unit = criterion.tolerance, criterion.unit
    with np.errstate(all="ignore"):
        actual, expected, size = _in_float64(a, b)
        allowed = tolerance.allowed(size, unit) if stored is None else stored
        if stored is not None and np.isnan(stored).any():
            # Equal values need no judge.
            equal = error_ratio(actual, expected, 1.0)[0] == 0
            allowed = np.where(equal & np.isnan(stored), 0.0, stored)
        found = replace(compare(actual, expected, allowed, unit), size=size)
        if stored is None and math.isinf(found.largest_error):
            # The tolerance may overflow along with a - b; halves keep the proportions.
            halved = Tolerance(tolerance.atol / 2, tolerance.rtol / 2, tolerance.ulp / 2)
            shares = np.abs(actual / 2 - expected / 2) / halved.allowed(size, unit)
            np.copyto(found.ratio, shares, where=found.too_far_apart)
        if criterion.exact:
            found.ratio[_unequal_zeros(a, b) & (found.error == 0)] = np.inf
    return found


def relative_errors(found: Comparison) -> Array:
    return np.where(found.error > 0, found.error_over(found.size), 0.0)


def mismatches(unequal: Array) -> Comparison:
    """For values that are either equal or not."""
    zeros = np.zeros(unequal.shape)
    return compare(np.where(unequal, np.inf, 0.0), zeros, zeros, INT8)


def _in_float64(a: Array, b: Array) -> tuple[Array, Array, Array]:
    """Two arrays that are as far apart as `a` and `b`, and |b| where that is finite."""
    if "c" in (a.dtype.kind, b.dtype.kind):
        both = (_in_float64(part(a), part(b)) for part in (np.real, np.imag))
        (*real, real_size), (*imaginary, imaginary_size) = both
        gap = np.hypot(*(error_ratio(x, y, 1.0)[0] for x, y in (real, imaginary)))
        size = np.fmin(np.hypot(real_size, imaginary_size), FLOAT64.highest)
        return gap, np.zeros(gap.shape), size
    actual, expected = (rounded(values).astype(np.float64, copy=False) for values in (a, b))
    size = np.abs(expected)
    size[~np.isfinite(size)] = 0.0
    if max(a.itemsize, b.itemsize) > 8:
        gap = np.abs(np.add.reduce([x - y for x, y in zip(parts(a), parts(b), strict=True)]))
        a, b = rounded(a), rounded(b)
        equal = (gap == 0) | (np.isinf(a) & (a == b)) | (np.isnan(a) & np.isnan(b))
        gap = np.maximum(gap.astype(np.float64), FLOAT64.smallest_subnormal)
        return np.where(equal, 0, gap), np.zeros(a.shape), size
    if not (_is_long_integer(a) or _is_long_integer(b)):
        return actual, expected, size
    (a_high, a_low), (b_high, b_low) = _split(a), _split(b)
    return (a_high - b_high) + (a_low - b_low), np.zeros(a.shape), size


def _is_long_integer(values: Array) -> bool:
    return values.dtype.kind in "iu" and values.itemsize == 8


def _split(values: Array) -> tuple[Array, Array | float]:
    """Two float64 parts that add up to each value exactly."""
    wide = values.astype(np.float64)
    if not _is_long_integer(values):
        return wide, 0.0
    low = np.where(np.abs(wide) >= LARGEST_EXACT_INTEGER, values & 2047, 0)
    return (values - low).astype(np.float64), low.astype(np.float64)


def _unequal_zeros(a: Array, b: Array) -> Array:
    a, b = rounded(a), rounded(b)
    sides = (np.real, np.imag) if "c" in (a.dtype.kind, b.dtype.kind) else (np.real,)
    each = [unequal_bits(part(a).astype(np.float64), part(b).astype(np.float64)) for part in sides]
    return np.asarray(np.logical_or.reduce(each))
