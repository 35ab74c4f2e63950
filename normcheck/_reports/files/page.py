"""The pieces of a self-contained HTML page. Arguments are text, except those called `body`."""

import base64
import hashlib
import html
from collections.abc import Iterable
from importlib.resources import files

from normcheck._reports.table import Cell, Column, Table, TableRow, Tone
from normcheck._reports.text import printable
from normcheck._version import __version__


def escape(text: str) -> str:
    return html.escape(printable(text))


def element(tag: str, text: str, classes: str = "") -> str:
    return f"<{tag}{_classes(classes)}>{escape(text)}</{tag}>"


def block(lines: Iterable[str], classes: str = "") -> str:
    body = "\n".join(map(escape, lines))
    return f"<pre{_classes(classes)}>{body}</pre>"


def verdict(word: str, tone: Tone, counts: str) -> str:
    return f'<p class="verdict">{element("b", word, tone)} {escape(counts)}</p>'


def table(content: Table) -> str:
    """A table that a click on a title sorts, and a box above it filters."""
    if not content.rows:
        return ""
    titles = "".join(map(_title, content.columns))
    rows = "\n".join(_row(row, content) for row in content.rows)
    box = '<input type="search" placeholder="Filter rows" aria-label="Filter rows">'
    legend = "".join(element("p", line, "faint") for line in content.legend)
    return (
        f'<div class="table">{box if len(content.rows) > 10 else ""}<div class="scroll"><table>'
        f"<thead><tr>{titles}</tr></thead><tbody>\n{rows}\n</tbody></table></div>{legend}</div>"
    )


def page(title: str, body: Iterable[str]) -> str:
    """The policy lets the page's own style and script run, and nothing else run or load."""
    style, script = _asset("page.css"), _asset("page.js")
    policy = f"default-src 'none'; style-src '{_digest(style)}'; script-src '{_digest(script)}'"
    lines = [
        "<!DOCTYPE html>",
        '<html lang="en"><head><meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        element("title", f"normcheck: {title}"),
        f"<style>{style}</style></head><body>",
        element("h1", title),
        *body,
        element("footer", f"normcheck {__version__}", "faint"),
        f"<script>{script}</script></body></html>",
    ]
    return "\n".join(filter(None, lines)) + "\n"


def _classes(*names: str) -> str:
    return f' class="{" ".join(filter(None, names))}"' if any(names) else ""


def _kinds(column: Column) -> tuple[str, str]:
    return "number" if column.numeric else "", "aside" if column.aside else ""


def _title(column: Column) -> str:
    button = element("button", f"{column.owner} {column.title}".strip())
    return f'<th scope="col"{_classes(*_kinds(column))}>{button}</th>'


def _row(row: TableRow, content: Table) -> str:
    remarks = [row.remark if n == content.remarked else "" for n in range(len(row.cells))]
    return f"<tr>{''.join(map(_cell, row.cells, content.columns, remarks))}</tr>"


def _cell(cell: Cell, column: Column, remark: str) -> str:
    order = "" if cell.order is None else f' data-order="{min(cell.order, 1e308):.9g}"'
    content = escape(cell.text) + (element("small", remark) if remark else "")
    return f"<td{_classes(*_kinds(column), cell.tone)}{order}>{content}</td>"


def _asset(name: str) -> str:
    return files("normcheck._reports.files").joinpath(name).read_text(encoding="utf-8")


def _digest(text: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
