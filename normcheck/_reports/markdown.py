"""A document in GitHub's Markdown, for a job summary or a comment."""

import re
from collections.abc import Iterable, Iterator

from normcheck._reports.document import Block, Document, Remark, Section, Table, Verdict, shown
from normcheck._reports.text import count, printable, shell_command
from normcheck._version import __version__

_OPEN_ROWS = 30  # a longer table is folded
_SYNTAX = re.compile(r"[\\`*\[\]<>|&~$!#]|(?<![^\W_])_|_(?![^\W_])")
# GitHub links mentions and addresses, and replaces :emoji: codes, even after a backslash.
_MAGIC = re.compile(r"@(?=\w)|:(?=[\w+-]+:|//)|(?<=www)\.")


def render(title: str, document: Document) -> str:
    body = (text for block in shown(document) for text in _block(block) if text)
    return "\n\n".join([f"## normcheck: {escaped(title)}", *body, f"normcheck {__version__}\n"])


def escaped(text: str) -> str:
    """`text` as inline Markdown that shows just that text, also in a table's cell."""
    return _MAGIC.sub(r"\g<0><!---->", _SYNTAX.sub(r"\\\g<0>", printable(text)))


def fenced(lines: Iterable[str], language: str = "text") -> str:
    """A fenced block that nothing inside it can close."""
    body = "\n".join(map(printable, lines))
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", body)), default=0))
    return f"{fence}{language}\n{body}\n{fence}"


def _block(block: Block) -> Iterator[str]:
    """Each line starts with our own marks, so that a name cannot open a list or a block."""
    match block:
        case Table():
            parts = [_table(block), "<br>".join(map(escaped, block.notes))]
            if len(block.rows) > _OPEN_ROWS:
                summary = f"<details><summary>{count(len(block.rows), 'row')}</summary>"
                parts = [summary, *parts, "</details>"]
            yield from parts
        case Section():
            yield f"### {escaped(block.title)}"
            for entry in block.entries:
                head = f"**{escaped(entry.title.strip())}**{escaped(entry.after_title)}"
                yield "<br>".join([head, *map(escaped, entry.details)])
                if entry.output:
                    yield fenced(entry.output)
                if entry.command:
                    yield fenced([shell_command(entry.command)], "sh")
            if block.omitted:
                yield f"And {block.omitted:,} more."
        case Remark(title, _, [first, *others]):
            yield f"**{escaped(title)}**: {escaped(first)}"
            if others:
                yield fenced(others)
        case Verdict(word, _, counts):
            yield f"**{word}**: {escaped(counts)}"
        case str():
            yield escaped(block)


def _table(table: Table) -> str:
    lines = [
        [escaped(column.full_title) for column in table.columns],
        ["--:" if column.numeric else "---" for column in table.columns],
    ]
    for row in table.rows:
        cells = [
            f"**{escaped(c.text)}**" if c.tone == "bad" else escaped(c.text) for c in row.cells
        ]
        if row.remark:
            cells[-1] += f": {escaped(row.remark)}"
        lines.append(cells)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
