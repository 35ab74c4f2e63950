"""Running figures over the blocks of one pair of tensors."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from normcheck._arrays.binary128 import PARTS, rounded
from normcheck._core.compare import Comparison, Tally
from normcheck._core.dtypes import Array
from normcheck._diff.measure import Criterion, measure, relative_errors
from normcheck._diff.results import Figures, Value, Worst

Locate: TypeAlias = Callable[[int], tuple[int, ...]]  # a position in a block, to a logical index

_LONGEST_TEXT = 200


class PairTally(Tally[Worst]):
    """Adds what `diff` reports beyond the figures of `verify`."""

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

    def add_extremes(self, found: Comparison, element_at: Callable[[int], Worst]) -> None:
        self.relative = max(self.relative, found.largest_matched(relative_errors(found)))
        earlier = self.worst
        super().add_extremes(found, element_at)
        if self.worst is not earlier:
            self.worst_box = self.box

    def add_suspects(
        self, a: Array, b: Array, at: Array, criterion: Criterion, locate: Locate
    ) -> None:
        """The elements of a block that may set a record, by their positions in rising order."""
        a, b = a[at], b[at]
        found = measure(a, b, criterion)
        self.add_extremes(found, self.describer(a, b, found, lambda n: locate(int(at[n]))))

    @staticmethod
    def describer(a: Array, b: Array, found: Comparison, locate: Locate) -> Callable[[int], Worst]:
        def element_at(at: int) -> Worst:
            error, allowed = float(found.error[at]), float(found.allowed[at])
            return Worst(locate(at), _plain(a[at]), _plain(b[at]), error, allowed)

        return element_at


def figures(parts: Sequence[PairTally]) -> Figures:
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
