"""What a report says, apart from how it looks. Every string here is plain text, never markup."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

if TYPE_CHECKING:  # it loads NumPy, which the process that prints a diff does not need
    from normcheck._core.picture import Picture

Tone: TypeAlias = Literal["", "good", "doubtful", "bad", "faint"]
TONE_OF_EXIT_STATUS: dict[int, Tone] = {0: "good", 1: "bad", 2: "doubtful"}


class Column(NamedTuple):
    title: str
    numeric: bool = False
    owner: str = ""  # written above the title, once for neighbours that share it

    @property
    def full_title(self) -> str:
        return f"{self.owner} {self.title}".strip()


class Cell(NamedTuple):
    text: str
    tone: Tone = ""
    order: float | None = None  # what a page sorts by, in place of the text


class TableRow(NamedTuple):
    cells: Sequence[Cell]
    remark: str = ""  # on a line of its own, or else in the last cell


@dataclass(frozen=True)
class Table:
    """A table without rows is not shown."""

    columns: Sequence[Column]
    rows: Sequence[TableRow]
    keys: int = 1  # the leading columns that name a row; they become headings where room is short
    notes: Sequence[str] = ()
    title: str = ""
    is_folded: bool = False  # a page shows only its title, until that is clicked


@dataclass(frozen=True)
class Paragraph:
    title: str
    text: str = ""  # follows the title
    details: Sequence[str] = ()
    output: Sequence[str] = ()  # a kernel's own words, line for line
    command: Sequence[str] = ()
    picture: "Picture | None" = None  # only a page shows it

    @property
    def after_title(self) -> str:
        return self.text and (" " if self.details else ": ") + self.text


@dataclass(frozen=True)
class Section:
    """A section without entries is not shown."""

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


# A plain string is a faint line. An empty one leaves a blank line on the terminal.
Block: TypeAlias = Table | Section | Remark | Verdict | str
Document: TypeAlias = Sequence[Block]


def shown(document: Document) -> list[Block]:
    """The blocks, less the tables and the sections that have nothing in them."""
    return [
        block
        for block in document
        if not (isinstance(block, Table) and not block.rows)
        and not (isinstance(block, Section) and not block.entries)
    ]
