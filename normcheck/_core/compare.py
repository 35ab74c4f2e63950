"""The one element-wise comparison, for verify and for diff.

It works in float64. `_diff/measuring.py` brings values of any other type to that form first.
"""

import math
from dataclasses import dataclass

import numpy as np

from normcheck._core.dtypes import Array, DType
from normcheck._core.lazy import lazy


@dataclass(frozen=True)
class Comparison:
    """The errors of some elements, in arrays of one shape."""

    actual: Array
    expected: Array
    allowed: Array  # NaN where nothing is judged
    error: Array  # absolute; infinite where a NaN or an infinity meets another value
    ratio: Array  # error over allowed error; above 1 is a violation
    unit: DType  # whose spacing is an ulp
    size: Array  # the values at which ulps are taken

    @lazy
    def ulps(self) -> Array:
        return self.error_over(self.unit.spacing(self.size))

    @lazy
    def largest_error(self) -> float:
        return float(self.error.max(initial=0))

    @lazy
    def largest_ratio(self) -> float:
        return float(self.ratio.max(initial=0))

    @lazy
    def unmatched(self) -> Array:
        """Marks the elements that no tolerance would admit, such as a NaN on one side."""
        return np.asarray(np.isinf(self.error) & ~self.too_far_apart)

    @lazy
    def too_far_apart(self) -> Array:
        """Marks the elements where both values are finite, but their difference is not."""
        return np.asarray(
            np.isinf(self.error) & np.isfinite(self.actual) & np.isfinite(self.expected)
        )

    def error_over(self, divisor: Array) -> Array:
        """Divide the errors, also those that are too large for float64 themselves."""
        with np.errstate(all="ignore"):
            quotient = self.error / divisor
            if math.isinf(self.largest_error):
                halved = np.abs(self.actual / 2 - self.expected / 2) / divisor
                quotient = np.where(self.too_far_apart, 2 * halved, quotient)
        return quotient

    def worst(self) -> int:
        """Find the position of the largest ratio. If that is 0 or infinite, the error decides."""
        if self.largest_ratio in (0, math.inf):
            return int(np.where(self.ratio == self.largest_ratio, self.error, -1.0).argmax())
        return int(self.ratio.argmax())


def compare(
    actual: Array,
    expected: Array,
    allowed: Array,
    unit: DType,
    exact: bool = False,
    may_overflow: bool = False,
) -> Comparison:
    """Compare two arrays.

    `exact` demands equal bits. `may_overflow` admits an infinity where the answer, within its
    allowed error, is beyond the range of `unit`.
    """
    error, ratio = error_ratio(actual, expected, allowed)
    if exact:
        ratio = np.where(unequal_bits(actual, expected), np.inf, 0.0)
    elif may_overflow and ratio.max() > 1:
        excused = overflows(actual, expected, allowed, unit)
        error, ratio = np.where(excused, 0.0, error), np.where(excused, 0.0, ratio)
    return Comparison(actual, expected, allowed, error, ratio, unit, size=expected)


def overflows(actual: Array, expected: Array, allowed: Array, dtype: DType) -> Array:
    """Mark the infinities and largest values that are right, as the answer may leave the range."""
    if dtype.is_quantized:
        return np.zeros(actual.shape, bool)
    size = np.abs(expected)
    with np.errstate(all="ignore"):
        may_leave = (size + np.minimum(allowed, size) > dtype.highest) & np.isfinite(size)
        return np.asarray(may_leave & (actual * np.sign(expected) >= dtype.highest))


def error_ratio(actual: Array, expected: Array, allowed: Array | float) -> tuple[Array, Array]:
    """Give each element's absolute error, and its share of the allowed error.

    NaN equals only NaN, and an infinity only the same infinity: any other pairing is infinitely
    wrong whatever is allowed. Where `allowed` is NaN nothing is judged, and both results are 0.
    """
    with np.errstate(all="ignore"):
        error = np.asarray(np.abs(np.subtract(actual, expected, dtype=np.float64)))
        ratio = np.asarray(error / allowed)
        if ratio.size == 0 or np.isfinite(ratio.max()):
            return error, ratio
        both_finite = np.isfinite(actual) & np.isfinite(expected)
        same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
        ignored = same | np.isnan(allowed)
        ratio = np.where(both_finite, np.nan_to_num(ratio, nan=0.0, posinf=np.inf), np.inf)
        error = np.where(both_finite, error, np.inf)
    return np.where(ignored, 0.0, error), np.where(ignored, 0.0, ratio)


def unequal_bits(a: Array, b: Array) -> Array:
    """Mark where floats differ in value or in the sign of zero. Any NaN equals any NaN."""
    differs = (a != b) | (np.signbit(a) != np.signbit(b))
    return np.asarray(differs & ~(np.isnan(a) & np.isnan(b)))
