"""The console that every command prints on, and a document on it."""

import re
import shutil
import textwrap
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import IO

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from normcheck._reports.document import Document, Remark, Section, Table, Tone, Verdict, shown
from normcheck._reports.text import printable, shell_command

_STYLES: dict[Tone, str] = {
    "": "",
    "good": "green",
    "doubtful": "yellow",
    "bad": "bold red",
    "faint": "dim",
}


def make_console(stderr: bool = False, file: IO[str] | None = None) -> Console:
    """A console that reads neither markup nor :emoji: codes into the strings that it is given."""
    console = Console(stderr=stderr, file=file, markup=False, emoji=False, highlight=False)
    if min(console.size) < 1:
        # Rich would print nothing for COLUMNS=0, which means "unknown" to other programs.
        console.size = shutil.get_terminal_size()
    return console


def plain(text: str, style: str = "") -> Text:
    """Text from outside, safe to print."""
    return Text(printable(text), style)


def print_line(console: Console, *parts: Text | str) -> None:
    """Print one line that is never broken, so that it can be copied and searched for."""
    console.print(Text.assemble(*map(_as_text, parts)), soft_wrap=True)


def print_wrapped(console: Console, *parts: Text | str, indent: int = 0, hang: int = 2) -> None:
    """Print prose, broken only at spaces, with its later lines indented by `hang` more."""
    text = Text.assemble(*map(_as_text, parts))
    breaks, used = [], indent
    for word in re.finditer(r" *[^ ]+ *", text.plain):
        if word.start() and used + cell_len(word[0].rstrip()) > console.width:
            breaks.append(word.start())
            used = indent + hang
        used += cell_len(word[0])
    for number, line in enumerate(text.divide(breaks)):
        line.rstrip()
        print_line(console, " " * (indent + hang if number else indent), line)


def _as_text(part: Text | str) -> Text:
    return plain(part) if isinstance(part, str) else part


def print_document(console: Console, document: Document, more: str = "-v") -> None:
    """`more` names what would list the entries that a section omits."""
    for block in shown(document):
        match block:
            case Table():
                _print_table(console, block)
            case Section():
                _print_section(console, block, more)
            case Remark(title, tone, [first, *others]):
                print_wrapped(console, plain(f"{title}:", f"bold {_STYLES[tone]}"), " ", first)
                for line in others:
                    print_line(console, "  ", line)
            case Verdict(word, tone, counts):
                print_wrapped(console, plain(word, f"bold {_STYLES[tone]}"), f": {counts}")
            case str():
                print_wrapped(console, plain(block, "dim"), hang=0)


def _print_section(console: Console, section: Section, more: str) -> None:
    listed = len(section.entries)
    extent = f"  {listed} of {listed + section.omitted:,}; {more} lists all"
    style = "bold" if section.tone == "faint" else f"bold {_STYLES[section.tone]}"
    console.line()
    print_wrapped(
        console, plain(section.title, style), Text(extent if section.omitted else "", "dim")
    )
    for entry in section.entries:
        print_wrapped(console, plain(entry.title, "bold"), entry.after_title, indent=2)
        for detail in entry.details:
            print_wrapped(console, detail, indent=4)
        for line in entry.output:
            print_line(console, Text("    | ", "dim"), line)
        if entry.command:
            print_line(console, "    ", Text(shell_command(entry.command), "cyan"))


def _print_table(console: Console, table: Table) -> None:
    console.line()
    if table.title:
        print_line(console, plain(table.title, "bold"))
    stroke = "-" if console.options.ascii_only else "─"
    print_line(console, Text("\n").join(_table_lines(table, console.width, stroke)))
    print_document(console, table.notes)


def _fitted(table: Table, room: int) -> tuple[int, list[int], list[str]]:
    """How many key columns become headings; and each other column's width, and the gap before it.

    No cell is ever cut. As few keys as possible become headings, under which the rows are indented
    by a gap. A gap is one space, and two as far as there is room, from the right.
    """
    widths = [
        max(cell_len(column.title), *(cell_len(printable(r.cells[n].text)) for r in table.rows))
        for n, column in enumerate(table.columns)
    ]
    for headings in range(table.keys + 1):
        kept = widths[headings:]
        least_gaps = len(kept) if headings else len(kept) - 1
        spare = room - sum(kept) - least_gaps
        if spare >= 0:
            break
    gaps = ["  " if len(kept) - n <= spare else " " for n in range(len(kept))]
    return headings, kept, gaps if headings else ["", *gaps[1:]]


def _table_lines(table: Table, room: int, stroke: str) -> Iterator[Text]:
    headings, widths, gaps = _fitted(table, room)
    columns = table.columns[headings:]

    def line(cells: Iterable[tuple[str, str]]) -> Text:
        """Each cell is a text and its style."""
        found = Text()
        for (text, style), column, width, gap in zip(cells, columns, widths, gaps, strict=True):
            padding = " " * (width - cell_len(text))
            before, after = (padding, "") if column.numeric else ("", padding)
            found.append(gap + before).append(text, style).append(after)
        found.rstrip()
        return found

    if any(column.owner for column in columns):
        owners = ""
        for owner, group in groupby(range(len(columns)), lambda n: columns[n].owner):
            first, *others = group
            span = widths[first] + sum(len(gaps[n]) + widths[n] for n in others)
            owners += gaps[first] + (f" {owner} ".center(span, stroke) if owner else " " * span)
        yield Text(owners.rstrip(), "bold")
    yield line((column.title, "bold") for column in columns)
    yield Text(stroke * (sum(widths) + sum(map(len, gaps))), "dim")
    wrapper = textwrap.TextWrapper(max(1, room - 4), break_long_words=False, break_on_hyphens=False)
    for keys, rows in groupby(table.rows, lambda row: row.cells[:headings]):
        if keys:
            yield plain(" ".join(cell.text for cell in keys), "bold")
        for row in rows:
            yield line((printable(cell.text), _STYLES[cell.tone]) for cell in row.cells[headings:])
            yield from (Text(f"    {part}", "dim") for part in wrapper.wrap(printable(row.remark)))
