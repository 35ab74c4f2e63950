"""Pictures for the HTML page."""

from collections.abc import Iterator
from itertools import groupby

from normcheck._core.picture import HeatMap, Histogram, Picture, Scale
from normcheck._reports.heatmap import shades
from normcheck._reports.text import as_html, share

_WIDTH, _HEIGHT = 560, 240  # the most that the cells take, in pixels
_LEFT, _TOP = 64, 20
_BAR_WIDTH, _BAR_HEIGHT = 170, 19


def figures(picture: Picture) -> str:
    """The heat map and the histogram, side by side."""
    title = shades.heat_map_title(picture)
    heat_map = _heat_map(picture.heat_map, title) + _legend(picture)
    parts = [_figure(title, shades.heat_map_caption(picture), heat_map)]
    if picture.histogram.bins:
        title = shades.histogram_title(picture.histogram)
        parts.append(_figure(title, "log scale", _histogram(picture.histogram, title)))
    return f'<div class="figures">{"".join(parts)}</div>'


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


def _heat_map(heat_map: HeatMap, label: str) -> str:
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
        for shade, run in groupby(ratios, shades.shade):
            values = list(run)
            where = heat_map.across.span(first, first + len(values) - 1)
            if heat_map.down:
                where += " " + heat_map.down.span(row, row)
            used = shade.label if shade is shades.NOT_JUDGED else f"up to {share(max(values))}"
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


def _legend(picture: Picture) -> str:
    parts = []
    for title, group in shades.legend(picture).items():
        swatches = (
            f"{_svg(12, 12, shade.label, [_rect(0, 0, 12, 12, shade.fill)])} {shade.label}"
            for shade in group
        )
        parts.append(f"<span>{title} {' '.join(swatches)}</span>")
    return f'<p class="legend">{" ".join(parts)}</p>'


def _histogram(histogram: Histogram, label: str) -> str:
    left, shapes = 96, []
    for number, bin in enumerate(histogram.bins):
        top = number * _BAR_HEIGHT
        length = _BAR_WIDTH * shades.bar_length(bin.elements, histogram)
        wrong = max(2, length * bin.wrong / bin.elements) if bin.wrong else 0
        words = f"{bin.elements:,}" + (f" ({bin.wrong:,} wrong)" if bin.wrong else "")
        shapes += [
            _text(left - 8, top + 13, bin.label, "end"),
            _rect(left, top + 2, length, _BAR_HEIGHT - 4, shades.shade(1).fill),
            _rect(left + length - wrong, top + 2, wrong, _BAR_HEIGHT - 4, shades.shade(1000).fill),
            _text(left + length + 6, top + 13, words),
        ]
    return _svg(left + _BAR_WIDTH + 190, len(histogram.bins) * _BAR_HEIGHT, label, shapes)
