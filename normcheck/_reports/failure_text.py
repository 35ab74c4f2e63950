"""A case that did not pass, in words, for an assertion or a test."""

from normcheck._diagnose import conclude
from normcheck._judge.results import CaseResult
from normcheck._reports.sections import describe
from normcheck._reports.text import printable


def explain_failure(result: CaseResult) -> str:
    found = conclude([result])
    lines = [result.status + "".join(f" ({f.code})" for f in found[:1]), *describe(result)]
    for finding in found:
        lines += [f"{finding.code}: {finding.message}", f"Fix: {finding.fix}"]
    return "\n  ".join(map(printable, lines))
