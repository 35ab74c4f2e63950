"""The heat map and the histogram of a case's errors, on the terminal and as SVG for a page."""

import math
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from rich.console import Console
from rich.text import Text

from normcheck._core.picture import HeatMap, Histogram, Picture, Scale
from normcheck._reports.console import plain, print_line, print_wrapped
from normcheck._reports.text import as_html, share

# On the terminal, in characters: the room for the labels of the rows, and the longest bar.
_MARGIN, _BAR_CELLS = 10, 36
# On a page, in pixels: the most that the cells take, the room for the labels, and the longest bar.
_WIDTH, _HEIGHT = 560, 240
_LEFT, _TOP = 64, 20
_BAR_LENGTH, _BAR_HEIGHT = 170, 19


class _Shade(NamedTuple):
    label: str
    upper: float  # the largest error over allowed error
    glyph: str
    ascii: str
    style: str  # on a terminal
    fill: str  # on a page: ever darker, so that it also reads in grey

    def cells(self, ascii_only: bool, number: int = 1) -> Text:
        return Text((self.ascii if ascii_only else self.glyph) * number, self.style)


_SHADES = (
    _Shade("10%", 0.1, "·", ".", "green", "#eef6fb"),
    _Shade("50%", 0.5, ":", ":", "green", "#d3e7f3"),
    _Shade("100%", 1, "+", "+", "yellow", "#a9cfe6"),
    _Shade("10x", 10, "▒", "x", "red", "#ee7f3b"),
    _Shade("1000x", 1000, "▓", "X", "red", "#cb3327"),
    _Shade("more", math.inf, "█", "#", "red", "#67091d"),
)
_NOT_JUDGED = _Shade("not judged", math.nan, "?", "?", "dim", "#c4c4c4")


def _shade_of(ratio: float) -> _Shade:
    return next((shade for shade in _SHADES if ratio <= shade.upper), _NOT_JUDGED)


def _legend(picture: Picture) -> dict[str, list[_Shade]]:
    groups = {
        "within, up to": [shade for shade in _SHADES if shade.upper <= 1],
        "wrong, up to": [shade for shade in _SHADES if shade.upper > 1],
    }
    if any(math.isnan(ratio) for row in picture.heat_map.ratios for ratio in row):
        groups[""] = [_NOT_JUDGED]
    return groups


def _titles(picture: Picture) -> tuple[str, str, str]:
    """The heat map's title, its caption, and the histogram's title."""
    heat_map = picture.heat_map
    sides = [_side(heat_map.across, "across")]
    if heat_map.down:
        sides.append(_side(heat_map.down, "down"))
    if heat_map.others:
        sides.append(f"the largest over {', '.join(heat_map.others)}")
    of_histogram = f"Elements by error in {picture.histogram.unit}"
    return f"Error over allowed error in {picture.tensor}", "; ".join(sides), of_histogram


def _bar_length(elements: int, histogram: Histogram) -> float:
    """A length from 0 to 1. It is logarithmic, so that a few elements among millions show."""
    return math.log1p(elements) / math.log1p(max(bin.elements for bin in histogram.bins))


def _side(scale: Scale, direction: str) -> str:
    details = [f"{scale.step} to a cell"] if scale.step > 1 else []
    if scale.edge:
        details.append(f"{scale.edge_name}s of {scale.edge}")
    return f"{scale.name} {direction}" + (f" ({', '.join(details)})" if details else "")


