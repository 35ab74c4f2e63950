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
from normcheck._reports.text import MISSING, markdown, printable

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
    optional: bool = False  # left out where room is short
    aside: bool = False  # has no part in the verdict, and is ruled off from what has
    shared: str = ""  # "rule: {}": how a value common to a heading's rows may join the heading


@dataclass(frozen=True)
class Cell:
    text: str
    tone: Tone = ""
    order: float | None = None  # what a page sorts by, in place of the text
    short: str = ""  # stands for the text where room is short, and is then explained


@dataclass(frozen=True)
class TableRow:
    cells: Sequence[Cell]
    remark: str = ""


@dataclass(frozen=True)
class Table:
    columns: Sequence[Column]
    rows: Sequence[TableRow]
    keys: int = 1  # the leading columns that name a row; they become headings where room is short
    legend: Sequence[str] = ()

    @cached_property
    def remarked(self) -> int:
        """The column that takes a row's remark, where that cannot have a line of its own."""
        return max(n for n, column in enumerate(self.columns) if not column.aside)


@dataclass(frozen=True)
class _Form:
    """One way to set a table."""

    table: Table
    headings: int  # how many key columns are headings
    short: bool

    def text(self, cell: Cell) -> str:
        return printable(cell.short if self.short and cell.short else cell.text)

    @cached_property
    def groups(self) -> list[list[TableRow]]:
        by_heading = groupby(self.table.rows, lambda row: list(row.cells[: self.headings]))
        return [list(rows) for _, rows in by_heading]

    @cached_property
    def in_heading(self) -> list[int]:
        return [
            number
            for number, column in enumerate(self.table.columns)
            if self.headings
            and column.shared
            and all(len(_values(rows, number)) <= 1 for rows in self.groups)
        ]

    @cached_property
    def widths(self) -> dict[int, int]:
        """The width of each column that is printed, by its number."""
        hidden = {*range(self.headings), *self.in_heading}
        return {
            number: max(
                cell_len(column.title),
                *(cell_len(self.text(row.cells[number])) for row in self.table.rows),
            )
            for number, column in enumerate(self.table.columns)
            if number not in hidden and not (self.short and column.optional)
        }

    @cached_property
    def ruled_off(self) -> set[int]:
        """The columns with a line before them."""
        columns = self.table.columns
        return {n for n in self.widths if columns[n].aside and not columns[n - 1].aside}

    def gaps(self, room: int, bar: str) -> dict[int, str]:
        """What precedes each column: two spaces, as far as there is room, from the right."""
        spare = room - self.width
        spaced = [n for n in reversed(self.widths) if n not in self.ruled_off]
        gaps = {n: "  " if place < spare else " " for place, n in enumerate(spaced)}
        if not self.headings:
            gaps[min(gaps)] = ""
        return gaps | dict.fromkeys(self.ruled_off, f" {bar} ")

    @property
    def width(self) -> int:
        """With single spaces."""
        indent = 1 if self.headings else 0
        return indent + sum(self.widths.values()) + len(self.widths) - 1 + 2 * len(self.ruled_off)


def _fit(table: Table, room: int) -> _Form:
    """The most comfortable form that fits, or else the narrowest."""
    flat = _Form(table, 0, short=False)
    if not table.keys or flat.width + len(flat.widths) - 1 <= room:
        return flat
    forms = [_Form(table, n + 1, short) for n in range(table.keys) for short in (False, True)]
    # A second heading reads better than an abbreviation; a third stands over every row.
    forms.sort(key=lambda form: (form.headings > 2, form.short))
    return next((form for form in forms if form.width <= room), forms[-1])


def print_table(console: Console, table: Table) -> None:
    if not table.rows:
        return
    form = _fit(table, console.width)
    stroke, bar = "-|" if console.options.ascii_only else "─│"
    gaps = form.gaps(console.width, bar)
    rule = Text(stroke * (sum(form.widths.values()) + sum(map(len, gaps.values()))), "dim")
    lines = [*_header(form, gaps, stroke), rule, *_body(form, gaps, console.width)]
    print_line(console, Text("\n").join(lines))
    for legend in filter(None, [*table.legend, _abbreviations(form)]):
        print_wrapped(console, plain(legend, "dim"), hang=0)


def _header(form: _Form, gaps: dict[int, str], stroke: str) -> Iterator[Text]:
    columns = form.table.columns
    if any(column.owner for column in columns):
        line = Text()
        for owner, group in groupby(form.widths, lambda number: columns[number].owner):
            numbers = list(group)
            span = sum(len(gaps[n]) + form.widths[n] for n in numbers) - len(gaps[numbers[0]])
            title = f" {owner} ".center(span, stroke) if owner else " " * span
            line.append(gaps[numbers[0]]).append(title, "bold")
        yield line
    yield _line(form, gaps, {number: (columns[number].title, "bold") for number in form.widths})


def _body(form: _Form, gaps: dict[int, str], room: int) -> Iterator[Text]:
    for rows in form.groups:
        if form.headings:
            yield _heading(form, rows)
        for row in rows:
            cells = {n: (form.text(row.cells[n]), STYLES[row.cells[n].tone]) for n in form.widths}
            yield _line(form, gaps, cells)
            remark = printable(row.remark)
            for line in textwrap.wrap(
                remark, max(1, room - 4), break_long_words=False, break_on_hyphens=False
            ):
                yield Text(f"    {line}", "dim")


def _values(rows: Sequence[TableRow], column: int) -> set[str]:
    return {row.cells[column].text for row in rows} - {MISSING}


def _heading(form: _Form, rows: Sequence[TableRow]) -> Text:
    heading = plain(" ".join(cell.text for cell in rows[0].cells[: form.headings]))
    heading.stylize("bold")
    for number in form.in_heading:
        for value in _values(rows, number):
            heading.append(plain("  " + form.table.columns[number].shared.format(value), "dim"))
    return heading


def _line(form: _Form, gaps: dict[int, str], cells: dict[int, tuple[str, str]]) -> Text:
    line = Text()
    for number, (text, style) in cells.items():
        padding = " " * (form.widths[number] - cell_len(text))
        before, after = (padding, "") if form.table.columns[number].numeric else ("", padding)
        line.append(gaps[number] + before).append(text, style).append(after)
    line.rstrip()
    return line


def _abbreviations(form: _Form) -> str:
    cells = (cell for row in form.table.rows for cell in row.cells if form.short and cell.short)
    meanings = {f"{cell.short} = {cell.text}": None for cell in cells}
    return ", ".join(meanings) + "." if meanings else ""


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
            cells[table.remarked] += f": {markdown(row.remark)}"
        lines.append(cells)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
