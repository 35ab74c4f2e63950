"""What changed between two runs: their circumstances, and which cases got better or worse."""

import math

import numpy as np

from normcheck._core.boxes import split
from normcheck._core.dtypes import DTYPES
from normcheck._diff.results import CLEAR_GROWTH, Change, Measure, RunOutcome, Trend
from normcheck._store.reader import CaseFile
from normcheck._store.table import Row

_BADNESS = {"pass": 0, "inconclusive": 1, "unsupported": 2, "fail": 3, "known": 3, "error": 4}
_FEW_ROUNDINGS = 4  # in units of the last place of the outputs' largest value


def has_another_status(a: Row, b: Row) -> bool:
    """Whether a case's status has changed. A known failure counts as a failure."""
    return _BADNESS.get(a.status) != _BADNESS.get(b.status)


def change_of(
    a: Row, b: Row, files: tuple[CaseFile, CaseFile], fail_worse: float | None
) -> Change | None:
    """Say whether a case did better or worse in the second of two result files.

    Its status decides, or else its share of the allowed error, or else its largest error. But an
    error that grew clearly makes it worse, whatever its share.
    """
    first, second = _outcome(a), _outcome(b)
    before, after = first.max_abs_error, second.max_abs_error
    scores: dict[Measure, tuple[float | None, float | None]] = {
        "status": (_BADNESS.get(a.status), _BADNESS.get(b.status)),
        "max_ratio": (first.max_ratio, second.max_ratio),
        "max_abs_error": (before, after),
    }
    growth = 0.0
    if before is not None and after is not None:
        growth = (after / before if before else math.inf) if after > before else 0.0
        # Under different bounds, neither a verdict nor a share says anything about the kernels.
        if _bound_of(files[0], a) != _bound_of(files[1], b):
            del scores["status"], scores["max_ratio"]
    for by, (old, new) in scores.items():
        if old is None or new is None or old == new:
            continue
        is_clear = growth > min(fail_worse or CLEAR_GROWTH, CLEAR_GROWTH)
        has_grown = is_clear and _is_beyond_rounding(files[1], b)
        trend: Trend = "worse" if new > old or (has_grown and by != "status") else "better"
        return Change(a.id, trend, by, first, second, growth if has_grown else None)
    return None


def _outcome(row: Row) -> RunOutcome:
    result = row.details["result"]
    return RunOutcome(row.status, result["max_ratio"], result["max_abs_error"])


def _bound_of(file: CaseFile, row: Row) -> object:
    return file.header.get("model"), file.header.get("bound"), row.details["case"]["tolerance"]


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
        if dtype := DTYPES.get(output.element.name):
            # Values that have blown up must not excuse their own error.
            right = np.array([max(largest - figures["max_abs_error"], 0)])
            steps.append(float(dtype.spacing(right)[0]))
    return bool(figures["max_abs_error"] > _FEW_ROUNDINGS * max(steps))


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
