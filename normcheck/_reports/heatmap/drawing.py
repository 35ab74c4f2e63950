"""Pictures on the terminal. The glyphs alone tell everything; colour only repeats it."""

from collections.abc import Iterator

from rich.console import Console
from rich.text import Text

from normcheck._core.picture import HeatMap, Histogram, Picture
from normcheck._reports.heatmap import shades
from normcheck._reports.terminal.console import plain, print_line, print_wrapped

_MARGIN = 10  # for the labels of the rows
_BAR_WIDTH = 36


def limits(console: Console) -> tuple[int, int]:
    """The most rows and columns of a heat map that fits, with an edge after every second cell."""
    return 16, max(8, (console.width - _MARGIN) * 2 // 3)


def print_picture(console: Console, picture: Picture) -> None:
    ascii_only = console.options.ascii_only
    print_wrapped(console, plain(shades.heat_map_title(picture), "bold"))
    print_wrapped(console, plain(shades.heat_map_caption(picture), "dim"))
    for line in _heat_map(picture.heat_map, console.width, ascii_only):
        print_line(console, line)
    print_wrapped(console, *_legend(picture, ascii_only), hang=0)
    if picture.histogram.bins:
        console.line()
        title = plain(shades.histogram_title(picture.histogram), "bold")
        print_wrapped(console, title, Text(" (log scale)", "dim"))
        for line in _histogram(picture.histogram, ascii_only):
            print_line(console, line)


def _glyph(shade: shades.Shade, ascii_only: bool, width: int = 1) -> Text:
    return Text((shade.ascii if ascii_only else shade.glyph) * width, shade.style)


def _heat_map(heat_map: HeatMap, room: int, ascii_only: bool) -> Iterator[Text]:
    across, down = heat_map.across, heat_map.down
    upright, level = "|-" if ascii_only else "│─"
    edges = [across.has_edge_before(cell) for cell in range(across.cells)]
    width = max(1, min(3, (room - _MARGIN - edges.count(True)) // across.cells))
    labels = [f"{down.name}={row * down.step}" for row in range(down.cells)] if down else [""]
    margin = max(len(across.name), *map(len, labels))
    yield Text(f"{across.name:>{margin}}  {_ticks(edges, width, across.step)}", "dim")
    for row, (name, ratios) in enumerate(zip(labels, heat_map.ratios, strict=True)):
        if down and down.has_edge_before(row):
            yield Text(" " * (margin + 2) + level * (len(edges) * width + edges.count(True)), "dim")
        line = Text().append(f"{name:>{margin}} {upright}", "dim")
        for edge, ratio in zip(edges, ratios, strict=True):
            line.append(upright if edge else "", "dim")
            line.append(_glyph(shades.shade(ratio), ascii_only, width))
        yield line.append(upright, "dim")


def _ticks(edges: list[bool], width: int, step: int) -> str:
    """The indices above the columns: at the edges, if there are any, and as room allows."""
    longest = len(str(len(edges) * step))
    stride = 1 << (longest // width).bit_length()
    line, column = "", 0
    for cell, edge in enumerate(edges):
        column += 1 if edge else 0
        wanted = edge if any(edges) else cell % stride == 0
        if cell == 0 or (wanted and column > len(line)):
            line = line.ljust(column) + str(cell * step)
        column += width
    return line


def _legend(picture: Picture, ascii_only: bool) -> Iterator[Text]:
    for title, group in shades.legend(picture).items():
        yield Text(title, "dim")
        for shade in group:
            label = f" {shade.label}" + ("" if shade is group[-1] else ",")
            yield Text.assemble(" ", _glyph(shade, ascii_only), (label, "dim"))
        yield Text("   ")


def _histogram(histogram: Histogram, ascii_only: bool) -> Iterator[Text]:
    within, beyond = "=#" if ascii_only else "░█"
    margin = max(len(bin.label) for bin in histogram.bins)
    digits = max(len(f"{bin.elements:,}") for bin in histogram.bins)
    for bin in histogram.bins:
        length = _cells(shades.bar_length(bin.elements, histogram))
        wrong = _cells(length / _BAR_WIDTH * bin.wrong / max(bin.elements, 1))
        line = Text(f"  {bin.label:>{margin}}  {bin.elements:>{digits},} ")
        line.append(within * (length - wrong), "green").append(beyond * wrong, "red")
        yield line.append(f" {bin.wrong:,} wrong" if bin.wrong else "")


def _cells(fraction: float) -> int:
    return max(1, round(fraction * _BAR_WIDTH)) if fraction > 0 else 0
