"""A comparison of two files on the terminal. Without -v, thousands fit one screen."""

from collections.abc import Sequence
from typing import TypeVar

from rich.console import Console
from rich.text import Text

from normcheck._diff.reports import words
from normcheck._diff.results import DiffReport
from normcheck._reports.table import STYLES, Tone, print_table
from normcheck._reports.terminal.console import make_console, plain, print_line, print_wrapped

_ROWS = 6
_ENTRIES = 3
_GROUPS = 5

Item = TypeVar("Item")


def print_report(report: DiffReport, verbose: bool) -> None:
    console = make_console()
    for side, file in (("A: ", report.a), ("B: ", report.b)):
        print_line(console, plain(side, "bold"), words.describe_file(file))
        if run := words.describe_run(file):
            print_wrapped(console, run, indent=len(side))
    print_wrapped(console, plain("Tolerance: ", "bold"), words.describe_rule(report))
    _print_figures(console, report, verbose)
    for title, tone, groups in words.groups(report):
        most_names = _ENTRIES if tone == "bad" else 1
        for text, names in _titled(console, title, tone, groups, None if verbose else _GROUPS):
            _print_group(console, plain(text, "bold"), names, None if verbose else most_names)
    for title, tone, changes in words.trends(report):
        for change in _titled(console, title, tone, changes, None if verbose else _ENTRIES):
            print_line(console, "  ", plain(change.case, "bold"))
            print_wrapped(console, words.describe_change(change), indent=4)
    word, tone, counts = words.outcome(report)
    console.line()
    print_wrapped(console, Text(word, f"bold {STYLES[tone]}"), f": {counts}")
    if hint := words.overall_tolerance(report):
        print_wrapped(console, hint)
    for problem in report.problems:
        print_wrapped(console, plain("Problem:", "bold yellow"), " ", problem)
    for note in report.notes:
        print_wrapped(console, plain("Note:", "bold"), " ", note)


def _print_figures(console: Console, report: DiffReport, verbose: bool) -> None:
    measured = words.measured(report)
    rows = [entry for entry in report.entries if entry.figures] if verbose else measured[:_ROWS]
    if rows:
        console.line()
        print_table(console, words.table(report, rows))
    if len(rows) < len(measured):
        print_line(console, plain(f"and {len(measured) - len(rows):,} more; -v lists all", "dim"))
    worst = measured if verbose else words.worst_entries(report)
    for entry in _titled(console, "Worst elements", "", worst, None if verbose else _ENTRIES):
        sides = plain(words.summary_of_sides(entry), "dim")
        if len(entry.name) + len(sides) + 4 <= console.width:
            print_line(console, "  ", plain(entry.name, "bold"), "  ", sides)
        else:
            print_line(console, "  ", plain(entry.name, "bold"))
        for line in words.details(entry):
            print_wrapped(console, line, indent=4)


def _print_group(console: Console, text: Text, names: list[str], most_names: int | None) -> None:
    listing = words.listing(names)
    if len(text) + len(listing) + 4 <= console.width and (most_names or len(names) == 1):
        print_line(console, "  ", text, f": {listing}")
        return
    print_wrapped(console, text, indent=2)
    shown = names[:most_names]
    for name in shown:
        print_line(console, "    ", name)
    if hidden := len(names) - len(shown):
        print_line(console, plain(f"    and {hidden:,} more", "dim"))


def _titled(
    console: Console, title: str, tone: Tone, items: Sequence[Item], limit: int | None
) -> Sequence[Item]:
    """Print a section's title, and return as many of its items as are to be shown."""
    shown = items[:limit]
    if shown:
        extent = f"  {len(shown)} of {len(items):,}; -v lists all" if shown != items else ""
        console.line()
        print_line(console, plain(title, f"bold {STYLES[tone]}"), plain(extent, "dim"))
    return shown
