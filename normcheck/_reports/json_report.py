"""`verify --json`. Keys may be added, but never renamed or removed."""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

from normcheck._bounds.error_model import LADDER, ErrorModel
from normcheck._judge.results import STATUSES, CaseResult, Report
from normcheck._reports.text import strict_json
from normcheck._version import __version__

FORMAT = 1


def exit_status(reports: Sequence[Report]) -> int:
    """The status of several reports. A failure outranks a run that checked too little."""
    statuses = {report.exit_status for report in reports}
    return 1 if 1 in statuses else max(statuses)


def render(reports: Sequence[Report]) -> str:
    """With several implementations, the top level holds the cases and the counts of them all."""
    first = reports[0]
    alone = len(reports) == 1
    return strict_json(
        {
            "format": FORMAT,
            "version": __version__,
            "source": first.source,
            "model": first.model.name,
            "assume": first.assume if alone else None,
            "implementation": first.implementation.name if alone else None,
            "versions": {k: v for r in reports for k, v in r.implementation.versions.items()},
            "device": first.implementation.device if alone else None,
            "exit_status": exit_status(reports),
            "summary": {s: sum(report.summary[s] for report in reports) for s in STATUSES},
            "problems": _distinct(problem for report in reports for problem in report.problems),
            "notes": _distinct(note for report in reports for note in report.notes),
            "implementations": [_implementation(report) for report in reports],
            "cases": [_case(result, report) for report in reports for result in report.cases],
            "mistakes": [
                {**vars(found), "implementation": report.implementation.name}
                for report in reports
                for found in report.mistakes
            ],
            "findings": [
                {**vars(finding), "implementation": report.implementation.name}
                for report in reports
                for finding in report.findings
            ],
        }
    )


def _distinct(remarks: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(remarks))


@cache
def _model_names(requested: ErrorModel) -> list[str]:
    return _distinct(model.name for model in (*LADDER, requested))


def _implementation(report: Report) -> dict[str, Any]:
    return {
        **vars(report.implementation),
        "exit_status": report.exit_status,
        "summary": report.summary,
        "problems": report.problems,
        "notes": report.notes,
        "assume": report.assume,
    }


def _case(result: CaseResult, report: Report) -> dict[str, Any]:
    case = result.case
    return {
        "id": case.id,
        "implementation": report.implementation.name,
        "op": case.op,
        "dtype": case.dtype.name,
        "layout": case.layout.name,
        "shape": case.sizes,
        "status": result.status,
        "reason": result.reason or None,
        "rule": None if result.max_ratio is None else result.rule,
        "max_abs_error": result.max_abs_error,
        "max_ulp_error": result.max_ulp_error,
        "max_ratio": result.max_ratio,
        "derived_ratio": result.derived_ratio,
        "meets": [
            name for name in _model_names(report.model.for_case(case)) if name in result.meets
        ],
        "saved": [name for name, _ in case.saved],
        "unjudged": [*result.unjudged, *result.unknown],
        "elements": result.elements,
        "wrong_elements": result.wrong_elements,
        "left_out_elements": result.left_out_elements,
        "worst": vars(result.worst) if result.worst else None,
    }
