"""The errors of blocks of values of any type, and the figures that sum them up.

`measure` extends `_core/compare.py` to the types that only `diff` meets: complex numbers, and
integers and floats that are too wide for float64.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from normcheck._arrays.binary128 import exact_gap, rounded
from normcheck._core.case import Tolerance
from normcheck._core.compare import Comparison, compare, error_ratio, unequal_bits
from normcheck._core.dtypes import FLOAT64, INT8, Array, DType
from normcheck._diff.results import Figures, PlainValue, WorstElement

MEASURED_ELEMENTS = 1 << 14  # in one call, for its many arrays to stay in the processor's cache
LARGEST_EXACT_INTEGER = 2**53  # float64 holds every integer up to this
_LONGEST_TEXT = 200

Locate: TypeAlias = Callable[[int], tuple[int, ...]]  # a position in a block, to a logical index


class Criterion(NamedTuple):
    """When two values count as alike."""

    tolerance: Tolerance
    unit: DType  # whose spacing is an ulp
    exact: bool = False
    same_type: bool = False  # of both sides


def measure(a: Array, b: Array, criterion: Criterion, stored: Array | None = None) -> Comparison:
    """Compare two flat arrays. `stored` allowed errors take the place of the tolerance."""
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


def mismatches(unequal: Array) -> Comparison:
    """Make the comparison of values that are only equal or not, such as strings."""
    zeros = np.zeros(unequal.shape)
    return compare(np.where(unequal, np.inf, 0.0), zeros, zeros, INT8)


def _in_float64(a: Array, b: Array) -> tuple[Array, Array, Array]:
    """Return two float64 arrays that are as far apart as `a` and `b`, and |b| where that is finite.

    Mostly those are `a` and `b` themselves. For types that float64 cannot hold, they are the exact
    gap and zero.
    """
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
        return exact_gap(a, b), np.zeros(a.shape), size
    if not (_is_long_integer(a) or _is_long_integer(b)):
        return actual, expected, size
    (a_high, a_low), (b_high, b_low) = _split(a), _split(b)
    return (a_high - b_high) + (a_low - b_low), np.zeros(a.shape), size


def _is_long_integer(values: Array) -> bool:
    return values.dtype.kind in "iu" and values.itemsize == 8


def _split(values: Array) -> tuple[Array, Array | float]:
    """Split each value into two float64 parts that add up to it exactly."""
    wide = values.astype(np.float64)
    if not _is_long_integer(values):
        return wide, 0.0
    low = np.where(np.abs(wide) >= LARGEST_EXACT_INTEGER, values & 2047, 0)  # 64 - 53 bits
    return (values - low).astype(np.float64), low.astype(np.float64)


def _unequal_zeros(a: Array, b: Array) -> Array:
    a, b = rounded(a), rounded(b)
    sides = (np.real, np.imag) if "c" in (a.dtype.kind, b.dtype.kind) else (np.real,)
    each = [unequal_bits(part(a).astype(np.float64), part(b).astype(np.float64)) for part in sides]
    return np.asarray(np.logical_or.reduce(each))


def figures_of(
    a: Array, b: Array, found: Comparison, sizes: Sequence[int], locates: Sequence[Locate]
) -> list[Figures]:
    """Sum up a comparison part by part. The parts lie end to end, and have these `sizes`.

    A call of NumPy costs more than the arithmetic on a small tensor, so all parts go at once.
    """
    bounds = np.cumsum([0, *sizes])
    starts = bounds[:-1]

    def count(marks: Array) -> Any:
        if not marks.any():
            return zeros
        return np.diff(np.flatnonzero(marks).searchsorted(bounds)).tolist()

    def largest(values: Array) -> Any:
        return np.maximum.reduceat(values, starts).tolist()

    at, zeros = _worst_positions(found, starts, sizes), [0] * len(sizes)
    errors = matched = largest(found.error)
    unmatched = zeros
    if math.inf in errors:
        unmatched = count(found.unmatched)
        matched = largest(np.where(found.unmatched, 0.0, found.error))
    columns = zip(  # of `Figures`, in its order
        sizes,
        count(found.ratio > 1),
        unmatched,
        count(np.isnan(found.allowed)),
        errors,
        largest(np.fmax(found.error_over(found.size), 0.0)),  # 0 / 0 is no error
        largest(found.ulps),
        found.ratio[at].tolist(),
        matched,
        zip(*map(count, (*_non_finite(a), *_non_finite(b))), strict=True),
        strict=True,
    )
    figures = [Figures(*row) for row in columns]
    details = (_plain_values(values[at]) for values in (a, b, found.error, found.allowed))
    elements = zip(figures, locates, (at - starts).tolist(), *details, strict=True)
    for each, locate, position, *values in elements:
        if each.max_ratio or each.max_abs_error:
            each.worst = WorstElement(locate(position), *values)
    return figures


def _worst_positions(found: Comparison, starts: Array, sizes: Sequence[int]) -> Array:
    """Find the first element of each part that has the highest `Figures.rank`."""
    if len(starts) == 1:
        return np.array([found.worst()])
    top = np.repeat(np.maximum.reduceat(found.ratio, starts), sizes)
    by_error = (top == 0) | np.isinf(top)
    rank = np.where(found.ratio == top, np.where(by_error, found.error, 0.0), -1.0)
    best = np.flatnonzero(rank == np.repeat(np.maximum.reduceat(rank, starts), sizes))
    return np.asarray(best[np.searchsorted(best, starts)])


def _non_finite(values: Array) -> tuple[Array, Array]:
    """Mark the NaNs, and the infinities. The marks may be empty where there are none."""
    values = rounded(values)
    if values.dtype.kind not in "fc" or np.isfinite(values).all():
        return np.zeros(0, bool), np.zeros(0, bool)
    return np.isnan(values), np.isinf(values) & ~np.isnan(values)


def _plain_values(values: Array) -> list[Any]:
    is_plain = values.dtype.kind in "biuf" and values.itemsize <= 8
    return list(values.tolist() if is_plain else map(_plain, rounded(values)))


def _plain(value: Any) -> PlainValue:
    """Turn an element into a Python value for the report."""
    if isinstance(value, np.void):
        return f"0x{value.tobytes()[:_LONGEST_TEXT].hex()}"
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    if isinstance(value, bool | int | float | complex):
        return value
    text = str(value)
    return text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}..."
