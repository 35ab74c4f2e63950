"""`verify --markdown`: GitHub's Markdown, for a job summary or a comment."""

from collections.abc import Iterator, Sequence

from normcheck._judge.results import Report
from normcheck._reports.paragraphs import Paragraph
from normcheck._reports.rerun import Rerun
from normcheck._reports.rows import main_table, names
from normcheck._reports.sections import sections
from normcheck._reports.summary import advice, environment, outcome, remarks, report_headline
from normcheck._reports.table import Table, markdown_table
from normcheck._reports.text import count, markdown, markdown_block, shell_command
from normcheck._version import __version__

_ENTRIES = 5
_OPEN_ROWS = 30


def render(reports: Sequence[Report], reruns: Sequence[Rerun]) -> str:
    suffixes = names(reports)
    blocks = [f"## normcheck: {markdown(report_headline(reports))}"]
    for report, whose in zip(reports, suffixes, strict=True):
        blocks += _top(report, whose)
    blocks += _table(main_table(reports))
    for report, rerun, whose in zip(reports, reruns, suffixes, strict=True):
        for section in reversed(sections(report, rerun, _ENTRIES, in_full=True)):
            blocks.append(f"### {markdown(section.title + whose)}")
            blocks += (block for entry in section.entries for block in _entry(entry))
            if section.omitted:
                blocks.append(f"And {section.omitted:,} more.")
    return "\n\n".join([*blocks, f"normcheck {__version__}"]) + "\n"


def _top(report: Report, whose: str) -> Iterator[str]:
    word, _, counts = outcome(report)
    yield f"**{word}**: {markdown(counts + whose)}"
    if ran_on := environment(report.implementation):
        yield f"Ran on {markdown(ran_on)}."
    for title, _, lines in (*advice(report), *remarks(report)):
        yield f"**{title}**: {markdown(lines[0])}"
        if lines[1:]:
            yield markdown_block(lines[1:])


def _table(table: Table) -> list[str]:
    blocks = [markdown_table(table), "<br>".join(map(markdown, table.notes))] if table.rows else []
    if len(table.rows) <= _OPEN_ROWS:
        return blocks
    return [f"<details><summary>{count(len(table.rows), 'row')}</summary>", *blocks, "</details>"]


def _entry(entry: Paragraph) -> Iterator[str]:
    """One line that starts with our own stars, so that a name cannot open a list or a block."""
    head = f"**{markdown(entry.title.strip())}**"
    if entry.text:
        head += f"{' ' if entry.details else ': '}{markdown(entry.text)}"
    yield "<br>".join([head, *map(markdown, entry.details)])
    if entry.output:
        yield markdown_block(entry.output)
    if entry.command:
        yield markdown_block([shell_command(entry.command)], "sh")
