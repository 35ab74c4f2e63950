"""(x - mean) * rstd, which is the heart of every norm, and how far a sound kernel may be from it.

A `Norm` says what is computed. It takes the `Moments` of some values, which are their mean and
variance with the errors of both. From those it gives the `Normalized` result.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from normcheck._bounds.arithmetic import Arithmetic
from normcheck._bounds.reduction import Amount, Reduction
from normcheck._bounds.values import ROUNDED, Term
from normcheck._core.dtypes import FLOAT64, Array
from normcheck._core.lazy import lazy

# From the variance and epsilon to what x is divided by. It never falls as either of them rises.
Divisor: TypeAlias = Callable[[Array, float], Array]


def root_of_sum(variance: Array, epsilon: float) -> Array:
    return np.sqrt(np.maximum(variance + epsilon, 0))


# The ways to keep the divisor of an L2 norm from zero, given the sum of the squares.
L2_DIVISORS: dict[str, Divisor] = {
    "max_norm": lambda squares, epsilon: np.maximum(np.sqrt(squares), epsilon),
    "max_square": lambda squares, epsilon: np.sqrt(np.maximum(squares, epsilon)),
    "add": root_of_sum,
}


class Moments(NamedTuple):
    """Without centring, `mean` is zero and `variance` is the mean or the sum of the squares."""

    x: Array
    noise: Array | None  # how far each element of x may be off before anything is computed
    mean: Amount
    variance: Array
    deviation: Array  # x - mean
    mean_error: Amount
    variance_error: Amount
    variance_loss: Amount  # how far it may fall, which is less far than it may rise
    judged: Array | bool = True

    def replaced(self, mean: Amount | None, variance: Array | None) -> "Moments":
        """Return these with a wrong formula's statistics. The variance's error grows with it."""
        # Statistics over other axes get the groups' axes too, which their errors have.
        moments, zeros = self, np.zeros(self.variance.shape)
        if mean is not None:
            moments = self._replace(mean=mean + zeros, deviation=self.x - mean)
        if variance is None:
            return moments
        variance = variance + zeros
        growth = np.fmax(np.nan_to_num(variance / self.variance, posinf=1.0), 1.0)
        return moments._replace(variance=variance, variance_error=self.variance_error * growth)


@dataclass(eq=False)
class Norm:
    """One way to normalize, in one case."""

    group: Reduction
    epsilon: float
    arithmetic: Arithmetic
    centred: bool  # otherwise the mean is zero
    averages: bool = True  # otherwise the squares are only summed
    measures: bool = True  # otherwise the statistics are given
    divisor: Divisor = root_of_sum

    def moments(self, x: Array, noise: Array | None, nonzero: Array) -> Moments:
        """`nonzero` is false where every kernel has an exact zero in x."""
        return (self._centred_moments if self.centred else self._square_moments)(x, noise, nonzero)

    def _centred_moments(self, x: Array, noise: Array | None, nonzero: Array) -> Moments:
        group, arithmetic = self.group, self.arithmetic
        growth, division = arithmetic.growth, arithmetic.division_excess
        depth = arithmetic.depth(group)
        depth_without_zeros = arithmetic.depth_of_mean(group, nonzero)
        # On average over the addends, no tree is deeper than a running sum.
        average_depth = min(depth, (group.count + 1) / 2)
        mean = group.mean(x)
        deviation = x - mean
        if arithmetic.case.dtype == FLOAT64:
            # Only here can the reference's own sum be inexact for a constant group.
            residue = group.mean(deviation)
            mean, deviation = mean + residue, deviation - residue
        distance = np.abs(deviation)
        spread = group.mean(distance)
        variance = group.mean(np.square(distance, out=distance))
        offset, std = np.abs(mean), np.sqrt(variance)

        # A partial sum of k elements is at most k |mean| plus half the total of all distances.
        mean_error = growth(average_depth + 3 + division) * (offset + spread)
        mean_error += growth(4.25 + 1.42 * division) * std
        # The sum of squares; then Welford's update, where each rounding of the running mean acts
        # as a shift of the elements seen so far.
        steps = 5 + division + min(2 * group.count, 17) * (1 + division / 3)
        rise = growth(depth + average_depth + steps) * variance
        # Roundings that lose do not compound.
        fall = ((depth + steps) * arithmetic.unit + growth(average_depth)) * variance
        error = 2 * offset * (growth(average_depth) * spread + growth(1) * std)
        largest_sum = variance
        if arithmetic.one_pass:
            # The squares are taken about zero or about one of the elements.
            origin = np.maximum(offset, np.sqrt(group.max(distance)))
            largest_sum = variance + origin**2
            error += growth(depth + 5 + division) * largest_sum
            averaging = growth(average_depth + 4 + division)
            mean_error += averaging * (origin - offset)
            error += 2 * origin * averaging * (origin + spread)
        mean_error += arithmetic.statistics_unit * offset + arithmetic.statistics_underflow
        mean_error += average_depth * arithmetic.accumulator_underflow  # in Welford's steps
        if noise is not None:
            mean_error += group.mean(noise)
        if not isinstance(depth_without_zeros, float):  # it differs from group to group
            # Each leading zero adds the square of the mean. An addition errs by no more than its
            # smaller operand, so all of those together cost at most their total.
            zeros = (offset + mean_error) ** 2 * (1 + 2 * growth(depth + average_depth))
            sparse = growth(2 * depth_without_zeros + steps) * variance + zeros
            rise, fall = np.minimum(rise, sparse), np.minimum(fall, sparse)
        error += mean_error**2
        error += self._outside_sums(variance, largest_sum, noise)
        # Where the squares overflow, Welford's update takes one infinity from another.
        judged = self._judged(x, variance * group.count <= arithmetic.highest)
        errors = mean_error, error + rise, error + fall
        return Moments(x, noise, mean, variance, deviation, *errors, judged)

    def _square_moments(self, x: Array, noise: Array | None, nonzero: Array) -> Moments:
        group, arithmetic = self.group, self.arithmetic
        depth_of = arithmetic.depth_of_mean if self.averages else arithmetic.depth_of_sum
        growth = arithmetic.growth(depth_of(group, nonzero) + 4 + arithmetic.division_excess)
        squares = group.mean(np.square(x))
        outside = self._outside_sums(squares, squares, noise)
        if not self.averages:
            squares = squares * group.count
            outside = outside * group.count + arithmetic.statistics_underflow
        # A rounding to nearest divides by at most 1 + unit.
        error, loss = growth * squares + outside, growth / (1 + growth) * squares + outside
        judged = self._judged(x, np.isfinite(squares))
        return Moments(x, noise, 0.0, squares, x, 0.0, error, loss, judged)

    def _outside_sums(self, variance: Array, largest_mean: Array, noise: Array | None) -> Array:
        """The variance's error from noisy inputs and from the limits of the number range."""
        is_in_range = largest_mean * self.group.count < self.arithmetic.accumulator.highest
        error = np.where(is_in_range, 2 * self.arithmetic.accumulator_underflow, np.inf)
        if noise is not None:
            power = self.group.mean(np.square(noise))
            error += 2 * np.sqrt(variance * power) + power
        return error

    def _judged(self, x: Array, is_finite: Array) -> Array | bool:
        """A NaN must show. What an infinity does to its group depends on the order of steps."""
        if is_finite.all():
            return True
        # max(variance, 0) or max(norm, epsilon) may drop a NaN; only a NaN mean always spreads it.
        return is_finite | (self.group.max(np.isnan(x)) if self.centred else np.isnan(x))

    def normalize(self, moments: Moments) -> "Normalized":
        arithmetic, exact = self.arithmetic, self.divisor(moments.variance, self.epsilon)
        least, most = self.divisors(moments, moments.variance_error)
        # The change at the ends of the range is not linearized, so it holds for any width.
        drift = np.maximum(exact / least - 1, 1 - exact / most)
        root = (arithmetic.root_error + arithmetic.statistics_underflow * exact) * (1 + drift)
        if self.epsilon <= arithmetic.statistics_underflow:
            # Nothing keeps a sound kernel from dividing by zero here.
            moments = moments._replace(judged=moments.judged & (least != 0))
        return Normalized(self, moments, 1 / exact, {"variance": drift, "reciprocal root": root})

    def divisors(self, moments: Moments, loss: Amount) -> tuple[Array, Array]:
        """The least and the most that a kernel divides by, if its variance may fall by `loss`."""
        arithmetic, largest = self.arithmetic, moments.variance + moments.variance_error
        # Epsilon and the sum are rounded, and they may be stored. The root halves those two errors.
        slack, tiny = arithmetic.unit + arithmetic.statistics_unit, arithmetic.statistics_underflow
        is_in_range = largest + self.epsilon < arithmetic.statistics_type.highest
        largest = np.where(is_in_range, largest, np.inf)
        least = self.divisor(np.maximum(moments.variance - loss, 0), self.epsilon - tiny)
        return least * (1 - slack), self.divisor(largest, self.epsilon + tiny) * (1 + slack)


