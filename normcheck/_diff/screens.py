"""Setting aside the elements of a large block that change no figure but the counts.

Measuring an element takes a dozen arrays of float64. A screen instead estimates the errors in the
data's own precision. Only the suspects are then measured: the few elements that might set a record,
or that lie too near the tolerance to call. So the figures are exactly those of measuring every
element. A screen declines any block for which it cannot promise that.
"""

import math
from contextlib import suppress
from fractions import Fraction
from typing import TypeAlias

import numpy as np

from normcheck._core.dtypes import FLOAT32, FLOAT64, Array, DType
from normcheck._diff.measuring import LARGEST_EXACT_INTEGER, Criterion
from normcheck._diff.results import Figures

_SLACK = 2.0**-20  # more than the relative error of any estimate: a handful of roundings
_CLOSE = 2.0**-4  # within this relative distance a - b is exact, and so is the error in ulps
_TOLERANCE_RANGE = 1e30  # a term beyond this, or below its inverse, may overflow in float32
_FLOAT64_RANGE = 1e100  # within it, nothing that `measure` computes overflows or underflows

# Lists of the suspects' positions, and marks on the elements that are surely over the tolerance.
_Sifted: TypeAlias = tuple[list[Array], Array | None]


def screen(
    a: Array, b: Array, stored: Array | None, criterion: Criterion, so_far: Figures
) -> tuple[Array, int] | None:
    """Give the suspects' positions, and how many other elements are over the tolerance.

    `stored` allowed errors take the place of the tolerance. `so_far` has the records of earlier
    blocks. None declines the block.
    """
    kinds, found = {a.dtype.kind, b.dtype.kind}, None
    with np.errstate(all="ignore"), suppress(FloatingPointError):
        if kinds <= {"i", "u"} and stored is None:
            found = _sift_integers(a, b, criterion, so_far)
        elif kinds == {"f"} and max(a.itemsize, b.itemsize) <= 8:
            found = _sift_floats(a, b, stored, criterion, so_far)
    if found is None:
        return None
    suspects, is_over = found
    at = np.empty(0, np.intp)
    if suspects:
        at = np.sort(np.concatenate(suspects))
        at = at[np.diff(at, prepend=-1) > 0]  # np.unique takes ten times as long
    return at, 0 if is_over is None else _count(is_over) - _count(is_over[at])


def _sift_floats(
    a: Array, b: Array, stored: Array | None, criterion: Criterion, so_far: Figures
) -> _Sifted | None:
    """An estimate is within `_SLACK` of the true figure, and is exact where a and b are close.

    So an element can set a record only if its estimate is within that slack of the block's largest,
    and is surely over or under the tolerance unless it is within that slack of the limit.
    """
    atol, rtol, ulp = terms = vars(criterion.tolerance).values()
    if not all(_is_in_range(term) for term in terms if term):
        return None
    dtype = FLOAT64 if 8 in (a.itemsize, b.itemsize) else FLOAT32
    a, b = a.astype(dtype.numpy, copy=False), b.astype(dtype.numpy, copy=False)
    absolute = a - b
    top_absolute = float(np.abs(absolute, out=absolute).max())
    if not math.isfinite(top_absolute):
        # Whatever is not finite is a suspect. The rest is sifted with zeros in its place.
        is_finite = np.isfinite(absolute)
        a, b = np.where(is_finite, a, 0), np.where(is_finite, b, 0)
        rest = _sift_floats(a, b, stored, criterion, so_far)
        return rest and ([*rest[0], np.flatnonzero(~is_finite)], rest[1])
    if stored is not None and not stored.min() > 0:  # as for a NaN, where nothing is judged
        return None
    if criterion.exact and _count(_bits(a) != _bits(b)) != _count(absolute > 0):
        return None  # a 0 meets a -0
    if top_absolute == 0:
        return [], None
    if dtype == FLOAT64 and not _is_moderate(np.abs(b), top_absolute):
        return None

    # The suspects for the three largest errors: absolute, in ulps and relative.
    ulp_of_one = 2 * criterion.unit.roundoff
    binade, ulps, top_ulps, top_relative = _estimate_ulps(absolute, b, dtype, criterion.unit)
    suspects = []
    # While its ceiling is below the record, the relative error matters only to a tolerance.
    if rtol or (atol and ulp) or top_relative * (1 + _SLACK) >= so_far.max_rel_error:
        size = np.abs(b)
        top_relative = _largest(relative := absolute / size)
        suspects += _records(relative, top_relative, so_far.max_rel_error, _SLACK)
    slack = 0.0 if top_relative < _CLOSE else _SLACK
    suspects += _records(absolute, top_absolute, so_far.max_matched_error, slack)
    suspects += _records(ulps, top_ulps, so_far.max_ulp_error * ulp_of_one, slack)

    # A tolerance of one term is a limit on one of those three errors. Stored allowed errors and a
    # sum of terms need each element's share of them, and the suspects for the largest share.
    if stored is None and not rtol and not ulp:
        return _against_limit(suspects, absolute, top_absolute, atol, slack if atol else 0)
    if stored is None and not rtol and not atol:
        limit = ulp * ulp_of_one
        is_exact_at_limit = criterion.same_type and limit < _CLOSE
        return _against_limit(suspects, ulps, top_ulps, limit, 0 if is_exact_at_limit else slack)
    if stored is None and not atol and not ulp:
        shares, top, limit = relative, top_relative, rtol
    else:
        limit = 1.0
        if stored is None:
            shares = _shares_of_sum(absolute, size, binade, atol, rtol, ulp * ulp_of_one)
        else:
            shares = absolute / stored
        if not _is_in_range(top := _largest(shares)):
            return None
    suspects += _records(shares, top, so_far.max_ratio * limit, _SLACK)
    return _against_limit(suspects, shares, top, limit, _SLACK)


