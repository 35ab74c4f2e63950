"""A comparison of two files on the terminal. Without -v, thousands fit one screen."""

from normcheck._diff.reports import words
from normcheck._diff.results import DiffReport
from normcheck._reports.paragraphs import print_remarks, print_section, print_verdict
from normcheck._reports.table import print_table
from normcheck._reports.terminal.console import make_console, plain, print_line

_ROWS = 6
_ENTRIES = 3


def print_report(report: DiffReport, verbose: bool) -> None:
    console, measured = make_console(), words.measured(report)
    print_remarks(console, words.facts(report))
    rows = [entry for entry in report.entries if entry.figures] if verbose else measured[:_ROWS]
    if rows:
        console.line()
        print_table(console, words.table(report, rows))
    if len(rows) < len(measured):
        print_line(console, plain(f"and {len(measured) - len(rows):,} more; -v lists all", "dim"))
    for section in words.sections(report, None if verbose else _ENTRIES):
        print_section(console, section)
    console.line()
    print_remarks(console, words.remarks(report))
    print_verdict(console, words.outcome(report))
