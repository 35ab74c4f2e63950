"""The console that every command prints on."""

import re
import shutil
from typing import IO

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from normcheck._reports.text import printable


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
