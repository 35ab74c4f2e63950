"""The calls that `_diff/report.py` makes until it builds a document."""

from collections.abc import Iterable

from rich.console import Console

from normcheck._reports import document
from normcheck._reports.console import _table_lines, print_document, print_line
from normcheck._reports.document import Block
from normcheck._reports.page import render


def verdict(word: str, tone: document.Tone, counts: str) -> Block:
    return document.Verdict(word, tone, counts)


def remarks(found: Iterable[Block]) -> list[Block]:
    return list(found)


def element(tag: str, text: str) -> Block:
    return ""


def table(block: Block) -> Block:
    return block


def section(block: Block) -> list[Block]:
    return [block]


def print_block(console: Console, block: Block) -> None:
    print_document(console, [block])


def print_table(console: Console, table: document.Table) -> None:
    for line in _table_lines(table, console.width, "-" if console.options.ascii_only else "─"):
        print_line(console, line)


page = render
