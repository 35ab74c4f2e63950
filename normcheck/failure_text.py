"""A case that did not pass, in words, for an assertion or a test."""

from normcheck.jobs.findings import findings
from normcheck.reports.sections import describe
from normcheck.reports.text import printable
from normcheck.results import CaseResult


def explain_failure(result: CaseResult) -> str:
    lines = [result.status, *describe(result)]
    for finding in findings([result]):
        lines += [f"{finding.code}: {finding.message}", f"Fix: {finding.fix}"]
    return "\n  ".join(map(printable, lines))
