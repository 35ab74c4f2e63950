"""(x - mean) * rstd, which is the heart of every norm, and its errors."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from normcheck._bounds.arithmetic import Arithmetic
from normcheck._bounds.estimate import Amount, Term
from normcheck._bounds.moments import Moments, Operand, centred_moments, square_moments
from normcheck._bounds.reduction import Reduction
from normcheck._core.dtypes import Array
from normcheck._core.lazy import lazy

# From the variance and epsilon to what x is divided by. It never falls as either of them rises.
Divisor: TypeAlias = Callable[[Array, float], Array]


def root_of_sum(variance: Array, epsilon: float) -> Array:
    root: Array = np.sqrt(np.maximum(variance + epsilon, 0))
    return root


@dataclass(frozen=True)
class Norm:
    """One way to normalize, in one case."""

    group: Reduction
    epsilon: float
    arithmetic: Arithmetic
    centred: bool  # otherwise the mean is zero
    averages: bool = True  # otherwise the squares are only summed
    measures: bool = True  # otherwise the statistics are given
    divisor: Divisor = root_of_sum

    def moments(self, operand: Operand) -> Moments:
        if self.centred:
            return centred_moments(operand, self.group, self.arithmetic)
        return square_moments(operand, self.group, self.arithmetic, self.averages)

    def normalize(self, moments: Moments) -> "Normalized":
        arithmetic, exact = self.arithmetic, self.divisor(moments.variance, self.epsilon)
        least, most = self.divisors(moments.variance, moments.variance_error)
        tiny = arithmetic.underflow(arithmetic.statistics_type)
        # The change at the ends of the range is not linearized, so it holds for any width.
        drift = np.maximum(exact / least - 1, 1 - exact / most)
        root = (arithmetic.root_error + tiny * exact) * (1 + drift)
        if self.epsilon <= tiny:
            # Nothing keeps a sound kernel from dividing by zero here.
            moments = replace(moments, judged=moments.judged & (least != 0))
        return Normalized(self, moments, 1 / exact, {"variance": drift, "reciprocal root": root})

    def divisors(self, variance: Array, error: Amount) -> tuple[Array, Array]:
        """The least and the most that a kernel divides by, if its variance is within `error`."""
        arithmetic, kept = self.arithmetic, self.arithmetic.statistics_type
        # Epsilon and the sum are rounded, and they may be stored. The root halves those two errors.
        slack, tiny = arithmetic.unit + arithmetic.statistics_unit, arithmetic.underflow(kept)
        largest = variance + error
        largest = np.where(largest + self.epsilon < kept.highest, largest, np.inf)
        least = self.divisor(np.maximum(variance - error, 0), self.epsilon - tiny)
        return least * (1 - slack), self.divisor(largest, self.epsilon + tiny) * (1 + slack)


@dataclass(frozen=True)
class Normalized:
    norm: Norm
    moments: Moments
    rstd: Array
    rstd_errors: dict[str, Amount]  # relative

    @lazy
    def value(self) -> Array:
        return np.asarray(self.moments.deviation * self.rstd)

    @lazy
    def rstd_error(self) -> Amount:
        return sum(self.rstd_errors.values(), 0.0)

    @lazy
    def largest_rstd(self) -> Array:
        return np.asarray(self.rstd * (1 + self.rstd_error))

    @property
    def judged(self) -> Array | bool:
        """Where the root's argument is zero, x / 0 and x * inf are equally right."""
        judged = np.asarray(self.moments.judged & ~np.isinf(self.rstd))
        return True if judged.all() else judged

    def common_terms(self, size: Array) -> list[Term]:
        """The errors of the statistics, which a whole group shares. `size` is that of `value`."""
        terms = [Term(name, error, size) for name, error in self.rstd_errors.items()]
        if self.norm.centred:
            terms.append(Term("mean", self.moments.mean_error * self.largest_rstd))
        return terms

    def own_terms(self, size: Array) -> list[Term]:
        """The errors that differ from one element of a group to the next."""
        moments, rstd, growth = self.moments, self.largest_rstd, self.norm.arithmetic.growth
        most = 1 + self.rstd_error
        terms = [Term("sums and products", growth(1) * most, size)]
        if self.norm.centred:
            # x * a + b rounds x * a and mean * a thrice each, and |x| <= |x - mean| + |mean|.
            folded = 2 * growth(3) * np.abs(moments.mean) * rstd
            terms.append(Term("folded scale and shift", folded))
            terms.append(Term("folded scale and shift", growth(3) * most, size))
        if moments.operand.noise is not None:
            terms.append(Term("rounding of the input", rstd, moments.operand.noise))
        return terms

    def corners(self) -> Iterator["Normalized"]:
        """Yield the norm with its mean and its divisor at each end of their ranges, free of error.

        The result is linear in each of the two, so these enclose what any sound kernel gives.
        """
        norm, moments, arithmetic = self.norm, self.moments, self.norm.arithmetic
        loss = moments.variance_error if moments.variance_loss is None else moments.variance_loss
        least = norm.divisors(moments.variance, loss)[0]
        most = norm.divisors(moments.variance, moments.variance_error)[1]
        tiny = arithmetic.underflow(arithmetic.statistics_type)
        lowest = np.maximum((1 - arithmetic.root_error) / most - tiny, 0)
        highest = (1 + arithmetic.root_error) / least + tiny
        for shift in (-moments.mean_error, moments.mean_error) if norm.centred else (0.0,):
            mean, deviation = moments.mean + shift, moments.deviation - shift
            moved = replace(moments, mean=mean, deviation=deviation, mean_error=0.0)
            yield Normalized(norm, moved, lowest, {})
            yield Normalized(norm, moved, highest, {})
