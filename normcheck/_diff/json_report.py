"""The report of `diff --json`. Its keys are public, and docs/reference/diff.md lists them."""

from dataclasses import asdict
from typing import Any

from normcheck._diff.results import DiffReport, Figures, TensorDiff, Value, WorstElement
from normcheck._reports.files.strict_json import dumps
from normcheck._version import __version__

FORMAT = 1


def render(report: DiffReport) -> str:
    return dumps(
        {
            "format": FORMAT,
            "version": __version__,
            "a": asdict(report.a),
            "b": asdict(report.b),
            "rule": report.rule,
            "tolerance": report.tolerance,
            "exit_status": report.exit_status,
            "summary": report.summary,
            "smallest_tolerance": report.smallest_tolerance,
            "datasets": [_entry(entry) for entry in report.entries],
            "attributes": [_entry(entry) for entry in report.attributes],
            "changes": [asdict(change) for change in report.changes],
            "fail_worse": report.fail_worse,
            "problems": report.problems,
            "notes": report.notes,
        }
    )


def _entry(entry: TensorDiff) -> dict[str, Any]:
    figures = _figures(entry.figures or Figures(), entry.axes)
    return {
        "name": entry.name,
        "status": entry.verdict,
        "reason": entry.reason or None,
        "a": vars(entry.a) if entry.a else None,
        "b": vars(entry.b) if entry.b else None,
        "paired_with": entry.paired_with or None,
        **(figures if entry.figures else dict.fromkeys(figures)),
    }


def _figures(found: Figures, axes: str) -> dict[str, Any]:
    nan_a, inf_a, nan_b, inf_b = found.non_finite
    return {
        **vars(found),
        "non_finite": {"a": {"nan": nan_a, "inf": inf_a}, "b": {"nan": nan_b, "inf": inf_b}},
        "worst": _worst(found.worst, axes) if found.worst else None,
        "smallest_tolerance": found.smallest_tolerance,
    }


def _worst(worst: WorstElement, axes: str) -> dict[str, Any]:
    return {**vars(worst), "axes": axes or None, "a": _value(worst.a), "b": _value(worst.b)}


def _value(value: Value) -> Any:
    return {"real": value.real, "imag": value.imag} if isinstance(value, complex) else value
