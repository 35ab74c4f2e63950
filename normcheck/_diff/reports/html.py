"""`diff --html`: one page that needs no other file."""

from collections.abc import Iterator

from normcheck._diff.reports import words
from normcheck._diff.results import Change, DiffReport, TensorDiff
from normcheck._reports.files import page
from normcheck._reports.heatmap import svg
from normcheck._reports.table import Cell, Column, Table, TableRow
from normcheck._reports.text import figure, share

_ENTRIES = 6
_GROUPS = 20


def render(report: DiffReport) -> str:
    body = [page.verdict(*words.outcome(report))]
    facts = [
        f"A: {words.describe_file(report.a)} {words.describe_run(report.a)}",
        f"B: {words.describe_file(report.b)} {words.describe_run(report.b)}",
        f"Tolerance: {words.describe_rule(report)}",
        words.overall_tolerance(report),
    ]
    body += [page.element("p", fact.rstrip()) for fact in facts if fact]
    body += [page.element("p", f"Problem: {problem}", "doubtful") for problem in report.problems]
    body += [page.element("p", f"Note: {note}") for note in report.notes]
    if report.entries:
        body += [page.element("h2", "Results"), page.table(words.table(report, report.entries))]
    return page.page(f"{report.a.path} against {report.b.path}", [*body, *_sections(report)])


def _sections(report: DiffReport) -> Iterator[str]:
    if report.changes:
        yield page.element("h2", "; ".join(title for title, _, _ in words.trends(report)))
        yield page.table(_changes(report.changes))
    if worst := words.worst_entries(report):
        yield page.element("h2", "Worst elements")
        shown = (e for n, e in enumerate(worst) if n < _ENTRIES or e.name in report.pictures)
        yield from (_article(report, entry) for entry in shown)
    for title, _, groups in reversed(words.groups(report)):
        yield page.element("h2", title)
        for text, names in groups[:_GROUPS]:
            yield f"<p>{page.element('b', text)}: {page.escape(words.listing(names))}</p>"
        if len(groups) > _GROUPS:
            yield page.element("p", f"and {len(groups) - _GROUPS:,} more", "faint")


def _article(report: DiffReport, entry: TensorDiff) -> str:
    sides = page.element("span", words.summary_of_sides(entry))
    parts = [f"<h3>{page.escape(entry.name)} {sides}</h3>"]
    parts += [page.element("p", line) for line in words.details(entry)]
    if picture := report.pictures.get(entry.name):
        parts.append(svg.figures(picture))
    return f"<article>{''.join(parts)}</article>"


def _changes(changes: tuple[Change, ...]) -> Table:
    columns = [Column("case"), Column("in B")]
    for title, numeric in (("status", False), ("used", True), ("max abs", True)):
        columns += [Column(title, numeric, side) for side in "AB"]
    rows = []
    for change in changes:
        both = (change.a, change.b)
        cells = [Cell(change.case), Cell(change.trend, words.TONE_OF_TREND[change.trend])]
        cells += [Cell(side.status) for side in both]
        cells += [Cell(share(side.max_ratio), order=side.max_ratio) for side in both]
        cells += [Cell(figure(side.max_abs_error), order=side.max_abs_error) for side in both]
        rows.append(TableRow(cells))
    return Table(columns, rows)
