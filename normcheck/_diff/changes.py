"""What changed between two runs: their circumstances, and which cases got better or worse."""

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
_BOUND_KEYS = ("model", "bound")  # those of a result file's header that say which bound judged it
_FEW_ROUNDINGS = 4  # in units of the last place of the outputs' largest value


def change_of(
    a: Row, b: Row, files: tuple[CaseFile, CaseFile], fail_worse: float | None
) -> Change | None:
    """Say whether a case did better or worse in the second of two result files."""
    same_model = all(files[0].header.get(key) == files[1].header.get(key) for key in _BOUND_KEYS)
    if (change := _change(a, b, same_model)) is None:
        return None
    growth = _growth(change)
    if growth > min(fail_worse or CLEAR_GROWTH, CLEAR_GROWTH) and _is_beyond_rounding(files[1], b):
        trend = change.trend if change.by == "status" else "worse"
        return replace(change, trend=trend, growth=growth)
    return change


def _growth(change: Change) -> float:
    """Return B's largest error over A's, or 0 if it did not grow."""
    before, after = change.a.max_abs_error, change.b.max_abs_error
    if before is None or after is None or not after > before:
        return 0.0
    return after / before if before else math.inf


def _is_beyond_rounding(file: CaseFile, row: Row) -> bool:
    """Whether a case's error is more than a few roundings of its largest output.

    The stored error in ulps cannot tell, as a value near zero has tiny ulps. So the outputs are
    read.
    """
    figures = row.details["result"]
    if figures["max_ulp_error"] <= _FEW_ROUNDINGS:
        return False
    steps = [0.0]
    for output in file.outputs(row, with_allowed=False).values():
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
    """Give an entry for each case whose status changed. A known failure counts as a failure."""
    for a, b in matches:
        if a and b and _BADNESS.get(a.status) != _BADNESS.get(b.status):
            reason = f"{a.status} in A, {b.status} in B"
            yield TensorDiff(a.id, "status", reason, paired_with=b.id if b.id != a.id else "")


def _change(a: Row, b: Row, same_model: bool) -> Change | None:
    """Compare by status, then by the share of the allowed error, then by the largest error."""
    first, second = _outcome(a), _outcome(b)
    # Under different bounds, neither a verdict nor a share says anything about the kernels.
    same_bound = same_model and a.details["case"]["tolerance"] == b.details["case"]["tolerance"]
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


def tell_apart(a: CaseFile, b: CaseFile) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """List the flags, devices and versions that only the first run had, and only the second."""
    # Older files lack these, which is not to say that their runs had no flags.
    in_full = all("flags" in file.header for file in (a, b))
    first, second = _circumstances(a, in_full), _circumstances(b, in_full)
    return tuple(f for f in first if f not in second), tuple(f for f in second if f not in first)


def _circumstances(run: CaseFile, in_full: bool) -> list[str]:
    header = run.header
    if in_full:
        facts = [*header["flags"], f"revision {header['bound']} of the bound"]
    else:
        facts = [f"the {header['model']} bound", *header.get("flags", ["no record of its flags"])]
    facts += [f"device {header['device']}"] if header["device"] else []
    versions = {**header["versions"], "normcheck": run.version}
    return facts + [f"{name} {version}" for name, version in versions.items()]
