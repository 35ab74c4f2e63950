"""What a table says of some cases. The figures beside a verdict are those that decided it."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from normcheck._bounds.error_model import LADDER, RELAXATIONS, STANDARD, TIGHT
from normcheck._judge.ranking import magnitude
from normcheck._judge.results import FAILING, CaseResult, Report, Status, cause
from normcheck._reports.table import Cell, Tone
from normcheck._reports.text import MISSING, error_and_limit, figure, share

# From the gravest: a row takes the first that any of its cases has.
_VERDICTS: dict[Status, tuple[str, Tone]] = {
    "fail": ("FAIL", "bad"),
    "error": ("ERROR", "bad"),
    "known": ("known", "doubtful"),
    "pass": ("pass", "good"),
    "inconclusive": ("inconclusive", "doubtful"),
    "unsupported": ("unsupported", "faint"),
}
_SHORT_MODELS = {
    "tight": "",
    "standard": "std",
    "flush-to-zero": "ftz",
    "approximate-rsqrt": "rsqrt",
    "one-pass-variance": "E[x2]",
    "relaxed-math": "relax",
    "truncation": "trunc",
    "half-statistics": "hstat",
    "half-arithmetic": "hmath",
}
_EMPTY = Cell(MISSING, "faint", -1.0)


class Cells(NamedTuple):
    error: Cell = _EMPTY
    allowed: Cell = _EMPTY
    used: Cell = _EMPTY
    rule: Cell = _EMPTY
    meets: Cell = _EMPTY
    verdict: Cell = _EMPTY
    largest: Cell = _EMPTY


class Summarizer:
    """Sums up any of one report's cases."""

    def __init__(self, report: Report) -> None:
        self._model = report.model
        self._diagnosed: dict[str, set[str]] = defaultdict(set)  # relaxations, by case id
        for finding in report.findings:
            if relaxations := {finding.code, finding.allowance} & RELAXATIONS.keys():
                for case_id in finding.cases:
                    self._diagnosed[case_id] |= relaxations

    def cells(self, results: Sequence[CaseResult]) -> Cells:
        if not results:
            return Cells()
        largest = max((result.max_abs_error for result in results), key=magnitude)
        return Cells(
            *_figures(_deciding(results)),
            rule=_rule(results),
            meets=self._meets(results),
            verdict=_verdict(results),
            largest=Cell(figure(largest), "faint", magnitude(largest)),
        )

    def _meets(self, results: Sequence[CaseResult]) -> Cell:
        """A relaxation's bound admits other faults too, so to be within it names no cause."""
        compared = [r for r in results if r.status not in ("unsupported", "error")]
        if not compared:
            return _EMPTY
        causes = self._model.allow.union(*(self._diagnosed.get(r.case.id, ()) for r in compared))
        models = (model for model in (*LADDER, self._model) if model.allow <= causes)
        met = next((m for m in models if all(m.name in r.meets for r in compared)), None)
        # Beside a crash or a stray write, the model of the run would read as a pass.
        if met is None or (_lacks_element(_deciding(results)) and met.allow <= self._model.allow):
            return _EMPTY
        tone: Tone = "" if met in (TIGHT, STANDARD) else "doubtful"
        return Cell(met.name, tone, short=_SHORT_MODELS.get(met.name, "asked"))


def unseen_cause(results: Sequence[CaseResult]) -> str:
    """Why a row fails although it shows no element beyond its limit."""
    result = _deciding(results) if results else None
    return cause(result) if result and result.status == "fail" and _lacks_element(result) else ""


def _gravest(results: Sequence[CaseResult]) -> Status:
    present = {result.status for result in results}
    return next(status for status in _VERDICTS if status in present)


def _deciding(results: Sequence[CaseResult]) -> CaseResult:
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
    if ratio > 1 and error == 0:
        shown = "sign of 0"
    tone: Tone = "bad" if ratio > 1 else ""
    return (
        Cell(shown, tone, error),
        Cell(limit, order=magnitude(allowed)),
        Cell(share(ratio), tone, magnitude(ratio)),
    )


def _rule(results: Sequence[CaseResult]) -> Cell:
    rules = sorted({result.rule for result in results if result.max_ratio is not None})
    return Cell("+".join(rules) or MISSING, short="mixed" if len(rules) > 1 else "")


def _verdict(results: Sequence[CaseResult]) -> Cell:
    """With a count, unless it holds for every case."""
    status = _gravest(results)
    number = Counter(result.status for result in results)[status]
    word, tone = _VERDICTS[status]
    order = {"bad": 3, "doubtful": 2, "good": 1}.get(tone, 0) - list(_VERDICTS).index(status) / 10
    return Cell(word if number == len(results) else f"{number} {word}", tone, order)
