"""What a table says of some cases. The figures beside a verdict are those that decided it."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from normcheck._judge.ranking import magnitude
from normcheck._judge.results import FAILING, CaseResult, Status, cause
from normcheck._ops import op_for
from normcheck._reports.table import Cell, Tone
from normcheck._reports.text import MISSING, error_and_limit, share

# From the gravest: a row takes the first that any of its cases has.
_VERDICTS: dict[Status, tuple[str, Tone]] = {
    "fail": ("FAIL", "bad"),
    "error": ("ERROR", "bad"),
    "known": ("known", "doubtful"),
    "pass": ("pass", "good"),
    "inconclusive": ("inconclusive", "doubtful"),
    "unsupported": ("unsupported", "faint"),
}
# How a page sorts the verdicts: from the one that needs the least attention.
_BY_ATTENTION = ("unsupported", "pass", "inconclusive", "known", "error", "fail")
_EMPTY = Cell(MISSING, "faint", -1.0)


class Cells(NamedTuple):
    error: Cell = _EMPTY
    allowed: Cell = _EMPTY
    ratio: Cell = _EMPTY
    verdict: Cell = _EMPTY


def cells_of(results: Sequence[CaseResult]) -> Cells:
    return Cells(*_figures(_deciding(results)), _verdict(results)) if results else Cells()


def unseen_cause(results: Sequence[CaseResult]) -> str:
    """Why a row fails although it shows no element beyond its limit."""
    result = _deciding(results) if results else None
    return cause(result) if result and result.status == "fail" and _lacks_element(result) else ""


def _gravest(results: Sequence[CaseResult]) -> Status:
    present = {result.status for result in results}
    return next(status for status in _VERDICTS if status in present)


def _deciding(results: Sequence[CaseResult]) -> CaseResult:
    """The case whose figures a row shows: the worst of those with the gravest status."""
    status = _gravest(results)
    return max(
        (result for result in results if result.status == status),
        key=lambda result: (magnitude(result.max_ratio), magnitude(result.max_abs_error)),
    )


def _lacks_element(result: CaseResult) -> bool:
    """Whether a case went wrong with no element beyond its limit."""
    return result.status in (*FAILING, "known") and magnitude(result.max_ratio) <= 1


def _figures(result: CaseResult) -> tuple[Cell, Cell, Cell]:
    """The error at the worst element, its allowed error, and the one over the other."""
    worst, ratio = result.worst, result.max_ratio
    if worst is None or ratio is None or _lacks_element(result):
        return _EMPTY, _EMPTY, _EMPTY
    if result.status == "inconclusive":
        is_empty = result.indecision and result.indecision.has_nothing_to_compare
        return _EMPTY, Cell("no answer" if is_empty else "too wide", "doubtful", math.inf), _EMPTY
    error, allowed = abs(worst.actual - worst.expected), worst.allowed
    if ratio == 0 and not (math.isfinite(error) and math.isinf(allowed)):
        error = 0.0  # also for NaNs on both sides, and for an overflow that is excused
    elif math.isnan(error):
        error = math.inf
    if result.rule == "exact" or (ratio > 1 and not math.isfinite(worst.expected)):
        allowed = 0.0
    shown, limit = error_and_limit(error, allowed)
    if not math.isfinite(allowed):
        limit = "finite" if ratio > 1 else "any"
    if op_for(result.case).output_slots(result.case)[worst.output].judged.dtype.is_integer:
        shown, limit = (_in_steps(text) for text in (shown, limit))
    if result.rule == "spec":
        limit += " (spec)"
    if ratio > 1 and error == 0:
        shown = "sign of 0"
    tone: Tone = "bad" if ratio > 1 else ""
    return (
        Cell(shown, tone, error),
        Cell(limit, order=magnitude(allowed)),
        Cell(share(ratio), tone, magnitude(ratio)),
    )


def _in_steps(figure: str) -> str:
    return f"{float(figure):g} steps" if figure[0].isdigit() else figure


def _verdict(results: Sequence[CaseResult]) -> Cell:
    """The gravest status, with a count unless every case has it."""
    status = _gravest(results)
    number = Counter(result.status for result in results)[status]
    word, tone = _VERDICTS[status]
    order = _BY_ATTENTION.index(status)
    return Cell(word if number == len(results) else f"{number} {word}", tone, order)
