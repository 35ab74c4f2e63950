"""A case that did not pass, in words, for an assertion or a test."""

from normcheck.jobs.findings import findings
from normcheck.reports.sections import describe
from normcheck.reports.text import printable
from normcheck.results import CaseResult


def explain_failure(result: CaseResult) -> str:
    lines = [result.status, *describe(result)]
    lines += [f"{found.code}: {found.message} Fix: {found.fix}" for found in findings([result])]
    return "\n  ".join(map(printable, lines))