def limits(console: Console) -> tuple[int, int]:
    """The most rows and columns of a heat map that fits, with an edge after every second cell."""
    return 16, max(8, (console.width - _MARGIN) * 2 // 3)


def print_picture(console: Console, picture: Picture) -> None:
    """The glyphs alone tell everything; colour only repeats it."""
    ascii_only = console.options.ascii_only
    title, caption, of_histogram = _titles(picture)
    print_wrapped(console, plain(title, "bold"))
    print_wrapped(console, plain(caption, "dim"))
    print_line(
        console, Text("\n").join(_heat_map_lines(picture.heat_map, console.width, ascii_only))
    )
    legend = Text()
    for words, shades in _legend(picture).items():
        keys = (Text.assemble(s.cells(ascii_only), (f" {s.label}", "dim")) for s in shades)
        legend += Text.assemble((words, "dim"), " ", Text(", ").join(keys), "   ")
    print_wrapped(console, legend, hang=0)
    if picture.histogram.bins:
        console.line()
        print_wrapped(console, plain(of_histogram, "bold"), Text(" (log scale)", "dim"))
        print_line(console, Text("\n").join(_histogram_lines(picture.histogram, ascii_only)))


def _heat_map_lines(heat_map: HeatMap, room: int, ascii_only: bool) -> Iterator[Text]:
    across, down = heat_map.across, heat_map.down
    upright, level = "|-" if ascii_only else "│─"
    edges = [across.has_edge_before(cell) for cell in range(across.cells)]
    width = max(1, min(3, (room - _MARGIN - edges.count(True)) // across.cells))
    labels = [f"{down.name}={row * down.step}" for row in range(down.cells)] if down else [""]
    margin = max(len(across.name), *map(len, labels))
    yield Text(f"{across.name:>{margin}}  {_ruler(edges, width, across.step)}", "dim")
    for row, (name, ratios) in enumerate(zip(labels, heat_map.ratios, strict=True)):
        if down and down.has_edge_before(row):
            yield Text(" " * (margin + 2) + level * (len(edges) * width + edges.count(True)), "dim")
        line = Text().append(f"{name:>{margin}} {upright}", "dim")
        for edge, ratio in zip(edges, ratios, strict=True):
            line.append(upright if edge else "", "dim")
            line.append(_shade_of(ratio).cells(ascii_only, width))
        yield line.append(upright, "dim")


def _ruler(edges: list[bool], width: int, step: int) -> str:
    """The indices above the columns: at the edges, if there are any, and as room allows."""
    longest = len(str(len(edges) * step))
    stride = 1 << (longest // width).bit_length()  # the least power of two that parts the numbers
    line, column = "", 0
    for cell, edge in enumerate(edges):
        column += 1 if edge else 0
        wanted = edge if any(edges) else cell % stride == 0
        if cell == 0 or (wanted and column > len(line)):
            line = line.ljust(column) + str(cell * step)
        column += width
    return line


def _histogram_lines(histogram: Histogram, ascii_only: bool) -> Iterator[Text]:
    within, beyond = "=#" if ascii_only else "░█"
    margin = max(len(bin.label) for bin in histogram.bins)
    digits = max(len(f"{bin.elements:,}") for bin in histogram.bins)
    for bin in histogram.bins:
        length = _bar_cells(_bar_length(bin.elements, histogram))
        wrong = _bar_cells(length / _BAR_CELLS * bin.wrong / max(bin.elements, 1))
        line = Text(f"  {bin.label:>{margin}}  {bin.elements:>{digits},} ")
        line.append(within * (length - wrong), "green").append(beyond * wrong, "red")
        yield line.append(f" {bin.wrong:,} wrong" if bin.wrong else "")


def _bar_cells(fraction: float) -> int:
    return max(1, round(fraction * _BAR_CELLS)) if fraction > 0 else 0


def svg_figures(picture: Picture) -> str:
    """The heat map and the histogram, side by side on a page."""
    title, caption, of_histogram = _titles(picture)
    figures = _figure(title, caption, _svg_heat_map(picture.heat_map, title) + _svg_legend(picture))
    if picture.histogram.bins:
        figures += _figure(
            of_histogram, "log scale", _svg_histogram(picture.histogram, of_histogram)
        )
    return f'<div class="figures">{figures}</div>'


def _figure(title: str, caption: str, content: str) -> str:
    words = f"<b>{as_html(title)}</b><br>{as_html(caption)}"
    return f"<figure><figcaption>{words}</figcaption>{content}</figure>"


def _svg(width: int, height: int, label: str, shapes: list[str]) -> str:
    size = f'width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
    return f'<svg {size} role="img" aria-label="{as_html(label)}">{"".join(shapes)}</svg>'


def _rect(x: float, y: float, width: float, height: float, fill: str, tip: str = "") -> str:
    place = f'x="{x:g}" y="{y:g}" width="{width:g}" height="{height:g}"'
    title = f"<title>{as_html(tip)}</title>" if tip else ""
    return f'<rect {place} fill="{fill}">{title}</rect>'


def _text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:g}" y="{y:g}" text-anchor="{anchor}">{as_html(words)}</text>'


def _svg_heat_map(heat_map: HeatMap, label: str) -> str:
    across, down = heat_map.across, heat_map.down
    rows = len(heat_map.ratios)
    cell_width, cell_height = min(40, _WIDTH // across.cells), min(24, _HEIGHT // rows)
    width, height = cell_width * across.cells, cell_height * rows
    shapes = list(_runs(heat_map, cell_width, cell_height))
    lines = [f"M{_LEFT} {_TOP}h{width}v{height}h-{width}z"]
    lines += [f"M{_LEFT + cell * cell_width} {_TOP}v{height}" for cell in _edges(across)]
    shapes.append(_text(_LEFT - 8, _TOP - 6, across.name, "end"))
    for cell in _ticks(across, cell_width, 36):
        shapes.append(_text(_LEFT + cell * cell_width + 1, _TOP - 6, str(cell * across.step)))
    if down:
        lines += [f"M{_LEFT} {_TOP + cell * cell_height}h{width}" for cell in _edges(down)]
        for cell in _ticks(down, cell_height, 16):
            middle = _TOP + (cell + 0.5) * cell_height + 4
            shapes.append(_text(_LEFT - 8, middle, f"{down.name}={cell * down.step}", "end"))
    shapes.append(f'<path class="edges" d="{"".join(lines)}"/>')
    return _svg(_LEFT + width + 24, _TOP + height + 6, label, shapes)


def _runs(heat_map: HeatMap, width: int, height: int) -> Iterator[str]:
    """Neighbours of one shade are one rectangle, which keeps the page small."""
    for row, ratios in enumerate(heat_map.ratios):
        first = 0
        for shade, run in groupby(ratios, _shade_of):
            values = list(run)
            where = heat_map.across.span(first, first + len(values) - 1)
            if heat_map.down:
                where += " " + heat_map.down.span(row, row)
            used = shade.label if shade is _NOT_JUDGED else f"up to {share(max(values))}"
            x, y = _LEFT + first * width, _TOP + row * height
            yield _rect(x, y, len(values) * width, height, shade.fill, f"{where}: {used}")
            first += len(values)


def _edges(scale: Scale) -> list[int]:
    return [cell for cell in range(scale.cells) if scale.has_edge_before(cell)]


def _ticks(scale: Scale, cell_pixels: int, pixels_apart: int) -> range:
    stride = scale.edge // scale.step if _edges(scale) else 1
    while stride * cell_pixels < pixels_apart:
        stride *= 2
    return range(0, scale.cells, stride)


def _svg_legend(picture: Picture) -> str:
    parts = []
    for title, group in _legend(picture).items():
        swatches = (
            f"{_svg(12, 12, shade.label, [_rect(0, 0, 12, 12, shade.fill)])} {shade.label}"
            for shade in group
        )
        parts.append(f"<span>{title} {' '.join(swatches)}</span>")
    return f'<p class="legend">{" ".join(parts)}</p>'


def _svg_histogram(histogram: Histogram, label: str) -> str:
    left, shapes = 96, []
    for number, bin in enumerate(histogram.bins):
        top = number * _BAR_HEIGHT
        length = _BAR_LENGTH * _bar_length(bin.elements, histogram)
        wrong = max(2, length * bin.wrong / bin.elements) if bin.wrong else 0
        words = f"{bin.elements:,}" + (f" ({bin.wrong:,} wrong)" if bin.wrong else "")
        shapes += [
            _text(left - 8, top + 13, bin.label, "end"),
            _rect(left, top + 2, length, _BAR_HEIGHT - 4, _shade_of(1).fill),
            _rect(left + length - wrong, top + 2, wrong, _BAR_HEIGHT - 4, _shade_of(1000).fill),
            _text(left + length + 6, top + 13, words),
        ]
    return _svg(left + _BAR_LENGTH + 190, len(histogram.bins) * _BAR_HEIGHT, label, shapes)
