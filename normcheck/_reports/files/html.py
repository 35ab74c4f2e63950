"""`verify --html`: one page that needs no other file."""

from collections.abc import Iterator, Sequence

from normcheck._judge.ranking import worst_first
from normcheck._judge.results import Report
from normcheck._reports.files import page
from normcheck._reports.paragraphs import Section
from normcheck._reports.rerun import Rerun
from normcheck._reports.rows import case_table, main_table, names
from normcheck._reports.sections import case_entry, sections
from normcheck._reports.summary import advice, environment, outcome, remarks, report_headline
from normcheck._reports.text import count

_PASSING_PICTURES = 3
_ENTRIES = 6


def render(reports: Sequence[Report], reruns: Sequence[Rerun]) -> str:
    suffixes = names(reports)
    body: list[str] = []
    for report, whose in zip(reports, suffixes, strict=True):
        body += _top(report, whose)
    body += [page.element("h2", "Results"), page.table(main_table(reports))]
    for report, rerun, whose in zip(reports, reruns, suffixes, strict=True):
        body += _details(report, rerun, whose)
    return page.page(report_headline(reports), body)


def _top(report: Report, whose: str) -> Iterator[str]:
    word, tone, counts = outcome(report)
    yield page.verdict(word, tone, counts + whose)
    if ran_on := environment(report.implementation):
        yield page.element("p", ran_on, "faint")
    yield from page.remarks([*advice(report), *remarks(report)])


def _details(report: Report, rerun: Rerun, whose: str) -> Iterator[str]:
    for section in reversed(sections(report, rerun, _ENTRIES, in_full=True)):
        yield from page.section(section, whose)
    if not report.summary["fail"]:
        pictured = [r for r in worst_first(report.cases) if r.picture][:_PASSING_PICTURES]
        entries = [case_entry(result, rerun) for result in pictured]
        if entries:
            yield from page.section(Section("Closest to the limit", "", entries), whose)
    summary = page.element("summary", f"All {count(len(report.listed_cases), 'case')}{whose}")
    yield f"<details>{summary}{page.table(case_table(report.listed_cases))}</details>"
