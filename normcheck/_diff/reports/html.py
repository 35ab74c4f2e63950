"""`diff --html`: one page that needs no other file."""

from normcheck._diff.reports import words
from normcheck._diff.results import DiffReport
from normcheck._reports.files import page

_ENTRIES = 20


def render(report: DiffReport) -> str:
    body = [page.verdict(*words.outcome(report))]
    body += page.remarks([*words.facts(report), *words.remarks(report)])
    if report.entries:
        body += [page.element("h2", "Results"), page.table(words.table(report, report.entries))]
    for section in reversed(words.sections(report, _ENTRIES)):
        body += page.section(section)
    return page.page(f"{report.a.path} against {report.b.path}", body)
