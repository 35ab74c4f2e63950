"""Which cases came closer to the reference between two runs, and which moved away."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Literal

import numpy as np

from normcheck._core.boxes import split
from normcheck._core.dtypes import DTYPES
from normcheck._diff.results import CLEAR_GROWTH, Change, Outcome, TensorDiff
from normcheck._store.reader import CaseFile
from normcheck._store.table import Row

_BADNESS = {"pass": 0, "inconclusive": 1, "unsupported": 2, "fail": 3, "known": 3, "error": 4}
_FEW_ROUNDINGS = 4  # in units of the last place of the outputs' largest value


def find_changes(
    matches: Iterable[tuple[Row | None, Row | None]],
    second: CaseFile,
    same_model: bool,
    fail_worse: float | None,
) -> tuple[Change, ...]:
    """`second` is the file of each match's second row."""
    changes = []
    least = min(fail_worse or CLEAR_GROWTH, CLEAR_GROWTH)
    for a, b in matches:
        if a and b and (change := _change(a, b, same_model)):
            growth = _growth(change)
            if growth > least and _is_beyond_rounding(second, b):
                trend = change.trend if change.by == "status" else "worse"
                change = replace(change, trend=trend, growth=growth)
            changes.append(change)
    return tuple(sorted(changes, key=_size, reverse=True))


def _growth(change: Change) -> float:
    before, after = change.a.max_abs_error, change.b.max_abs_error
    if before is None or after is None or not after > before:
        return 0.0
    return after / before if before else math.inf


def _is_beyond_rounding(file: CaseFile, row: Row) -> bool:
    """An error in ulps says little, as a value near zero has tiny ones. So the outputs are read."""
    figures = row.details["result"]
    if figures["max_ulp_error"] <= _FEW_ROUNDINGS:
        return False
    steps = [0.0]
    for output in file.outputs(row).values():
        parts = (
            np.abs(output.values[box].astype(np.float64)) for box in split(output.values.shape)
        )
        largest = max((part.max(where=np.isfinite(part), initial=0) for part in parts), default=0)
        if dtype := DTYPES.get(output.dtype):
            # Values that have blown up must not excuse their own error.
            right = np.array([max(largest - figures["max_abs_error"], 0)])
            steps.append(float(dtype.spacing(right)[0]))
    return bool(figures["max_abs_error"] > _FEW_ROUNDINGS * max(steps))


def changed_statuses(matches: Iterable[tuple[Row | None, Row | None]]) -> Iterator[TensorDiff]:
    """Whatever the bounds were. A known failure is still a failure."""
    for a, b in matches:
        if a and b and _BADNESS.get(a.status) != _BADNESS.get(b.status):
            reason = f"{a.status} in A, {b.status} in B"
            yield TensorDiff(a.id, "status", reason, paired_with=b.id if b.id != a.id else "")


def _change(a: Row, b: Row, same_model: bool) -> Change | None:
    first, second = _outcome(a), _outcome(b)
    # Under different bounds, neither a verdict nor a share says anything about the kernels.
    same_bound = same_model and a.case.tolerance == b.case.tolerance
    measured = None not in (first.max_abs_error, second.max_abs_error)
    measures: list[Literal["status", "max_ratio", "max_abs_error"]] = ["max_abs_error"]
    if same_bound or not measured:
        measures = ["status", "max_ratio", *measures]
    for by in measures:
        before, after = _score(first, by), _score(second, by)
        if before is not None and after is not None and before != after:
            return Change(a.id, "worse" if after > before else "better", by, first, second)
    return None


def _outcome(row: Row) -> Outcome:
    result = row.details["result"]
    return Outcome(row.status, result["max_ratio"], result["max_abs_error"])


def _score(outcome: Outcome, by: str) -> float | None:
    if by == "status":
        return _BADNESS.get(outcome.status)
    return outcome.max_ratio if by == "max_ratio" else outcome.max_abs_error


def _size(change: Change) -> tuple[bool, float, bool, float]:
    by = "max_ratio" if change.by == "status" else change.by
    before, after = _score(change.a, by), _score(change.b, by)
    gap = math.inf if before is None or after is None else abs(after - before)
    return (
        change.by == "status",
        change.growth or 0,
        by == "max_ratio",
        0.0 if math.isnan(gap) else gap,
    )
