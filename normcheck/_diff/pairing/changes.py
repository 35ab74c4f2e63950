"""Which cases came closer to the reference between two runs, and which moved away."""

import math
from collections.abc import Iterable, Iterator
from typing import Literal

from normcheck._diff.results import Change, Outcome, TensorDiff
from normcheck._store.table import Row

_BADNESS = {"pass": 0, "inconclusive": 1, "unsupported": 2, "fail": 3, "known": 3, "error": 4}


def find_changes(
    matches: Iterable[tuple[Row | None, Row | None]], same_model: bool
) -> tuple[Change, ...]:
    changes = (_change(a, b, same_model) for a, b in matches if a and b)
    return tuple(sorted(filter(None, changes), key=_size, reverse=True))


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


def _size(change: Change) -> tuple[bool, bool, float]:
    by = "max_ratio" if change.by == "status" else change.by
    before, after = _score(change.a, by), _score(change.b, by)
    gap = math.inf if before is None or after is None else abs(after - before)
    return change.by == "status", by == "max_ratio", 0.0 if math.isnan(gap) else gap
