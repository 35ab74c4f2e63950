"""A `verify` report on the terminal. What matters most comes last, where the eye is."""

from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from normcheck.model import STANDARD, Model
from normcheck.reports.console import make_console, plain, print_command, print_line, print_wrapped
from normcheck.reports.rerun import Rerun
from normcheck.reports.rows import case_table, comparison_table, label, summary_table
from normcheck.reports.sections import Entry, Section, environment, headline, outcome, sections
from normcheck.reports.table import STYLES, print_table
from normcheck.reports.text import printable_lines
from normcheck.results import Report

_ENTRIES = 3


def print_header(
    source: str, implementations: Sequence[str], cases: int, model: Model = STANDARD
) -> None:
    print_line(make_console(), f"Verifying {headline(source, implementations, cases, model)}")


def print_report(
    report: Report, rerun: Rerun, verbose: bool = False, console: Console | None = None
) -> None:
    console = console or make_console()
    if ran_on := environment(report.implementation):
        print_wrapped(console, plain(ran_on, "dim"))
    tables = [case_table(report.cases, report.model)] if verbose else []
    for table in (*tables, summary_table(report)):
        if table.rows:
            console.line()
            print_table(console, table)
    _print_sections(console, report, rerun, verbose)
    console.line()
    _print_outcome(console, report)
    print_remarks(console, report.notes, report.problems)


def print_side_by_side(
    reports: Sequence[Report],
    reruns: Sequence[Rerun],
    verbose: bool = False,
    console: Console | None = None,
) -> None:
    console = console or make_console()
    names = [f"{label(n)}: {report.implementation.name}" for n, report in enumerate(reports)]
    console.line()
    for name, report in zip(names, reports, strict=True):
        ran_on = environment(report.implementation)
        print_wrapped(console, plain(name, "bold"), plain(ran_on and f"  {ran_on}", "dim"))
    console.line()
    print_table(console, comparison_table(reports))
    for name, report, rerun in zip(names, reports, reruns, strict=True):
        if verbose:
            console.line()
            print_line(console, plain(name, "bold"))
            print_table(console, case_table(report.cases, report.model))
        _print_sections(console, report, rerun, verbose, f" ({name})")
    console.line()
    for name, report in zip(names, reports, strict=True):
        _print_outcome(console, report, f"  ({name})")
    for name, report in zip(names, reports, strict=True):
        print_remarks(console, report.notes, report.problems, f" ({name})")


def print_remarks(
    console: Console, notes: Sequence[str], problems: Sequence[str], whose: str = ""
) -> None:
    for title, style, remarks in (("Note", "bold", notes), ("Problem", "bold yellow", problems)):
        for remark in remarks:
            first, *rest = printable_lines(remark)
            print_wrapped(console, plain(f"{title}{whose}:", style), " ", first)
            for line in rest:
                print_line(console, "  ", line)


def print_entry(console: Console, entry: Entry) -> None:
    title = plain(entry.title, "bold")
    if entry.details:
        print_line(console, "  ", title, entry.text and f" {entry.text}")
    else:
        print_wrapped(console, title, entry.text and f": {entry.text}", indent=2)
    for detail in entry.details:
        print_wrapped(console, detail, indent=4)
    for line in entry.output:
        print_line(console, Text("    | ", "dim"), line)
    if entry.command:
        print_command(console, entry.command, indent=4)


def _print_sections(
    console: Console, report: Report, rerun: Rerun, verbose: bool, whose: str = ""
) -> None:
    for section in sections(report, rerun, None if verbose else _ENTRIES):
        console.line()
        _print_title(console, section, whose)
        for entry in section.entries:
            print_entry(console, entry)


def _print_title(console: Console, section: Section, whose: str) -> None:
    shown = len(section.entries)
    extent = f"  {shown} of {shown + section.omitted:,}; -v lists all" if section.omitted else ""
    style = "bold" if section.tone == "faint" else f"bold {STYLES[section.tone]}"
    print_wrapped(console, plain(section.title, style), whose, Text(extent, "dim"))


def _print_outcome(console: Console, report: Report, whose: str = "") -> None:
    word, tone, counts = outcome(report)
    print_wrapped(console, Text(word, f"bold {STYLES[tone]}"), f": {counts}{whose}")
