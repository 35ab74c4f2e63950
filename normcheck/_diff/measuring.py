"""The errors of blocks of values of any type, and the running figures over a tensor's blocks."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from normcheck._arrays.binary128 import PARTS, exact_gap, rounded
from normcheck._core.case import Tolerance
from normcheck._core.compare import Comparison, Tally, compare, error_ratio, unequal_bits
from normcheck._core.dtypes import FLOAT64, INT8, Array, DType
from normcheck._diff.results import Figures, Value, WorstElement

MEASURED_ELEMENTS = 1 << 14  # in one call, for its many arrays to stay in the processor's cache
LARGEST_EXACT_INTEGER = 2**53  # float64 holds every integer up to this


@dataclass(frozen=True)
class Criterion:
    """When two values count as alike."""

    tolerance: Tolerance
    unit: DType  # whose spacing is an ulp
    exact: bool = False


def measure(a: Array, b: Array, criterion: Criterion, stored: Array | None = None) -> Comparison:
    """Compare two flat arrays. `stored` allowed errors take the place of the tolerance."""
    tolerance, unit = criterion.tolerance, criterion.unit
    with np.errstate(all="ignore"):
        actual, expected, size = _in_float64(a, b)
        allowed = tolerance.allowed(size, unit) if stored is None else stored
        if stored is not None and np.isnan(stored).any():
            # Equal values need no judge.
            equal = error_ratio(actual, expected, 1.0)[0] == 0
            allowed = np.where(equal & np.isnan(stored), 0.0, stored)
        found = replace(compare(actual, expected, allowed, unit), size=size)
        if stored is None and math.isinf(found.largest_error):
            # The tolerance may overflow along with a - b; halves keep the proportions.
            halved = Tolerance(tolerance.atol / 2, tolerance.rtol / 2, tolerance.ulp / 2)
            shares = np.abs(actual / 2 - expected / 2) / halved.allowed(size, unit)
            np.copyto(found.ratio, shares, where=found.too_far_apart)
        if criterion.exact:
            found.ratio[_unequal_zeros(a, b) & (found.error == 0)] = np.inf
    return found


def relative_errors(found: Comparison) -> Array:
    return np.where(found.error > 0, found.error_over(found.size), 0.0)


def mismatches(unequal: Array) -> Comparison:
    """Make the comparison of values that are only equal or not, such as strings."""
    zeros = np.zeros(unequal.shape)
    return compare(np.where(unequal, np.inf, 0.0), zeros, zeros, INT8)


def _in_float64(a: Array, b: Array) -> tuple[Array, Array, Array]:
    """Return two float64 arrays that are as far apart as `a` and `b`, and |b| where that is finite.

    Mostly those are `a` and `b` themselves. For types that float64 cannot hold, they are the exact
    gap and zero.
    """
    if "c" in (a.dtype.kind, b.dtype.kind):
        both = (_in_float64(part(a), part(b)) for part in (np.real, np.imag))
        (*real, real_size), (*imaginary, imaginary_size) = both
        gap = np.hypot(*(error_ratio(x, y, 1.0)[0] for x, y in (real, imaginary)))
        size = np.fmin(np.hypot(real_size, imaginary_size), FLOAT64.highest)
        return gap, np.zeros(gap.shape), size
    actual, expected = (rounded(values).astype(np.float64, copy=False) for values in (a, b))
    size = np.abs(expected)
    size[~np.isfinite(size)] = 0.0
    if max(a.itemsize, b.itemsize) > 8:
        return exact_gap(a, b), np.zeros(a.shape), size
    if not (_is_long_integer(a) or _is_long_integer(b)):
        return actual, expected, size
    (a_high, a_low), (b_high, b_low) = _split(a), _split(b)
    return (a_high - b_high) + (a_low - b_low), np.zeros(a.shape), size


def _is_long_integer(values: Array) -> bool:
    return values.dtype.kind in "iu" and values.itemsize == 8


def _split(values: Array) -> tuple[Array, Array | float]:
    """Split each value into two float64 parts that add up to it exactly."""
    wide = values.astype(np.float64)
    if not _is_long_integer(values):
        return wide, 0.0
    low = np.where(np.abs(wide) >= LARGEST_EXACT_INTEGER, values & 2047, 0)  # 64 - 53 bits
    return (values - low).astype(np.float64), low.astype(np.float64)


def _unequal_zeros(a: Array, b: Array) -> Array:
    a, b = rounded(a), rounded(b)
    sides = (np.real, np.imag) if "c" in (a.dtype.kind, b.dtype.kind) else (np.real,)
    each = [unequal_bits(part(a).astype(np.float64), part(b).astype(np.float64)) for part in sides]
    return np.asarray(np.logical_or.reduce(each))


Locate: TypeAlias = Callable[[int], tuple[int, ...]]  # a position in a block, to a logical index

_LONGEST_TEXT = 200


class PairTally(Tally[WorstElement]):
    """The running figures of one pair of tensors: those of `verify`, and what `diff` adds."""

    def __init__(self) -> None:
        super().__init__()
        self.unjudged = 0
        self.relative = 0.0
        self.non_finite = np.zeros(4, np.int64)
        self.box = 0  # the number of the box being added
        self.worst_box = 0  # decides ties between processes

    def add_block(self, a: Array, b: Array, found: Comparison, locate: Locate) -> None:
        self.unjudged += int(np.count_nonzero(np.isnan(found.allowed)))
        self.non_finite += [*_count_non_finite(a), *_count_non_finite(b)]
        self.add(found, self.describer(a, b, found, locate))

    def add_extremes(self, found: Comparison, element_at: Callable[[int], WorstElement]) -> None:
        self.relative = max(self.relative, found.largest_matched(relative_errors(found)))
        earlier = self.worst
        super().add_extremes(found, element_at)
        if self.worst is not earlier:
            self.worst_box = self.box

    def add_suspects(
        self,
        a: Array,
        b: Array,
        at: Array,
        criterion: Criterion,
        locate: Locate,
        stored: Array | None = None,
    ) -> None:
        """Measure only the elements at the rising positions `at`, which may set a record."""
        a, b = a[at], b[at]
        found = measure(a, b, criterion, None if stored is None else stored[at])
        self.add_extremes(found, self.describer(a, b, found, lambda n: locate(int(at[n]))))

    @staticmethod
    def describer(
        a: Array, b: Array, found: Comparison, locate: Locate
    ) -> Callable[[int], WorstElement]:
        def element_at(at: int) -> WorstElement:
            error, allowed = float(found.error[at]), float(found.allowed[at])
            return WorstElement(locate(at), _plain(a[at]), _plain(b[at]), error, allowed)

        return element_at


def figures(parts: Sequence[PairTally]) -> Figures:
    """Join the tallies of the processes that shared a pair."""
    nan_a, inf_a, nan_b, inf_b = (sum(int(t.non_finite[n]) for t in parts) for n in range(4))
    unmatched = sum(tally.unmatched for tally in parts)
    worst = max(parts, key=lambda tally: (tally.rank, -tally.worst_box))
    return Figures(
        elements=sum(tally.elements for tally in parts),
        over=sum(tally.over for tally in parts),
        unmatched=unmatched,
        unjudged=sum(tally.unjudged for tally in parts),
        max_abs_error=max(tally.max_abs_error for tally in parts),
        max_rel_error=math.inf if unmatched else max(tally.relative for tally in parts),
        max_ulp_error=max(tally.max_ulp_error for tally in parts),
        max_ratio=worst.ratio,
        max_matched_error=max(tally.absolute for tally in parts),
        non_finite=(nan_a, inf_a, nan_b, inf_b),
        worst=worst.worst if worst.rank > (0, 0) else None,
    )


def _count_non_finite(values: Array) -> tuple[int, int]:
    values = rounded(values)
    if values.dtype.kind not in "fc":
        return 0, 0
    others = values.size - int(np.count_nonzero(np.isfinite(values)))
    nans = int(np.count_nonzero(np.isnan(values))) if others else 0
    return nans, others - nans


def _plain(value: Any) -> Value:
    """Turn an element into a Python value for the report."""
    if isinstance(value, np.void) and value.dtype == PARTS:
        value = rounded(np.asarray(value))[()]
    if isinstance(value, np.void):
        return f"0x{value.tobytes()[:_LONGEST_TEXT].hex()}"
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    if isinstance(value, bool | int | float | complex):
        return value
    text = str(value)
    return text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}..."
