"""Running figures over the blocks of one pair of tensors."""

import math
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np

from normcheck._core.compare import worst_position
from normcheck._core.dtypes import Array
from normcheck._diff.measure import Errors
from normcheck._diff.results import Figures, Value, Worst

Locate: TypeAlias = Callable[[int], tuple[int, ...]]  # a position in a block, to a logical index

_LONGEST_TEXT = 200


class Tally:
    def __init__(self) -> None:
        self.elements = self.over = self.unmatched = self.unjudged = 0
        self.absolute = self.relative = self.ulps = 0.0  # the largest, the unmatched aside
        self.ratio = 0.0
        self.non_finite = np.zeros(4, np.int64)
        self.worst: Worst | None = None
        self.box = 0  # the number of the box being added, which decides ties between threads
        self.rank = (0.0, 0.0, 0)

    def add(self, a: Array, b: Array, errors: Errors, locate: Locate) -> None:
        self.elements += a.size
        self.over += int(np.count_nonzero(errors.ratio > 1))
        self.unmatched += int(np.count_nonzero(errors.unmatched))
        self.unjudged += int(np.count_nonzero(np.isnan(errors.allowed)))
        self.non_finite += [*_count_non_finite(a), *_count_non_finite(b)]
        self.add_extremes(a, b, errors, locate)

    def add_extremes(self, a: Array, b: Array, errors: Errors, locate: Locate) -> None:
        if not a.size:
            return
        matched = ~errors.unmatched if errors.unmatched.any() else slice(None)
        self.absolute = float(errors.absolute[matched].max(initial=self.absolute))
        self.relative = float(errors.relative[matched].max(initial=self.relative))
        self.ulps = float(errors.ulps[matched].max(initial=self.ulps))
        (at,) = worst_position(errors.absolute, errors.ratio)
        if errors.ratio[at] == 0:
            at = int(errors.absolute.argmax())
        ratio, error = float(errors.ratio[at]), float(errors.absolute[at])
        rank = (ratio, error if ratio in (0, math.inf) else 0.0, -self.box)
        if rank > self.rank:
            self.rank, self.ratio = rank, ratio
            allowed = float(errors.allowed[at])
            self.worst = Worst(locate(at), _plain(a[at]), _plain(b[at]), error, allowed)


def figures(tallies: Iterable[Tally]) -> Figures:
    parts = list(tallies)
    nan_a, inf_a, nan_b, inf_b = (sum(int(t.non_finite[n]) for t in parts) for n in range(4))
    unmatched = sum(tally.unmatched for tally in parts)
    absolute = max(tally.absolute for tally in parts)
    return Figures(
        elements=sum(tally.elements for tally in parts),
        over=sum(tally.over for tally in parts),
        unmatched=unmatched,
        unjudged=sum(tally.unjudged for tally in parts),
        max_abs_error=math.inf if unmatched else absolute,
        max_rel_error=math.inf if unmatched else max(tally.relative for tally in parts),
        max_ulp_error=math.inf if unmatched else max(tally.ulps for tally in parts),
        max_ratio=max(tally.ratio for tally in parts),
        max_matched_error=absolute,
        non_finite=(nan_a, inf_a, nan_b, inf_b),
        worst=max(parts, key=lambda tally: tally.rank).worst,
    )


def _count_non_finite(values: Array) -> tuple[int, int]:
    if values.dtype.kind not in "fc":
        return 0, 0
    others = values.size - int(np.count_nonzero(np.isfinite(values)))
    nans = int(np.count_nonzero(np.isnan(values))) if others else 0
    return nans, others - nans


def _plain(value: Any) -> Value:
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
