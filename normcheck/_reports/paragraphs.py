"""What a report says besides its table, in a form that the terminal, Markdown and HTML all take."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rich.console import Console
from rich.text import Text

from normcheck._core.picture import Picture
from normcheck._reports.table import STYLES, Tone
from normcheck._reports.terminal.console import plain, print_line, print_wrapped
from normcheck._reports.text import shell_command


@dataclass(frozen=True)
class Paragraph:
    title: str
    text: str = ""  # follows the title
    details: Sequence[str] = ()
    output: Sequence[str] = ()  # a kernel's own words, line for line
    command: Sequence[str] = ()
    picture: Picture | None = None


@dataclass(frozen=True)
class Section:
    title: str
    tone: Tone
    entries: Sequence[Paragraph]
    omitted: int = 0  # entries beyond the limit


class Remark(NamedTuple):
    """A note or a problem. Lines after the first are shown as they are."""

    title: str
    tone: Tone
    lines: Sequence[str]


class Verdict(NamedTuple):
    word: str
    tone: Tone
    counts: str


def print_section(console: Console, section: Section, whose: str = "", more: str = "-v") -> None:
    """`whose` follows the title. `more` names what would list the omitted entries."""
    shown = len(section.entries)
    extent = (
        f"  {shown} of {shown + section.omitted:,}; {more} lists all" if section.omitted else ""
    )
    style = "bold" if section.tone == "faint" else f"bold {STYLES[section.tone]}"
    console.line()
    print_wrapped(console, plain(section.title, style), whose, Text(extent, "dim"))
    for entry in section.entries:
        _print_paragraph(console, entry)


def _print_paragraph(console: Console, entry: Paragraph) -> None:
    separator = " " if entry.details else ": "
    text = separator + entry.text if entry.text else ""
    print_wrapped(console, plain(entry.title, "bold"), text, indent=2)
    for detail in entry.details:
        print_wrapped(console, detail, indent=4)
    for line in entry.output:
        print_line(console, Text("    | ", "dim"), line)
    if entry.command:
        print_line(console, "    ", Text(shell_command(entry.command), "cyan"))


def print_remarks(console: Console, remarks: Sequence[Remark], whose: str = "") -> None:
    for title, tone, lines in remarks:
        print_wrapped(console, plain(f"{title}{whose}:", f"bold {STYLES[tone]}"), " ", lines[0])
        for line in lines[1:]:
            print_line(console, "  ", line)


def print_verdict(console: Console, verdict: Verdict, whose: str = "") -> None:
    word = Text(verdict.word, f"bold {STYLES[verdict.tone]}")
    print_wrapped(console, word, f": {verdict.counts}{whose}")