@dataclass(eq=False)
class Normalized:
    """The result of a norm, with the statistics that its gradient and its bound are made from."""

    norm: Norm
    moments: Moments
    rstd: Array
    rstd_errors: dict[str, Amount]  # relative

    def __post_init__(self) -> None:
        self.rstd_error: Amount = sum(self.rstd_errors.values(), 0.0)
        self.largest_rstd: Array = self.rstd * (1 + self.rstd_error)

    @lazy
    def value(self) -> Array:
        return np.asarray(self.moments.deviation * self.rstd)

    def own_terms(self, size: Array) -> list[Term]:
        """The errors that differ from one element of a group to the next. `size` is |value|."""
        moments, rstd, growth = self.moments, self.largest_rstd, self.norm.arithmetic.growth
        most = 1 + self.rstd_error
        terms = [Term(ROUNDED, growth(1) * most, size)]
        if self.norm.centred:
            # x * a + b rounds x * a and mean * a thrice each, and |x| <= |x - mean| + |mean|.
            folded = 2 * growth(3) * np.abs(moments.mean) * rstd
            terms.append(Term("folded scale and shift", folded))
            terms.append(Term("folded scale and shift", growth(3) * most, size))
        if moments.noise is not None:
            terms.append(Term("rounding of the input", rstd, moments.noise))
        return terms

    def weight_of_products(self) -> tuple[Amount, Amount]:
        """What multiplies the sum of g * xhat in the gradient, and how far that is in doubt.

        An L2 norm whose floor is in force has no such term, and near the floor both are right.
        """
        norm, moments, arithmetic = self.norm, self.moments, self.norm.arithmetic
        if norm.divisor is root_of_sum:
            return 1 / norm.group.count if norm.averages else 1.0, 0.0
        floor = norm.divisor(np.zeros(()), norm.epsilon)
        root, most = np.sqrt(moments.variance), np.sqrt(moments.variance + moments.variance_error)
        reach = 2 * (most - root) + 2 * (arithmetic.root_error + arithmetic.storage_unit) * floor
        return np.where(root > floor, 1.0, 0.0), np.where(np.abs(root - floor) <= reach, 1.0, 0.0)

    def corners(self) -> Iterator["Normalized"]:
        """Yield the norm with its mean and its divisor at each end of their ranges, free of error.

        The result is linear in each of the two, so these enclose what any sound kernel gives.
        """
        norm, moments, arithmetic = self.norm, self.moments, self.norm.arithmetic
        least, most = norm.divisors(moments, moments.variance_loss)
        lowest = np.maximum((1 - arithmetic.root_error) / most - arithmetic.statistics_underflow, 0)
        highest = (1 + arithmetic.root_error) / least + arithmetic.statistics_underflow
        for shift in (-moments.mean_error, moments.mean_error) if norm.centred else (0.0,):
            mean, deviation = moments.mean + shift, moments.deviation - shift
            moved = moments._replace(mean=mean, deviation=deviation, mean_error=0.0)
            yield Normalized(norm, moved, lowest, {})
            yield Normalized(norm, moved, highest, {})
