"""A table that is described once, and printed to fit the terminal without cutting any cell."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Literal, TypeAlias

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from normcheck.reports.console import plain, print_line, print_wrapped
from normcheck.reports.text import markdown, printable

Tone: TypeAlias = Literal["", "good", "doubtful", "bad", "faint"]
STYLES: dict[Tone, str] = {
    "": "",
    "good": "green",
    "doubtful": "yellow",
    "bad": "bold red",
    "faint": "dim",
}


@dataclass(frozen=True)
class Column:
    title: str
    numeric: bool = False
    owner: str = ""  # written above the title, once for neighbours that share it
    optional: bool = False  # left out where room is short
    shared: str = ""  # "rule: {}": how a value common to a heading's rows may join the heading


@dataclass(frozen=True)
class Cell:
    text: str
    tone: Tone = ""
    order: float | None = None  # what a page sorts by, in place of the text
    short: str = ""  # stands for the text where room is short, and is then explained


@dataclass(frozen=True)
class Row:
    cells: Sequence[Cell]
    remark: str = ""


@dataclass(frozen=True)
class Table:
    columns: Sequence[Column]
    rows: Sequence[Row]
    keys: int = 1  # the leading columns that name a row; they become headings where room is short
    legend: str = ""


@dataclass(frozen=True)
class _Form:
    """One way to set a table."""

    table: Table
    headings: int  # how many key columns are headings
    gap: int
    short: bool

    def text(self, cell: Cell) -> str:
        return printable((self.short and cell.short) or cell.text)

    def groups(self) -> list[list[Row]]:
        by_heading = groupby(self.table.rows, lambda row: list(row.cells[: self.headings]))
        return [list(rows) for _, rows in by_heading]

    def in_heading(self) -> list[int]:
        return [
            number
            for number, column in enumerate(self.table.columns)
            if self.headings
            and column.shared
            and all(len({row.cells[number] for row in rows}) == 1 for rows in self.groups())
        ]

    def widths(self) -> dict[int, int]:
        """The width of each column that is printed, by its number."""
        hidden = {*range(self.headings), *self.in_heading()}
        return {
            number: max(
                cell_len(column.title),
                *(cell_len(self.text(row.cells[number])) for row in self.table.rows),
            )
            for number, column in enumerate(self.table.columns)
            if number not in hidden and not (self.short and column.optional)
        }

    def width(self) -> int:
        return sum(width + self.gap for width in self.widths().values()) - self.gap + self.indent

    @property
    def indent(self) -> int:
        return self.gap if self.headings else 0


def _forms(table: Table) -> Iterator[_Form]:
    """From the most comfortable to the narrowest."""
    yield _Form(table, 0, 2, False)
    for headings in range(1, table.keys + 1):
        yield _Form(table, headings, 2, False)
        yield _Form(table, headings, 1, False)
        yield _Form(table, headings, 1, True)


def print_table(console: Console, table: Table) -> None:
    if not table.rows:
        return
    forms = list(_forms(table))
    form = next((form for form in forms if form.width() <= console.width), forms[-1])
    widths, in_heading = form.widths(), form.in_heading()
    lines = [*_header(form, widths)]
    lines.append(Text(("-" if console.options.ascii_only else "─") * form.width(), "dim"))
    for rows in form.groups():
        if form.headings:
            lines.append(_heading(form, rows[0], in_heading))
        for row in rows:
            cells = {n: (form.text(row.cells[n]), STYLES[row.cells[n].tone]) for n in widths}
            lines.append(_line(form, widths, cells))
            if row.remark:
                lines.append(plain(" " * (form.indent + 2) + row.remark, "dim"))
    for line in lines:
        print_line(console, line)
    if legend := " ".join(filter(None, [table.legend, _abbreviations(form)])):
        print_wrapped(console, plain(legend, "dim"), hang=0)


def _header(form: _Form, widths: dict[int, int]) -> Iterator[Text]:
    columns = form.table.columns
    if any(column.owner for column in columns):
        line = Text(" " * form.indent)
        for owner, numbers in groupby(widths, lambda number: columns[number].owner):
            span = sum(widths[number] + form.gap for number in numbers) - form.gap
            rule = "-" if owner else " "
            line.append(f" {owner} ".center(span, rule)[:span] + " " * form.gap, "bold")
        line.rstrip()
        yield line
    yield _line(form, widths, {number: (columns[number].title, "bold") for number in widths})


def _heading(form: _Form, row: Row, in_heading: list[int]) -> Text:
    heading = plain(" ".join(cell.text for cell in row.cells[: form.headings]))
    heading.stylize("bold")
    for number in in_heading:
        heading.append(
            "  " + form.table.columns[number].shared.format(row.cells[number].text), "dim"
        )
    return heading


def _line(form: _Form, widths: dict[int, int], cells: dict[int, tuple[str, str]]) -> Text:
    line = Text(" " * form.indent)
    for number, (text, style) in cells.items():
        padding = " " * (widths[number] - cell_len(text))
        before, after = (padding, "") if form.table.columns[number].numeric else ("", padding)
        line.append(before).append(text, style).append(after + " " * form.gap)
    line.rstrip()
    return line


def _abbreviations(form: _Form) -> str:
    cells = (cell for row in form.table.rows for cell in row.cells if form.short and cell.short)
    meanings = {f"{cell.short} = {cell.text}": None for cell in cells}
    return ", ".join(meanings) + "." if meanings else ""


def markdown_table(table: Table) -> str:
    """The table in GitHub's Markdown. Remarks go into the last column."""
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
