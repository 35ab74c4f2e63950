"""A faster way to the same figures, for blocks of finite floats.

The errors are estimated in the data's own precision, in arrays that are allocated once. Only the
few elements that might set a record, or lie too near the tolerance to call, are then measured.
"""

import math

import numpy as np

from normcheck._core.dtypes import FLOAT32, FLOAT64, Array
from normcheck._diff.measure import MEASURED_ELEMENTS, Criterion, measure
from normcheck._diff.tally import Locate, PairTally

_SLACK = 2.0**-20  # more than the relative error of any estimate: a handful of roundings
_CLOSE = 2.0**-4  # within this relative distance a - b is exact, and so is the error in ulps
_TOLERANCE_RANGE = 1e30
_FLOAT64_RANGE = 1e100  # within it, nothing that `measure` computes overflows or underflows


def can_screen(criterion: Criterion) -> bool:
    terms = vars(criterion.tolerance).values()
    return all(term == 0 or 1 / _TOLERANCE_RANGE <= term <= _TOLERANCE_RANGE for term in terms)


class Screen:
    def __init__(self, criterion: Criterion, wide: bool, same_type: bool, capacity: int) -> None:
        self._criterion, self._same_type = criterion, same_type
        self._dtype = FLOAT64 if wide else FLOAT32
        self._arrays = np.empty((5, capacity), self._dtype.numpy)
        self._mask = np.empty(capacity, bool)
        self._bits = np.dtype(f"u{self._dtype.itemsize}")
        self._exponent_bits = np.array(np.inf, self._dtype.numpy).view(self._bits)
        self._ulp = 2.0 ** (1 - criterion.unit.precision)  # of 1.0

    def add(self, tally: PairTally, a: Array, b: Array, locate: Locate) -> bool:
        """Add a flat block to `tally`, or leave that as it is and return False."""
        with np.errstate(all="ignore"):
            a, b = (values.astype(self._dtype.numpy, copy=False) for values in (a, b))
            try:
                found = self._sift(tally, a, b)
            except FloatingPointError:
                return False
        if found is None or sum(map(len, found[1])) > MEASURED_ELEMENTS:
            return False
        over, suspects = found
        if suspects:
            at = np.sort(np.concatenate(suspects)) if len(suspects) > 1 else suspects[0]
            tally.add_suspects(a, b, at, self._criterion, locate)
        tally.elements += a.size
        tally.over += over
        return True

    def _sift(self, tally: PairTally, a: Array, b: Array) -> tuple[int, list[Array]] | None:
        """How many elements are over the tolerance, and the positions of possible records."""
        absolute, relative, ulps, size, binade = self._arrays[:, : a.size]
        np.abs(np.subtract(a, b, out=absolute), out=absolute)
        top_absolute = float(absolute.max())
        if not math.isfinite(top_absolute):
            return None
        if self._criterion.exact:
            unequal = self._count(np.not_equal, a.view(self._bits), b.view(self._bits))
            if unequal != self._count(np.greater, absolute, 0):
                return None
        if top_absolute == 0:
            return 0, []
        if self._dtype == FLOAT64 and not self._is_moderate(np.abs(b, out=size), top_absolute):
            return None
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

    def _estimate_ulps(
        self, absolute: Array, b: Array, binade: Array, out: Array
    ) -> tuple[float, float]:
        """Errors over the power of two below |b|, which is a fixed number of ulps.

        Gives the largest, and a ceiling for the errors over |b| itself.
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
        """Overwrites `size` and `binade`."""
        tolerance = self._criterion.tolerance
        with np.errstate(over="raise", under="raise"):
            size *= tolerance.rtol
            if tolerance.ulp:
                binade *= tolerance.ulp * self._ulp
                size += binade
            size += tolerance.atol
            return np.asarray(np.divide(absolute, size, out=size))

    def _records(self, estimates: Array, top: float, record: float, slack: float) -> list[Array]:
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
        low, high = 1 / _FLOAT64_RANGE, _FLOAT64_RANGE
        if not low < top_absolute < high or size.max() > high:
            return False
        return bool(size.min() > low) or (
            self._count(np.less_equal, size, low) == self._count(np.equal, size, 0)
        )


def _largest(estimates: Array) -> float:
    """NaN, from 0 / 0, is no error."""
    return float(np.fmax.reduce(estimates, initial=0))
