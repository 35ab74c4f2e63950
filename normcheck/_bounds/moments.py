"""Mean and variance, and how far a sound kernel's may be from them."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from normcheck._bounds.arithmetic import Arithmetic
from normcheck._bounds.estimate import Amount
from normcheck._bounds.ledger import may_hold
from normcheck._bounds.reduction import Reduction
from normcheck._core.dtypes import FLOAT64, Array


class Operand(NamedTuple):
    """The values whose statistics are taken."""

    x: Array
    noise: Array | None  # how far each may be off before anything is computed
    nonzero: Array  # false where every kernel has an exact zero


@dataclass(frozen=True)
class Moments:
    """Without centring, `mean` is zero and `variance` is the mean or the sum of the squares."""

    operand: Operand
    mean: Amount
    variance: Array
    deviation: Array  # x - mean
    mean_error: Amount = 0.0
    variance_error: Amount = 0.0
    judged: Array | bool = True
    variance_loss: Amount | None = None  # how far it may fall, if less far than it may rise

    def replaced(self, mean: Amount | None, variance: Array | None) -> "Moments":
        """Return these with a wrong formula's statistics. The variance's error grows with it."""
        # Statistics over other axes get the groups' axes too, which their errors have.
        moments, zeros = self, np.zeros(self.variance.shape)
        if mean is not None:
            moments = replace(self, mean=mean + zeros, deviation=self.operand.x - mean)
        if variance is None:
            return moments
        variance = variance + zeros
        growth = np.fmax(np.nan_to_num(variance / self.variance, posinf=1.0), 1.0)
        return replace(moments, variance=variance, variance_error=self.variance_error * growth)


def centred_moments(operand: Operand, reduction: Reduction, arithmetic: Arithmetic) -> Moments:
    x, noise, nonzero = operand
    depth_without_zeros = arithmetic.depth_of_mean(reduction, nonzero)
    mean = reduction.mean(x)
    deviation = x - mean
    if arithmetic.case.dtype == FLOAT64:
        # Only here can the reference's own sum be inexact for a constant group.
        residue = reduction.mean(deviation)
        mean, deviation = mean + residue, deviation - residue
    distance = np.abs(deviation)
    spread = reduction.mean(distance)
    variance = reduction.mean(np.square(distance, out=distance))
    offset, std = np.abs(mean), np.sqrt(variance)
    depth, average_depth = arithmetic.depth(reduction), arithmetic.average_depth(reduction)
    growth, division = arithmetic.growth, arithmetic.division_excess

    # A partial sum of k elements is at most k |mean| plus half the total of all distances.
    mean_error = growth(average_depth + 3 + division) * (offset + spread)
    mean_error += growth(4.25 + 1.42 * division) * std
    # The sum of squares; then Welford's update, where each rounding of the running mean acts
    # as a shift of the elements seen so far.
    steps = 5 + division + min(2 * reduction.count, 17) * (1 + division / 3)
    rise = growth(depth + average_depth + steps) * variance
    # Roundings that lose do not compound.
    fall = ((depth + steps) * arithmetic.unit + growth(average_depth)) * variance
    variance_error = 2 * offset * (growth(average_depth) * spread + growth(1) * std)
    largest_sum = variance
    if arithmetic.one_pass:
        # The squares are taken about zero or about one of the elements.
        origin = np.maximum(offset, np.sqrt(reduction.max(distance)))
        largest_sum = variance + origin**2
        variance_error += growth(depth + 5 + division) * largest_sum
        averaging = growth(average_depth + 4 + division)
        mean_error += averaging * (origin - offset)
        variance_error += 2 * origin * averaging * (origin + spread)
    mean_error += arithmetic.statistics_unit * offset
    mean_error += arithmetic.underflow(arithmetic.statistics_type)
    mean_error += average_depth * arithmetic.underflow(arithmetic.accumulator)  # Welford's steps
    if noise is not None:
        mean_error += reduction.mean(noise)
    if may_hold(np.less(depth_without_zeros, depth)):
        # Each leading zero adds the square of the mean. An addition errs by no more than its
        # smaller operand, so all of those together cost at most their total.
        zeros = (offset + mean_error) ** 2 * (1 + 2 * growth(depth + average_depth))
        sparse = growth(2 * depth_without_zeros + steps) * variance + zeros
        rise, fall = np.minimum(rise, sparse), np.minimum(fall, sparse)
    variance_error += mean_error**2
    variance_error += _outside_sums(variance, largest_sum, reduction, arithmetic, noise)
    # Where the squares overflow, Welford's update takes one infinity from another.
    overflows = variance * reduction.count > arithmetic.highest
    judged = _judged(x, np.where(overflows, np.inf, variance), reduction, nan_spreads=True)
    error, loss = variance_error + rise, variance_error + fall
    return Moments(operand, mean, variance, deviation, mean_error, error, judged, loss)


def square_moments(
    operand: Operand, reduction: Reduction, arithmetic: Arithmetic, averages: bool
) -> Moments:
    """The mean of the squares if it `averages`, and otherwise their sum."""
    x, noise, nonzero = operand
    depth = (arithmetic.depth_of_mean if averages else arithmetic.depth_of_sum)(reduction, nonzero)
    squares = reduction.mean(np.square(x))
    growth = arithmetic.growth(depth + 4 + arithmetic.division_excess)
    outside = _outside_sums(squares, squares, reduction, arithmetic, noise)
    if not averages:
        squares, outside = squares * reduction.count, outside * reduction.count
        outside += arithmetic.underflow(arithmetic.statistics_type)
    # A rounding to nearest divides by at most 1 + unit.
    error, loss = growth * squares + outside, growth / (1 + growth) * squares + outside
    judged = _judged(x, squares, reduction, nan_spreads=False)
    return Moments(operand, 0.0, squares, x, 0.0, error, judged, loss)


def _outside_sums(
    variance: Array,
    largest_mean: Array,
    reduction: Reduction,
    arithmetic: Arithmetic,
    noise: Array | None,
) -> Array:
    """The variance's error from noisy inputs and from the limits of the number range."""
    error = np.where(largest_mean * reduction.count < arithmetic.accumulator.highest, 0.0, np.inf)
    error += 2 * arithmetic.underflow(arithmetic.accumulator)
    if noise is not None:
        power = reduction.mean(np.square(noise))
        error += 2 * np.sqrt(variance * power) + power
    return error


def _judged(x: Array, variance: Array, reduction: Reduction, nan_spreads: bool) -> Array | bool:
    """A NaN must show. What an infinity does to its group depends on the order of operations."""
    finite = np.isfinite(variance)
    if finite.all():
        return True
    # max(variance, 0) or max(norm, epsilon) may drop a NaN; only a NaN mean always spreads it.
    missing = np.isnan(x)
    return np.asarray(finite | (reduction.max(missing) if nan_spreads else missing))
