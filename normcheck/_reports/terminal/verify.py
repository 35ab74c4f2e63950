"""A `verify` report on the terminal. What matters most comes last, where the eye is."""

from collections.abc import Sequence

from rich.console import Console

from normcheck._judge.results import Report
from normcheck._reports.paragraphs import print_remarks, print_section, print_verdict
from normcheck._reports.rerun import Rerun
from normcheck._reports.rows import case_table, main_table, names
from normcheck._reports.sections import sections
from normcheck._reports.summary import advice, environment, gaps, outcome, remarks
from normcheck._reports.table import Table, print_table
from normcheck._reports.terminal.console import plain, print_line, print_wrapped

_ENTRIES = 3
_ROWS = 24  # a screen


def print_reports(
    console: Console, reports: Sequence[Report], reruns: Sequence[Rerun], verbose: bool
) -> None:
    named = list(zip(reports, names(reports), strict=True))
    for report, whose in named if verbose else ():
        if ran_on := environment(report.implementation):
            print_wrapped(console, plain(f"Ran on {ran_on}{whose}", "dim"))
        _print_table(console, case_table(report.listed_cases), f"Cases{whose}")
    _print_table(console, main_table(reports, None if verbose else _ROWS))
    for (report, whose), rerun in zip(named, reruns, strict=True):
        for section in sections(report, rerun, None if verbose else _ENTRIES, in_full=verbose):
            print_section(console, section, whose)
    console.line()
    for report, whose in named:
        print_verdict(console, outcome(report), whose)
    for report, whose in named:
        extra = advice(report) if verbose else gaps(report, "-v")
        print_remarks(console, [*extra, *remarks(report)], whose)


def _print_table(console: Console, table: Table, title: str = "") -> None:
    if table.rows:
        console.line()
        if title:
            print_line(console, plain(title, "bold"))
        print_table(console, table)
