"""Element-wise comparison, shared by verify and diff."""

import numpy as np

from normcheck._core.dtypes import Array


def error_ratio(actual: Array, expected: Array, allowed: Array | float) -> tuple[Array, Array]:
    """Each element's absolute error, and its share of the allowed error; above 1 is a violation.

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
    """Where two float arrays differ in value or in the sign of zero. Any NaN equals any NaN."""
    differs = (a != b) | (np.signbit(a) != np.signbit(b))
    return np.asarray(differs & ~(np.isnan(a) & np.isnan(b)))


def worst_position(error: Array, ratio: Array) -> tuple[int, ...]:
    """The index of the largest ratio; among infinite ones, of the largest error."""
    flat = int(ratio.argmax())
    if np.isinf(ratio.flat[flat]):
        flat = int(np.where(np.isinf(ratio), error, -1.0).argmax())
    return tuple(int(position) for position in np.unravel_index(flat, ratio.shape))
