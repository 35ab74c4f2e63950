"""A document as one HTML page that needs no other file."""

import base64
import hashlib
from collections.abc import Iterable, Iterator
from importlib.resources import files

from normcheck._reports.document import (
    Block,
    Document,
    Paragraph,
    Remark,
    Section,
    Table,
    Verdict,
    shown,
)
from normcheck._reports.pictures import svg_figures
from normcheck._reports.text import as_html, shell_command
from normcheck._version import __version__

_FILTERED_ROWS = 10  # a longer table gets a box that filters it


def render(title: str, document: Document) -> str:
    """The policy lets the page's own style and script run, and nothing else run or load."""
    assets = files("normcheck._reports")
    style, script = (assets.joinpath(name).read_text("utf-8") for name in ("page.css", "page.js"))
    policy = f"default-src 'none'; style-src '{_digest(style)}'; script-src '{_digest(script)}'"
    lines = [
        "<!DOCTYPE html>",
        '<html lang="en"><head><meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        _element("title", f"normcheck: {title}"),
        f"<style>{style}</style></head><body>",
        _element("h1", title),
        *(line for block in shown(document) for line in _block(block)),
        _element("footer", f"normcheck {__version__}", "faint"),
        f"<script>{script}</script></body></html>",
    ]
    return "\n".join(lines) + "\n"


def _digest(text: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()


def _block(block: Block) -> Iterator[str]:
    match block:
        case Table(is_folded=True):
            yield f"<details>{_element('summary', block.title)}{_table(block)}</details>"
        case Table():
            yield _element("h2", block.title or "Results") + _table(block)
        case Section():
            yield _element("h2", block.title)
            yield from map(_paragraph, block.entries)
            if block.omitted:
                yield _element("p", f"and {block.omitted:,} more", "faint")
        case Remark(title, tone, [first, *others]):
            yield _element("p", f"{title}: {first}", tone) + _verbatim(others)
        case Verdict(word, tone, counts):
            yield f'<p class="verdict">{_element("b", word, tone)} {as_html(counts)}</p>'
        case str() if block:
            yield _element("p", block, "faint")


def _paragraph(entry: Paragraph) -> str:
    if not entry.details:
        return f"<p>{_element('b', entry.title)}{as_html(entry.after_title)}</p>"
    parts = [
        f"<h3>{as_html(entry.title)} {_element('span', entry.text)}</h3>",
        *(_element("p", detail) for detail in entry.details),
        _verbatim(entry.output),
        svg_figures(entry.picture) if entry.picture else "",
        _verbatim([shell_command(entry.command)], "command"),
    ]
    return f"<article>{''.join(parts)}</article>"


def _table(table: Table) -> str:
    """A table that a click on a title sorts, and a box above it filters."""
    kinds = ["number" if column.numeric else "" for column in table.columns]
    titles = "".join(
        f'<th scope="col"{_classes(kind)}>{_element("button", column.full_title)}</th>'
        for column, kind in zip(table.columns, kinds, strict=True)
    )
    rows = ""
    for row in table.rows:
        cells = []
        for (text, tone, order), kind in zip(row.cells, kinds, strict=True):
            sorts_by = "" if order is None else f' data-order="{min(order, 1e308):.9g}"'
            cells.append(f"<td{_classes(kind, tone)}{sorts_by}>{as_html(text)}")
        remark = row.remark and _element("small", row.remark)
        rows += f"<tr>{'</td>'.join(cells)}{remark}</td></tr>\n"
    box = '<input type="search" placeholder="Filter rows" aria-label="Filter rows">'
    notes = "".join(_element("p", line, "faint") for line in table.notes)
    return (
        f'<div class="table">{box if len(table.rows) > _FILTERED_ROWS else ""}<div class="scroll">'
        f"<table><thead><tr>{titles}</tr></thead><tbody>\n{rows}</tbody></table></div>{notes}</div>"
    )


def _element(tag: str, text: str, classes: str = "") -> str:
    return f"<{tag}{_classes(classes)}>{as_html(text)}</{tag}>"


def _verbatim(lines: Iterable[str], classes: str = "") -> str:
    body = "\n".join(map(as_html, lines))
    return body and f"<pre{_classes(classes)}>{body}</pre>"


def _classes(*names: str) -> str:
    return f' class="{" ".join(filter(None, names))}"' if any(names) else ""