def _estimate_ulps(
    absolute: Array, b: Array, dtype: DType, unit: DType
) -> tuple[Array, Array, float, float]:
    """Divide the errors by the power of two below |b|, which is a fixed number of ulps.

    Returns those powers, the quotients, their largest, and a ceiling for the errors over |b|.
    """
    exponent_bits = _bits(np.array(np.inf, b.dtype))
    binade = (_bits(b) & exponent_bits).view(b.dtype)
    if unit == dtype and math.isfinite(top := _largest(ulps := absolute / binade)):
        return binade, ulps, top, top
    binade.clip(unit.smallest_normal, 2.0 ** (math.frexp(unit.highest)[1] - 1), out=binade)
    ulps = absolute / binade
    return binade, ulps, _largest(ulps), math.inf


def _shares_of_sum(
    absolute: Array, size: Array, binade: Array, atol: float, rtol: float, per_binade: float
) -> Array:
    """Divide the errors by the whole tolerance. This overwrites `size` and `binade`."""
    with np.errstate(over="raise", under="raise"):  # which declines the block
        size *= rtol
        if per_binade:
            binade *= per_binade
            size += binade
        size += atol
        return np.asarray(np.divide(absolute, size, out=size))


def _records(estimates: Array, top: float, record: float, slack: float) -> list[Array]:
    """Find the positions whose estimates may beat `record`. `top` is the largest estimate."""
    if not slack:  # they are exact, so the first of the largest will do
        return [np.array([(estimates == top).argmax()])] if top > record else []
    if top * (1 + slack) < record:
        return []
    least = min(top, float(np.finfo(estimates.dtype).max)) * (1 - 2 * slack)
    return [np.flatnonzero(estimates >= least)]


def _against_limit(
    suspects: list[Array], estimates: Array, top: float, limit: float, slack: float
) -> _Sifted:
    """Mark the estimates above `limit`. Those that are too near it to call join the suspects."""
    low, high = limit * (1 - slack), limit * (1 + slack)
    if top <= low:
        return suspects, None
    nearest = estimates.dtype.type(high)
    is_over = estimates > (np.nextafter(nearest, 0) if float(nearest) > high else nearest)
    if slack and _count(may_be_over := estimates > low) > _count(is_over):
        suspects = [*suspects, np.flatnonzero(may_be_over & ~is_over)]
    return suspects, is_over


def _is_in_range(value: float) -> bool:
    return 1 / _TOLERANCE_RANGE <= value <= _TOLERANCE_RANGE


def _is_moderate(size: Array, top_absolute: float) -> bool:
    """Whether all values that are not zero lie within `_FLOAT64_RANGE`."""
    low, high = 1 / _FLOAT64_RANGE, _FLOAT64_RANGE
    if not low < top_absolute < high or size.max() > high:
        return False
    return bool(size.min() > low) or _count(size <= low) == _count(size == 0)


def _sift_integers(a: Array, b: Array, criterion: Criterion, so_far: Figures) -> _Sifted | None:
    """The gaps between integers stay integers, and so are exact."""
    if np.result_type(a, b).kind == "f":  # as for int64 beside uint64
        return None
    gaps = np.maximum(a, b)
    gaps = _bits(np.subtract(gaps, np.minimum(a, b), out=gaps))  # wraps round, to the right bits
    if not (top := int(gaps.max())):
        return [], None
    allowed = criterion.tolerance.atol + criterion.tolerance.ulp
    if criterion.tolerance.rtol or top > LARGEST_EXACT_INTEGER or math.isinf(allowed):
        return None
    suspects = _records(gaps, top, so_far.max_matched_error, 0)
    if math.isfinite(record := so_far.max_rel_error):
        # Only a value below this bound can have a larger relative error.
        may_beat = gaps > 0
        if record and (bound := math.ceil(top / Fraction(record))) < LARGEST_EXACT_INTEGER:
            may_beat &= (b < bound) & (b > -bound)
        at = np.flatnonzero(may_beat)
        relative = gaps[at] / np.abs(b[at].astype(np.float64))
        suspects += [at[best] for best in _records(relative, _largest(relative), record, 0)]
    return suspects, gaps > math.floor(allowed) if top > allowed else None


def _bits(values: Array) -> Array:
    return values.view(f"u{values.itemsize}")


def _count(marks: Array) -> int:
    return int(np.count_nonzero(marks))


def _largest(estimates: Array) -> float:
    """Take the largest estimate. NaN comes from 0 / 0, and is no error."""
    return float(np.fmax.reduce(estimates, initial=0))
