"""The backward pass of a normalization."""

import numpy as np

from normcheck._bounds.arithmetic import Arithmetic
from normcheck._bounds.estimate import Amount, Estimate, Term, total
from normcheck._bounds.normalized import Normalized, gamma_terms
from normcheck._bounds.reduction import Reduction
from normcheck._bounds.stored_addends import stored_addends_error
from normcheck._core.dtypes import Array


class Gradients:
    """With g = dy * gamma:  dx = rstd * (g - mean(g) - xhat * mean(g * xhat))."""

    def __init__(self, normalized: Normalized, dy: Array, arithmetic: Arithmetic) -> None:
        self._normalized = normalized
        self._arithmetic = arithmetic
        self._dy, self._dy_size = dy, np.abs(dy)
        self._dy_error = arithmetic.load_error(dy, "dy")
        self._xhat = normalized.value
        self._size = np.abs(self._xhat)
        self._xhat_error = total(normalized.terms(arithmetic, 1.0, self._size), self._xhat)
        # Kernels expand sum(g * xhat) to (sum(g * x) - mean * sum(g)) * rstd, which cancels.
        self._offset = 2 * np.abs(normalized.moments.mean) * normalized.largest_rstd

    def of_x(
        self, gamma: Array | None, gamma_offset: float, group: Reduction, centred: bool
    ) -> Estimate:
        arithmetic, xhat, size = self._arithmetic, self._xhat, self._size
        gain = np.ones(1) if gamma is None else gamma_offset + gamma
        g = self._dy * gain
        g_size = np.abs(g)
        per_dy = (arithmetic.unit + arithmetic.storage_unit) * np.abs(gain)
        if gamma is not None:
            per_dy += total(tuple(gamma_terms(gamma, gamma_offset, np.ones(1), arithmetic)), gain)
        g_error = self._dy_size * per_dy
        g_error += arithmetic.storage_underflow
        if self._dy_error is not None:
            g_error += self._dy_error * np.abs(gain)
        depth = np.minimum(arithmetic.depth(group), self._additions(group))
        summing = arithmetic.growths(depth + 4 + arithmetic.division_excess)

        mean_size = group.mean(g_size) if centred else 0.0
        shift = group.mean(g) if centred else np.zeros(1)
        shift_error = summing * mean_size + group.mean(g_error) if centred else 0.0
        slope = group.mean(g, xhat)
        slope_error = summing * (group.mean(g_size, size) + self._offset * mean_size)
        slope_error += group.mean(g_size, self._xhat_error) + group.mean(g_error, size)
        rstd, largest = self._normalized.rstd, self._normalized.largest_rstd
        dx = g
        dx -= shift
        dx -= xhat * slope
        dx *= rstd
        parts = g_size
        parts += np.abs(shift)
        parts += size * np.abs(slope)
        dx_size, products = np.abs(dx), arithmetic.growth(6 + arithmetic.division_excess)
        stored = arithmetic.storage_unit
        terms = (
            Term("dy * gamma", largest, g_error),
            Term("mean of dy * gamma", largest * shift_error),
            Term("mean of dy * gamma * xhat", largest * slope_error, size),
            Term("xhat", largest * (np.abs(slope) + slope_error), self._xhat_error),
            Term("subtractions and products", largest * products, parts),
            Term("reciprocal root", self._normalized.rstd_error, dx_size),
            Term("rstd in the storage type", stored, dx_size, unbiased=True),
            # The last part of dx holds xhat twice, and so rstd twice more.
            Term("rstd in the storage type", 2 * stored * largest * np.abs(slope), size, True),
        )
        return Estimate(dx, terms, rstd * parts, rstd / 16, _finite(dx))

    def of_gamma(self, batch: Reduction, group: Reduction) -> Estimate:
        arithmetic, normalized, dy_size = self._arithmetic, self._normalized, self._dy_size
        addends = self._dy * self._xhat
        value, sizes = batch.sum(addends), batch.sum(dy_size, self._size)
        additions = self._additions(batch)
        # The errors of the statistics are common to a group, so its addends may cancel them.
        both = Reduction(batch.case, "".join(a for a in batch.letters if a in group.letters))
        shift = normalized.moments.mean_error * normalized.largest_rstd
        groups = Reduction(batch.case, "".join(a for a in batch.letters if a not in group.letters))
        by_mean = groups.sum(np.abs(both.sum(self._dy)), _common(shift, both))
        by_rstd = groups.sum(np.abs(both.sum(addends)), _common(normalized.rstd_error, both))
        own = total(normalized.rounding_terms(arithmetic, 1.0, self._size), self._xhat)
        offsets = batch.sum(dy_size, self._offset)
        signed = batch.sum(self._dy, np.copysign(self._offset, normalized.moments.mean))
        weights = batch.sum(dy_size)
        underflows = weights + np.where(weights > 0, additions + 1, 0)
        # The roundings that really occur are followed as if the half type had no subnormals.
        underflow = arithmetic.storage_underflow * (2 if arithmetic.storage_type else 1)
        terms = [
            Term("mean and rstd", by_mean + by_rstd),
            Term("xhat", batch.sum(dy_size, own) + arithmetic.growth(4) * (sizes + offsets)),
            Term("sum", self._sum_error(value, sizes, batch, additions)),
            Term("sum in expanded form", self._sum_error(signed, offsets, batch, additions)),
            Term("underflow", underflow, underflows),
        ]
        if arithmetic.storage_type:
            found = stored_addends_error(self._dy, normalized, self._xhat_error, batch, arithmetic)
            worst = 3 * arithmetic.storage_unit * sizes
            terms.append(Term("addends in the storage type", np.fmin(found, worst)))
        if self._dy_error is not None:
            terms.append(Term("rounding of the input", batch.sum(self._dy_error, self._size)))
        at_zero = np.sqrt(batch.sum(self._dy, self._dy)) / 16
        return _summed(value, batch.sum(addends, addends), terms, at_zero)

    def of_beta(self, batch: Reduction) -> Estimate:
        value, sizes = batch.sum(self._dy), batch.sum(self._dy_size)
        terms = [Term("sum", self._sum_error(value, sizes, batch, self._additions(batch)))]
        if self._dy_error is not None:
            terms.append(Term("rounding of the input", batch.sum(self._dy_error)))
        return _summed(value, batch.sum(self._dy, self._dy), terms, np.ones(1) / 16)

    def _additions(self, reduction: Reduction) -> Array:
        """How many in each sum can round: adding a zero is exact."""
        additions: Array = np.maximum(reduction.count_nonzero(self._dy) - 1, 0)
        return additions

    def _sum_error(self, value: Array, sizes: Array, batch: Reduction, additions: Array) -> Array:
        """No partial sum exceeds the larger of the positive and the negative addends' totals."""
        growths = self._arithmetic.growths
        by_depth = self._arithmetic.growth(self._arithmetic.depth(batch)) * sizes
        error: Array = np.minimum(by_depth, growths(additions) * (sizes + np.abs(value)) / 2)
        return error


def _common(error: Amount, within: Reduction) -> Amount:
    """Only the statistics of a wrong formula, taken over other axes, differ within a group."""
    return error if isinstance(error, float) else np.max(error, within.positions, keepdims=True)


def _summed(value: Array, squares: Array, terms: list[Term], at_zero: Amount) -> Estimate:
    # A sum that happens to cancel still has the size of a random walk over its addends.
    magnitude = np.maximum(np.abs(value), np.sqrt(squares))
    return Estimate(value, tuple(terms), magnitude, at_zero, np.isfinite(value))


def _finite(values: Array) -> Array | bool:
    finite = np.isfinite(values)
    return True if finite.all() else finite
