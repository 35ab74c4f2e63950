"""A `verify` report on the terminal. What matters most comes last, where the eye is."""

from collections.abc import Sequence
from dataclasses import replace

from rich.console import Console
from rich.text import Text

from normcheck._judge.results import Report
from normcheck._reports.rerun import Rerun
from normcheck._reports.rows import case_table, main_table, names
from normcheck._reports.sections import Paragraph, Section, environment, outcome, remarks, sections
from normcheck._reports.table import STYLES, Table, print_table
from normcheck._reports.terminal.console import plain, print_line, print_wrapped
from normcheck._reports.text import shell_command

_ENTRIES = 3
_ROWS = 48  # one op of the standard suite fits


def print_reports(
    console: Console, reports: Sequence[Report], reruns: Sequence[Rerun], verbose: bool
) -> None:
    named = list(zip(reports, names(reports), strict=True))
    for report, whose in named:
        if ran_on := environment(report.implementation):
            print_wrapped(console, plain(f"Ran on {ran_on}{whose}", "dim"))
    if verbose:
        for report, whose in named:
            cases = case_table(report, report.listed_cases)
            # The main table follows, with the same legend if it has the same columns.
            legend = cases.legend if len(reports) > 1 else ()
            _print_table(console, replace(cases, legend=legend), f"Cases{whose}")
    _print_table(console, main_table(reports, None if verbose else _ROWS))
    for (report, whose), rerun in zip(named, reruns, strict=True):
        for section in sections(report, rerun, None if verbose else _ENTRIES):
            print_section(console, section, whose)
    console.line()
    for report, whose in named:
        word, tone, counts = outcome(report)
        print_wrapped(console, Text(word, f"bold {STYLES[tone]}"), f": {counts}{whose}")
    for report, whose in named:
        print_remarks(console, report, whose)


def print_section(console: Console, section: Section, whose: str = "") -> None:
    shown = len(section.entries)
    extent = f"  {shown} of {shown + section.omitted:,}; -v lists all" if section.omitted else ""
    style = "bold" if section.tone == "faint" else f"bold {STYLES[section.tone]}"
    console.line()
    print_wrapped(console, plain(section.title, style), whose, Text(extent, "dim"))
    for entry in section.entries:
        _print_entry(console, entry)


def print_remarks(console: Console, report: Report, whose: str = "") -> None:
    for title, tone, lines in remarks(report):
        print_wrapped(console, plain(f"{title}{whose}:", f"bold {STYLES[tone]}"), " ", lines[0])
        for line in lines[1:]:
            print_line(console, "  ", line)


def _print_table(console: Console, table: Table, title: str = "") -> None:
    if table.rows:
        console.line()
        if title:
            print_line(console, plain(title, "bold"))
        print_table(console, table)


def _print_entry(console: Console, entry: Paragraph) -> None:
    title = plain(entry.title, "bold")
    if entry.details:
        print_line(console, "  ", title, f" {entry.text}" if entry.text else "")
    else:
        print_wrapped(console, title, f": {entry.text}" if entry.text else "", indent=2)
    for detail in entry.details:
        print_wrapped(console, detail, indent=4)
    for line in entry.output:
        print_line(console, Text("    | ", "dim"), line)
    if entry.command:
        print_line(console, "    ", Text(shell_command(entry.command), "cyan"))
