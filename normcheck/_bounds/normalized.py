"""(x - mean) * rstd, and gamma and beta applied to it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from normcheck._bounds.arithmetic import Arithmetic
from normcheck._bounds.estimate import Amount, Estimate, Term
from normcheck._bounds.moments import Moments
from normcheck._core.dtypes import Array
from normcheck._core.lazy import lazy

# Below this many values of gamma, their roundings do not average out.
_MANY_PARAMETERS = 64


@dataclass(frozen=True)
class Normalized:
    moments: Moments
    rstd: Array
    rstd_errors: dict[str, Amount]  # relative
    divisors: tuple[Array, Array] | None = None  # the least and the most that a kernel's may be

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
    def judged(self) -> Array:
        """Where the root's argument is zero, x / 0 and x * inf are equally right."""
        return np.asarray(self.moments.judged & ~np.isinf(self.rstd))

    def terms(self, arithmetic: Arithmetic, gain: Amount, magnitude: Array) -> tuple[Term, ...]:
        """The errors of `value * gamma`, given |gamma| and |value * gamma|."""
        terms = [Term(name, error, magnitude) for name, error in self.rstd_errors.items()]
        if isinstance(self.moments.mean, np.ndarray):
            terms.insert(0, Term("mean", self.moments.mean_error * self.largest_rstd, gain))
        return (*terms, *self.rounding_terms(arithmetic, gain, magnitude))

    def rounding_terms(
        self, arithmetic: Arithmetic, gain: Amount, magnitude: Array
    ) -> tuple[Term, ...]:
        """Those of the errors that differ from one element of a group to the next."""
        moments, rstd = self.moments, self.largest_rstd
        products = arithmetic.growth(3) * (1 + self.rstd_error)
        terms = [Term("subtraction and products", products, magnitude)]
        if isinstance(moments.mean, np.ndarray):
            # x * a + b rounds x * a and mean * a thrice each, and |x| <= |x - mean| + |mean|.
            folded = 2 * arithmetic.growth(3) * np.abs(moments.mean) * rstd
            terms.append(Term("folded scale and shift", folded, gain))
            terms.append(Term("folded scale and shift", products, magnitude))
        if moments.noise is not None:
            terms.append(Term("rounding of the input", moments.noise * rstd, gain))
        return tuple(terms)


def normalize(moments: Moments, epsilon: float, arithmetic: Arithmetic) -> Normalized:
    """Divide by sqrt(variance + epsilon)."""
    variance, error = moments.variance, moments.variance_error
    kept = arithmetic.statistics_type
    # Rounding epsilon, adding it, and keeping the variance and the sum.
    slack = 2 * (arithmetic.unit + arithmetic.statistics_unit)
    least = (np.maximum(variance - error, 0) + epsilon) * (1 - slack) - arithmetic.underflow(kept)
    most = (variance + error + epsilon) * (1 + slack) + arithmetic.underflow(kept)
    least, most = np.maximum(least, 0), np.where(most < kept.highest, most, np.inf)
    roots = (np.sqrt(variance + epsilon), np.sqrt(least), np.sqrt(most))
    return divide(moments, roots, epsilon, arithmetic)


def divide(
    moments: Moments, divisors: tuple[Array, Array, Array], epsilon: float, arithmetic: Arithmetic
) -> Normalized:
    """Divide by the first of `divisors`, which a kernel knows to lie between the other two."""
    exact, least, most = divisors
    drift = np.maximum(exact / least - 1, 1 - exact / most)
    root = arithmetic.root_error + arithmetic.underflow(arithmetic.statistics_type) * exact
    errors: dict[str, Amount] = {"variance": drift, "reciprocal root": root * (1 + drift)}
    if epsilon <= arithmetic.underflow(arithmetic.statistics_type):
        # Nothing keeps a sound kernel from dividing by zero here.
        moments = replace(moments, judged=moments.judged & (least != 0))
    return Normalized(moments, 1 / exact, errors, (least, most))


def corners(
    moments: Moments, least: Array, most: Array, arithmetic: Arithmetic
) -> Iterator[Normalized]:
    """With the mean and the divisor at the ends of their ranges, where they have no error left."""
    tiny = arithmetic.underflow(arithmetic.statistics_type)
    lowest = np.maximum((1 - arithmetic.root_error) / most - tiny, 0)
    highest = (1 + arithmetic.root_error) / least + tiny
    centred = isinstance(moments.mean, np.ndarray)
    for shift in (-moments.mean_error, moments.mean_error) if centred else (0.0,):
        mean, deviation = moments.mean + shift, moments.deviation - shift
        moved = replace(moments, mean=mean, deviation=deviation, mean_error=0.0)
        yield Normalized(moved, lowest, {})
        yield Normalized(moved, highest, {})


def affine(
    normalized: Normalized,
    arithmetic: Arithmetic,
    gamma: Array | None = None,
    beta: Array | None = None,
    gamma_offset: float = 0.0,
) -> Estimate:
    """normalized * (gamma_offset + gamma) + beta"""
    gain: Amount = 1.0
    core = normalized.value
    if gamma is not None:
        core, gain = core * (gamma_offset + gamma), np.abs(gamma_offset + gamma)
    magnitude = np.abs(core)
    terms = [*normalized.terms(arithmetic, gain, magnitude)]
    if arithmetic.storage_type:
        rounding = arithmetic.storage_roundings * arithmetic.storage_unit
        terms.append(Term("gamma in the storage type", rounding, magnitude, unbiased=True))
    underflow = arithmetic.storage_underflow
    terms.append(Term("underflow", underflow * (1 + gain)))
    if gamma is not None:
        terms += gamma_terms(gamma, gamma_offset, normalized.value, arithmetic)
    if beta is not None:
        shift_error = (arithmetic.unit + arithmetic.parameter_unit) * np.abs(beta)
        terms.append(Term("beta", shift_error + underflow))
    value = core if beta is None else core + beta
    return Estimate(value, tuple(terms), magnitude, gain / 16, normalized.judged)


def gamma_terms(gamma: Array, offset: float, operand: Array, arithmetic: Arithmetic) -> list[Term]:
    """The error of `operand * (offset + gamma)` that comes from the second factor itself."""
    if not (arithmetic.parameter_unit or offset or arithmetic.flushes):
        return []
    error = arithmetic.parameter_unit * np.abs(gamma)
    error += arithmetic.storage_underflow
    if offset:
        # Either the factor is rounded, or the products in operand * offset + operand * gamma.
        error += arithmetic.unit * (abs(offset) + np.abs(gamma))
        error += arithmetic.storage_unit * np.maximum(np.abs(offset + gamma), np.abs(gamma))
    unbiased = arithmetic.storage_type is not None and np.unique(gamma).size >= _MANY_PARAMETERS
    return [Term("rounding of gamma", error, np.abs(operand), unbiased)]
