"""The pieces of a self-contained HTML page. Arguments are text, except those called `body`."""

import base64
import hashlib
from collections.abc import Iterable, Iterator
from importlib.resources import files

from normcheck._reports.heatmap import svg
from normcheck._reports.paragraphs import Paragraph, Remark, Section
from normcheck._reports.table import Cell, Column, Table, TableRow, Tone
from normcheck._reports.text import as_html, shell_command
from normcheck._version import __version__


def element(tag: str, text: str, classes: str = "") -> str:
    return f"<{tag}{_classes(classes)}>{as_html(text)}</{tag}>"


def block(lines: Iterable[str], classes: str = "") -> str:
    body = "\n".join(map(as_html, lines))
    return f"<pre{_classes(classes)}>{body}</pre>"


def verdict(word: str, tone: Tone, counts: str) -> str:
    return f'<p class="verdict">{element("b", word, tone)} {as_html(counts)}</p>'


def table(content: Table) -> str:
    """A table that a click on a title sorts, and a box above it filters."""
    if not content.rows:
        return ""
    titles = "".join(map(_title, content.columns))
    rows = "\n".join(_row(row, content) for row in content.rows)
    box = '<input type="search" placeholder="Filter rows" aria-label="Filter rows">'
    notes = "".join(element("p", line, "faint") for line in content.notes)
    return (
        f'<div class="table">{box if len(content.rows) > 10 else ""}<div class="scroll"><table>'
        f"<thead><tr>{titles}</tr></thead><tbody>\n{rows}\n</tbody></table></div>{notes}</div>"
    )


def section(content: Section, whose: str = "") -> Iterator[str]:
    yield element("h2", content.title + whose)
    yield from map(_paragraph, content.entries)
    if content.omitted:
        yield element("p", f"and {content.omitted:,} more", "faint")


def _paragraph(entry: Paragraph) -> str:
    if not entry.details:
        return f"<p>{element('b', entry.title)}: {as_html(entry.text)}</p>"
    parts = [f"<h3>{as_html(entry.title)} {element('span', entry.text)}</h3>"]
    parts += [element("p", detail) for detail in entry.details]
    if entry.output:
        parts.append(block(entry.output))
    if entry.picture:
        parts.append(svg.figures(entry.picture))
    if entry.command:
        parts.append(block([shell_command(entry.command)], "command"))
    return f"<article>{''.join(parts)}</article>"


def remarks(found: Iterable[Remark]) -> Iterator[str]:
    for title, tone, lines in found:
        yield element("p", f"{title}: {lines[0]}", tone)
        if lines[1:]:
            yield block(lines[1:])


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


def _kind(column: Column) -> str:
    return "number" if column.numeric else ""


def _title(column: Column) -> str:
    button = element("button", f"{column.owner} {column.title}".strip())
    return f'<th scope="col"{_classes(_kind(column))}>{button}</th>'


def _row(row: TableRow, content: Table) -> str:
    remarks = [""] * (len(row.cells) - 1) + [row.remark]
    return f"<tr>{''.join(map(_cell, row.cells, content.columns, remarks))}</tr>"


def _cell(cell: Cell, column: Column, remark: str) -> str:
    order = "" if cell.order is None else f' data-order="{min(cell.order, 1e308):.9g}"'
    content = as_html(cell.text) + (element("small", remark) if remark else "")
    return f"<td{_classes(_kind(column), cell.tone)}{order}>{content}</td>"


def _asset(name: str) -> str:
    return files("normcheck._reports.files").joinpath(name).read_text(encoding="utf-8")


def _digest(text: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
