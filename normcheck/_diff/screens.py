"""A faster way to the same figures, for large blocks of finite floats or of integers.

Measuring an element takes a dozen arrays of float64. A screen instead estimates the errors in the
data's own precision, in arrays that are allocated once. Only the suspects are then measured: the
few elements that might set a record, or that lie too near the tolerance to call. So the figures are
exactly those of measuring every element. A screen declines any block for which it cannot promise
that.
"""

import math
from fractions import Fraction

import numpy as np

from normcheck._core.dtypes import FLOAT32, FLOAT64, Array
from normcheck._diff.measuring import (
    LARGEST_EXACT_INTEGER,
    MEASURED_ELEMENTS,
    Criterion,
    Locate,
    PairTally,
    measure,
)

_SLACK = 2.0**-20  # more than the relative error of any estimate: a handful of roundings
_CLOSE = 2.0**-4  # within this relative distance a - b is exact, and so is the error in ulps
_TOLERANCE_RANGE = 1e30  # a term beyond this, or below its inverse, may overflow in float32
_FLOAT64_RANGE = 1e100  # within it, nothing that `measure` computes overflows or underflows


def can_screen(criterion: Criterion) -> bool:
    terms = vars(criterion.tolerance).values()
    return all(term == 0 or 1 / _TOLERANCE_RANGE <= term <= _TOLERANCE_RANGE for term in terms)


