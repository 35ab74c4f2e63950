"""The backward pass of a normalization."""

import numpy as np

from normcheck._bounds.arithmetic import Arithmetic
from normcheck._bounds.estimate import Estimate, Term, total
from normcheck._bounds.normalized import Normalized, gamma_terms
from normcheck._bounds.reduction import Reduction
from normcheck._core.dtypes import Array


class Gradients:
    """With g = dy * gamma:  dx = rstd * (g - mean(g) - xhat * mean(g * xhat))."""

    def __init__(self, normalized: Normalized, dy: Array, arithmetic: Arithmetic) -> None:
        self._normalized = normalized
        self._arithmetic = arithmetic
        self._dy = dy
        self._dy_error = arithmetic.load_error(dy)
        self._xhat = normalized.value
        self._size = np.abs(self._xhat)
        self._xhat_error = total(normalized.terms(arithmetic, 1.0, self._size), self._xhat)
        # Kernels expand sum(g * xhat) to (sum(g * x) - mean * sum(g)) * rstd, which cancels.
        self._expanded = self._size + 2 * np.abs(normalized.moments.mean) * normalized.largest_rstd
        self._underflow = arithmetic.underflow(arithmetic.storage_type or arithmetic.accumulator)

    def of_x(
        self, gamma: Array | None, gamma_offset: float, group: Reduction, centred: bool
    ) -> Estimate:
        arithmetic, xhat, size = self._arithmetic, self._xhat, self._size
        gain = np.ones(1) if gamma is None else gamma_offset + gamma
        g = self._dy * gain
        g_size = np.abs(g)
        g_error = (arithmetic.unit + arithmetic.storage_unit) * g_size + self._underflow
        if gamma is not None:
            g_error += total(tuple(gamma_terms(gamma, gamma_offset, self._dy, arithmetic)), g)
        if self._dy_error is not None:
            g_error += self._dy_error * np.abs(gain)
        summing = arithmetic.growth(arithmetic.depth(group) + 4)

        shift = group.mean(g) if centred else np.zeros(1)
        shift_error = group.mean(summing * g_size + g_error) if centred else 0.0
        slope = group.mean(g * xhat)
        slope_error = group.mean(
            g_size * (self._xhat_error + summing * self._expanded) + g_error * size
        )
        rstd, largest = self._normalized.rstd, self._normalized.largest_rstd
        dx = rstd * (g - shift - xhat * slope)
        parts = g_size + np.abs(shift) + size * np.abs(slope)
        terms = (
            Term("dy * gamma", largest, g_error),
            Term("mean of dy * gamma", largest * shift_error),
            Term("mean of dy * gamma * xhat", largest * slope_error, size),
            Term("xhat", largest * (np.abs(slope) + slope_error), self._xhat_error),
            Term("subtractions and products", largest * arithmetic.growth(6), parts),
            Term("reciprocal root", self._normalized.rstd_error, np.abs(dx)),
            Term("rstd in the storage type", arithmetic.storage_unit, np.abs(dx), unbiased=True),
        )
        return Estimate(dx, terms, rstd * parts, rstd / 16, np.isfinite(dx))

    def of_gamma(self, batch: Reduction, group: Reduction) -> Estimate:
        arithmetic, normalized, dy_size = self._arithmetic, self._normalized, np.abs(self._dy)
        addends = self._dy * self._xhat
        # The errors of the statistics are common to a group, so its addends may cancel them.
        both = Reduction(batch.case, "".join(a for a in batch.letters if a in group.letters))
        shift = normalized.moments.mean_error * normalized.largest_rstd
        common = shift * np.abs(both.sum(self._dy))
        common += normalized.rstd_error * np.abs(both.sum(addends))
        own = total(normalized.rounding_terms(arithmetic, 1.0, self._size), self._xhat)
        offset = 2 * normalized.moments.mean * normalized.largest_rstd
        expansion = arithmetic.growth(4) * dy_size * self._expanded
        terms = [
            Term("mean and rstd", batch.sum(common)),
            Term("xhat", batch.sum(dy_size * own + expansion)),
            Term("sum", self._sum_error(addends, batch)),
            Term("sum in expanded form", self._sum_error(self._dy * offset, batch)),
            Term("addends in the storage type", self._storage_error(addends, batch)),
            Term("underflow", self._underflow, batch.sum(1 + dy_size)),
        ]
        if self._dy_error is not None:
            terms.append(Term("rounding of the input", batch.sum(self._dy_error * self._size)))
        return _summed(addends, terms, batch, np.sqrt(batch.sum(np.square(self._dy))) / 16)

    def of_beta(self, batch: Reduction) -> Estimate:
        terms = [Term("sum", self._sum_error(self._dy, batch))]
        if self._dy_error is not None:
            terms.append(Term("rounding of the input", batch.sum(self._dy_error)))
        return _summed(self._dy, terms, batch, np.ones(1) / 16)

    def _storage_error(self, addends: Array, batch: Reduction) -> Array:
        """A kernel that applies gamma in a half type may round xhat, dy * xhat, or both, here.

        Rounding is monotonic, so rounding the ends of xhat's range gives the ends of the sum's.
        That follows the roundings that really occur, which cancel far below their worst case.
        """
        narrow = self._arithmetic.storage_type
        if narrow is None:
            return np.zeros(1)
        reach = np.copysign(self._xhat_error + self._arithmetic.unit * self._size, self._dy)
        exact, error = batch.sum(addends), np.zeros(1)
        for xhat in (self._xhat - reach, self._xhat + reach):
            cast = self._dy * narrow.round(xhat).astype(np.float64)
            for rounded in (cast, narrow.round(cast), narrow.round(self._dy * xhat)):
                error = np.maximum(error, np.abs(batch.sum(rounded.astype(np.float64)) - exact))
        return np.asarray(np.fmin(error, 2 * narrow.roundoff * batch.sum(np.abs(addends))))

    def _sum_error(self, addends: Array, batch: Reduction) -> Array:
        """No partial sum exceeds the larger of the positive and the negative addends' totals."""
        arithmetic, sizes = self._arithmetic, batch.sum(np.abs(addends))
        one_sign = (sizes + np.abs(batch.sum(addends))) / 2
        by_depth = arithmetic.growth(arithmetic.depth(batch)) * sizes
        return np.asarray(np.minimum(by_depth, arithmetic.growth(batch.count - 1) * one_sign))


def _summed(addends: Array, terms: list[Term], batch: Reduction, at_zero: Array) -> Estimate:
    value = batch.sum(addends)
    # A sum that happens to cancel still has the size of a random walk over its addends.
    magnitude = np.maximum(np.abs(value), np.sqrt(batch.sum(np.square(addends))))
    return Estimate(value, tuple(terms), magnitude, at_zero, np.isfinite(value))
