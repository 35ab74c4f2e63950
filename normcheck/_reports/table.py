"""A table that is described once, and printed to fit the terminal without cutting any cell."""

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Literal, TypeAlias

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from normcheck._reports.terminal.console import plain, print_line, print_wrapped
from normcheck._reports.text import markdown, printable

Tone: TypeAlias = Literal["", "good", "doubtful", "bad", "faint"]
STYLES: dict[Tone, str] = {
    "": "",
    "good": "green",
    "doubtful": "yellow",
    "bad": "bold red",
    "faint": "dim",
}
TONE_OF_EXIT_STATUS: dict[int, Tone] = {0: "good", 1: "bad", 2: "doubtful"}


@dataclass(frozen=True)
class Column:
    title: str
    numeric: bool = False
    owner: str = ""  # written above the title, once for neighbours that share it


@dataclass(frozen=True)
class Cell:
    text: str
    tone: Tone = ""
    order: float | None = None  # what a page sorts by, in place of the text


@dataclass(frozen=True)
class TableRow:
    cells: Sequence[Cell]
    remark: str = ""  # on a line of its own, or else in the last cell


@dataclass(frozen=True)
class Table:
    columns: Sequence[Column]
    rows: Sequence[TableRow]
    keys: int = 1  # the leading columns that name a row; they become headings where room is short
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class _Form:
    """A table with some of its key columns turned into headings, which makes it narrower."""

    table: Table
    headings: int  # how many key columns are headings

    @cached_property
    def widths(self) -> dict[int, int]:
        """The width of each column that is printed, by its number."""
        return {
            number: max(
                cell_len(column.title),
                *(cell_len(printable(row.cells[number].text)) for row in self.table.rows),
            )
            for number, column in enumerate(self.table.columns)
            if number >= self.headings
        }

    @property
    def width(self) -> int:
        """The least width: one space between columns, and one before them under a heading."""
        return sum(self.widths.values()) + len(self.widths) - (not self.headings)

    def gaps(self, room: int) -> dict[int, str]:
        """What precedes each column: two spaces, as far as there is room, from the right."""
        spare = room - self.width
        gaps = {n: "  " if place < spare else " " for place, n in enumerate(reversed(self.widths))}
        return gaps if self.headings else gaps | {0: ""}


def print_table(console: Console, table: Table) -> None:
    """As few key columns as possible become headings. No cell is ever cut."""
    if not table.rows:
        return
    forms = [_Form(table, headings) for headings in range(table.keys + 1)]
    form = next((form for form in forms if form.width <= console.width), forms[-1])
    stroke, gaps = "-" if console.options.ascii_only else "─", form.gaps(console.width)
    rule = Text(stroke * (sum(form.widths.values()) + sum(map(len, gaps.values()))), "dim")
    lines = [*_header(form, gaps, stroke), rule, *_body(form, gaps, console.width)]
    print_line(console, Text("\n").join(lines))
    for note in table.notes:
        print_wrapped(console, plain(note, "dim"), hang=0)


def _header(form: _Form, gaps: dict[int, str], stroke: str) -> Iterator[Text]:
    columns = form.table.columns
    if any(column.owner for column in columns):
        line = Text()
        for owner, group in groupby(form.widths, lambda number: columns[number].owner):
            numbers = list(group)
            span = sum(len(gaps[n]) + form.widths[n] for n in numbers) - len(gaps[numbers[0]])
            title = f" {owner} ".center(span, stroke) if owner else " " * span
            line.append(gaps[numbers[0]]).append(title, "bold")
        line.rstrip()
        yield line
    yield _line(form, gaps, {number: (columns[number].title, "bold") for number in form.widths})


def _body(form: _Form, gaps: dict[int, str], room: int) -> Iterator[Text]:
    for keys, rows in groupby(form.table.rows, lambda row: row.cells[: form.headings]):
        if keys:
            yield plain(" ".join(cell.text for cell in keys), "bold")
        for row in rows:
            shown = {n: row.cells[n] for n in form.widths}
            yield _line(
                form, gaps, {n: (printable(c.text), STYLES[c.tone]) for n, c in shown.items()}
            )
            remark = printable(row.remark)
            for line in textwrap.wrap(
                remark, max(1, room - 4), break_long_words=False, break_on_hyphens=False
            ):
                yield Text(f"    {line}", "dim")


def _line(form: _Form, gaps: dict[int, str], cells: dict[int, tuple[str, str]]) -> Text:
    line = Text()
    for number, (text, style) in cells.items():
        padding = " " * (form.widths[number] - cell_len(text))
        before, after = (padding, "") if form.table.columns[number].numeric else ("", padding)
        line.append(gaps[number] + before).append(text, style).append(after)
    line.rstrip()
    return line


def markdown_table(table: Table) -> str:
    """The table in GitHub's Markdown."""
    lines = [
        [markdown(f"{column.owner} {column.title}".strip()) for column in table.columns],
        ["--:" if column.numeric else "---" for column in table.columns],
    ]
    for row in table.rows:
        cells = [
            f"**{markdown(c.text)}**" if c.tone == "bad" else markdown(c.text) for c in row.cells
        ]
        if row.remark:
            cells[-1] += f": {markdown(row.remark)}"
        lines.append(cells)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