class Screen:
    """The screen for floats.

    An estimate is within `_SLACK` of the true figure, relatively, and is exact where a and b are
    close. So an element can set a record only if its estimate is within that slack of the block's
    largest, and is surely over or under the tolerance unless it is within that slack of the limit.
    """

    def __init__(self, criterion: Criterion, wide: bool, same_type: bool, capacity: int) -> None:
        self._criterion, self._same_type = criterion, same_type
        self._dtype = FLOAT64 if wide else FLOAT32
        self._arrays = np.empty((5, capacity), self._dtype.numpy)
        self._mask = np.empty(capacity, bool)
        self._bits = np.dtype(f"u{self._dtype.itemsize}")
        self._exponent_bits = np.array(np.inf, self._dtype.numpy).view(self._bits)
        self._ulp = 2.0 ** (1 - criterion.unit.precision)  # of 1.0

    def add(
        self, tally: PairTally, a: Array, b: Array, locate: Locate, stored: Array | None = None
    ) -> bool:
        """Add a flat block to `tally`, or leave that as it is and return False.

        `stored` allowed errors take the place of the tolerance.
        """
        if stored is not None and not stored.min() > 0:  # as for a NaN, where nothing is judged
            return False
        with np.errstate(all="ignore"):
            a, b = (values.astype(self._dtype.numpy, copy=False) for values in (a, b))
            try:
                found = self._sift(tally, a, b, stored)
            except FloatingPointError:
                return False
        if found is None or sum(map(len, found[1])) > MEASURED_ELEMENTS:
            return False
        over, suspects = found
        if suspects:
            at = np.sort(np.concatenate(suspects)) if len(suspects) > 1 else suspects[0]
            tally.add_suspects(a, b, at, self._criterion, locate, stored)
        tally.elements += a.size
        tally.over += over
        return True

    def _sift(
        self, tally: PairTally, a: Array, b: Array, stored: Array | None
    ) -> tuple[int, list[Array]] | None:
        """Count the elements over the tolerance, and find the suspects. None declines the block."""
        absolute, relative, ulps, size, binade = self._arrays[:, : a.size]
        np.abs(np.subtract(a, b, out=absolute), out=absolute)
        top_absolute = float(absolute.max())
        if not math.isfinite(top_absolute) or self._has_unequal_zeros(a, b, absolute):
            return None
        if top_absolute == 0:
            return 0, []
        if self._dtype == FLOAT64 and not self._is_moderate(np.abs(b, out=size), top_absolute):
            return None

        # The suspects for the three largest errors: absolute, relative and in ulps.
        atol, rtol, ulp = vars(self._criterion.tolerance).values()
        top_ulps, top_relative = self._estimate_ulps(absolute, b, binade, ulps)
        # While the ceiling is below the record, the relative errors matter only to a tolerance.
        if rtol or (atol and ulp) or top_relative * (1 + _SLACK) >= tally.relative:
            top_relative = _largest(np.divide(absolute, np.abs(b, out=size), out=relative))
        slack = 0.0 if top_relative < _CLOSE else _SLACK
        suspects = [
            *self._records(absolute, top_absolute, tally.absolute, slack),
            *self._records(relative, top_relative, tally.relative, _SLACK),
            *self._records(ulps, top_ulps, tally.ulps * self._ulp, slack),
        ]

        # The count. A tolerance of one term is a limit on one of those three errors. Stored allowed
        # errors and a sum of terms need each element's share of them, and its suspects too.
        if stored is not None:
            shares = absolute / stored
            top = _largest(shares)
            is_too_near = top >= 1 - _SLACK and (np.abs(shares - 1) <= _SLACK).any()
            if is_too_near or not 1 / _TOLERANCE_RANGE < top < _TOLERANCE_RANGE:
                return None
            suspects += self._records(shares, top, tally.ratio, _SLACK)
            return (self._count(np.greater, shares, 1.0) if top > 1 else 0), suspects
        if not rtol and not ulp:
            return self._over(a, b, absolute, top_absolute, atol, slack if atol else 0), suspects
        if not rtol and not atol:
            limit = ulp * self._ulp
            close_at_limit = self._same_type and limit < _CLOSE
            return self._over(a, b, ulps, top_ulps, limit, 0 if close_at_limit else slack), suspects
        shares, top, limit = relative, top_relative, rtol
        if atol or ulp:
            shares, limit = self._estimate_ratio(absolute, size, binade), 1.0
            top = _largest(shares)
        suspects += self._records(shares, top, tally.ratio * limit, _SLACK)
        return self._over(a, b, shares, top, limit, _SLACK), suspects

    def _has_unequal_zeros(self, a: Array, b: Array, absolute: Array) -> bool:
        """Whether --exact must tell a 0 from a -0, which have other bits and no error."""
        if not self._criterion.exact:
            return False
        unequal = self._count(np.not_equal, a.view(self._bits), b.view(self._bits))
        return unequal != self._count(np.greater, absolute, 0)

    def _estimate_ulps(
        self, absolute: Array, b: Array, binade: Array, out: Array
    ) -> tuple[float, float]:
        """Divide the errors by the power of two below |b|, which is a fixed number of ulps.

        Returns the largest of them, and a ceiling for the errors over |b| itself.
        """
        unit = self._criterion.unit
        np.bitwise_and(b.view(self._bits), self._exponent_bits, out=binade.view(self._bits))
        if unit == self._dtype:
            top = _largest(np.divide(absolute, binade, out=out))
            if math.isfinite(top):
                return top, top
        binade.clip(unit.smallest_normal, 2.0 ** (math.frexp(unit.highest)[1] - 1), out=binade)
        return _largest(np.divide(absolute, binade, out=out)), math.inf

    def _estimate_ratio(self, absolute: Array, size: Array, binade: Array) -> Array:
        """Divide the errors by the whole tolerance. This overwrites `size` and `binade`."""
        tolerance = self._criterion.tolerance
        with np.errstate(over="raise", under="raise"):
            size *= tolerance.rtol
            if tolerance.ulp:
                binade *= tolerance.ulp * self._ulp
                size += binade
            size += tolerance.atol
            return np.asarray(np.divide(absolute, size, out=size))

    def _records(self, estimates: Array, top: float, record: float, slack: float) -> list[Array]:
        """Find the positions whose estimates may beat `record`. `top` is the largest estimate."""
        if not slack:
            return [np.array([estimates.argmax()])] if top > record else []
        if top * (1 + slack) < record:
            return []
        least = min(top, self._dtype.highest) * (1 - 2 * slack)
        return [
            np.flatnonzero(np.greater_equal(estimates, least, out=self._mask[: estimates.size]))
        ]

    def _over(
        self, a: Array, b: Array, estimates: Array, top: float, limit: float, slack: float
    ) -> int:
        """Count the estimates above `limit`, measuring those that are too near it to call."""
        if top <= limit * (1 - slack):
            return 0
        high = self._round_down(limit * (1 + slack))
        surely = self._count(np.greater, estimates, high)
        low = limit * (1 - slack)
        if not slack or self._count(np.greater, estimates, low) == surely:
            return surely
        unsure = np.flatnonzero((estimates > low) & (estimates <= high))
        for some in np.array_split(unsure, 1 + unsure.size // MEASURED_ELEMENTS):
            surely += int(np.count_nonzero(measure(a[some], b[some], self._criterion).ratio > 1))
        return surely

    def _round_down(self, value: float) -> float:
        nearest = self._dtype.numpy.type(value)
        return float(np.nextafter(nearest, 0) if float(nearest) > value else nearest)

    def _count(self, test: np.ufunc, values: Array, other: Array | float) -> int:
        return int(np.count_nonzero(test(values, other, out=self._mask[: values.size])))

    def _is_moderate(self, size: Array, top_absolute: float) -> bool:
        """Whether all values that are not zero lie within `_FLOAT64_RANGE`."""
        low, high = 1 / _FLOAT64_RANGE, _FLOAT64_RANGE
        if not low < top_absolute < high or size.max() > high:
            return False
        return bool(size.min() > low) or (
            self._count(np.less_equal, size, low) == self._count(np.equal, size, 0)
        )


def _largest(estimates: Array) -> float:
    """Take the largest estimate. NaN comes from 0 / 0, and is no error."""
    return float(np.fmax.reduce(estimates, initial=0))


class IntegerScreen:
    """The screen for integers, whose gaps stay integers and so are exact."""

    def __init__(self, criterion: Criterion) -> None:
        self._criterion = criterion
        self._allowed = float(criterion.tolerance.allowed(np.zeros(1), criterion.unit)[0])

    def add(
        self, tally: PairTally, a: Array, b: Array, locate: Locate, stored: Array | None = None
    ) -> bool:
        """Add a flat block to `tally`, or leave that as it is and return False."""
        common = np.result_type(a, b)
        if stored is not None or common.kind == "f":  # the latter for int64 beside uint64
            return False
        gaps = np.maximum(a, b)
        # This may wrap round, to the right value without a sign.
        gaps = np.subtract(gaps, np.minimum(a, b), out=gaps).view(f"u{common.itemsize}")
        if top := int(gaps.max()):
            rtol = self._criterion.tolerance.rtol
            if rtol or top > LARGEST_EXACT_INTEGER or math.isinf(self._allowed):
                return False
            suspects = _relative_record(b, gaps, top, tally.relative)
            if top > tally.absolute:
                suspects = np.union1d(suspects, [gaps.argmax()])
            if suspects.size:
                tally.add_suspects(a, b, suspects, self._criterion, locate)
            if top > self._allowed:
                tally.over += int(np.count_nonzero(gaps > math.floor(self._allowed)))
        tally.elements += a.size
        return True


def _relative_record(b: Array, gaps: Array, top: int, record: float) -> Array:
    """Find the largest relative error, if it beats `record`. `top` is the largest gap."""
    if math.isinf(record):
        return np.empty(0, np.intp)
    small = gaps > 0
    # Only a value below this bound can.
    if record and (bound := math.ceil(top / Fraction(record))) < LARGEST_EXACT_INTEGER:
        small &= (b < bound) & (b > -bound)
    at = np.flatnonzero(small)
    with np.errstate(divide="ignore"):
        relative = gaps[at] / np.abs(b[at].astype(np.float64))
    return at[[relative.argmax()]] if relative.max(initial=0) > record else at[:0]
