"""Mean and variance, and how far a sound kernel's may be from them."""

from dataclasses import dataclass, replace

import numpy as np

from normcheck._bounds.arithmetic import Arithmetic
from normcheck._bounds.estimate import Amount
from normcheck._bounds.reduction import Reduction
from normcheck._core.dtypes import FLOAT64, Array


@dataclass(frozen=True)
class Moments:
    """Without centring, `mean` is zero and `variance` is the mean square."""

    mean: Amount
    variance: Array
    deviation: Array  # x - mean
    mean_error: Amount = 0.0
    variance_error: Amount = 0.0
    noise: Array | None = None  # how far each x may be off before anything is computed
    judged: Array | bool = True
    variance_loss: Amount | None = None  # how far it may fall, if less far than it may rise

    def replaced(self, x: Array, mean: Amount | None, variance: Array | None) -> "Moments":
        """With other statistics of `x`. A larger variance has a larger error."""
        moments = self if mean is None else replace(self, mean=mean, deviation=x - mean)
        if variance is None:
            return moments
        growth = np.fmax(np.nan_to_num(variance / self.variance, posinf=1.0), 1.0)
        return replace(moments, variance=variance, variance_error=self.variance_error * growth)


def centred_moments(
    x: Array, reduction: Reduction, arithmetic: Arithmetic, noise: Array | None
) -> Moments:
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
    depth, mean_depth = arithmetic.depth(reduction), arithmetic.mean_depth(reduction)
    growth, division = arithmetic.growth, arithmetic.division_excess

    # A partial sum of k elements is at most k |mean| plus half the total of all distances.
    mean_error = growth(mean_depth + 3 + division) * (offset + spread)
    mean_error += growth(4.25 + 1.42 * division) * std
    # The sum of squares; then Welford's update, where each rounding of the running mean acts
    # as a shift of the elements seen so far.
    steps = 5 + division + min(2 * reduction.count, 17) * (1 + division / 3)
    rise = growth(depth + mean_depth + steps) * variance
    # Roundings that lose do not compound.
    fall = ((depth + steps) * arithmetic.unit + growth(mean_depth)) * variance
    variance_error = 2 * offset * (growth(mean_depth) * spread + growth(1) * std)
    largest_sum = variance
    if arithmetic.one_pass:
        # The squares are taken about zero or about one of the elements.
        origin = np.maximum(offset, np.sqrt(reduction.max(distance)))
        largest_sum = variance + origin**2
        variance_error += growth(depth + 5 + division) * largest_sum
        averaging = growth(mean_depth + 4 + division)
        mean_error += averaging * (origin - offset)
        variance_error += 2 * origin * averaging * (origin + spread)
    mean_error += arithmetic.statistics_unit * offset
    mean_error += arithmetic.underflow(arithmetic.statistics_type)
    mean_error += mean_depth * arithmetic.underflow(arithmetic.accumulator)  # Welford's steps
    if noise is not None:
        mean_error += reduction.mean(noise)
    variance_error += mean_error**2
    variance_error += _outside_sums(variance, largest_sum, reduction, arithmetic, noise)
    judged = _judged(x, variance, reduction, nan_spreads=True)
    error, loss = variance_error + rise, variance_error + fall
    return Moments(mean, variance, deviation, mean_error, error, noise, judged, loss)


def square_moments(
    x: Array, reduction: Reduction, arithmetic: Arithmetic, noise: Array | None
) -> Moments:
    mean_square = reduction.mean(np.square(x))
    growth = arithmetic.growth(arithmetic.depth(reduction) + 4 + arithmetic.division_excess)
    outside = _outside_sums(mean_square, mean_square, reduction, arithmetic, noise)
    # A rounding to nearest divides by at most 1 + unit.
    error, loss = growth * mean_square + outside, growth / (1 + growth) * mean_square + outside
    judged = _judged(x, mean_square, reduction, nan_spreads=False)
    return Moments(0.0, mean_square, x, 0.0, error, noise, judged, loss)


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
