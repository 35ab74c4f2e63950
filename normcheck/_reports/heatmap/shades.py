"""What the terminal's pictures and the page's have in common: the shades and the captions."""

import math
from dataclasses import dataclass

from normcheck._core.picture import Histogram, Picture, Scale


@dataclass(frozen=True)
class Shade:
    label: str
    upper: float  # the largest error over allowed error
    glyph: str
    ascii: str
    style: str  # on a terminal
    fill: str  # on a page: ever darker, so that it also reads in grey


SHADES = (
    Shade("10%", 0.1, "·", ".", "green", "#eef6fb"),
    Shade("50%", 0.5, ":", ":", "green", "#d3e7f3"),
    Shade("100%", 1, "+", "+", "yellow", "#a9cfe6"),
    Shade("10x", 10, "▒", "x", "red", "#ee7f3b"),
    Shade("1000x", 1000, "▓", "X", "red", "#cb3327"),
    Shade("more", math.inf, "█", "#", "red", "#67091d"),
)
NOT_JUDGED = Shade("not judged", math.nan, "?", "?", "dim", "#c4c4c4")


def shade(ratio: float) -> Shade:
    return next((shade for shade in SHADES if ratio <= shade.upper), NOT_JUDGED)


def legend(picture: Picture) -> dict[str, list[Shade]]:
    groups = {
        "within, up to": [shade for shade in SHADES if shade.upper <= 1],
        "wrong, up to": [shade for shade in SHADES if shade.upper > 1],
    }
    if any(math.isnan(ratio) for row in picture.heat_map.ratios for ratio in row):
        groups[""] = [NOT_JUDGED]
    return groups


def heat_map_title(picture: Picture) -> str:
    return f"Error over allowed error in {picture.tensor}"


def heat_map_caption(picture: Picture) -> str:
    heat_map = picture.heat_map
    sides = [_side(heat_map.across, "across")]
    if heat_map.down:
        sides.append(_side(heat_map.down, "down"))
    if heat_map.others:
        sides.append(f"the largest over {', '.join(heat_map.others)}")
    return "; ".join(sides)


def histogram_title(histogram: Histogram) -> str:
    return f"Elements by error in {histogram.unit}"


def bar_length(elements: int, histogram: Histogram) -> float:
    """A length from 0 to 1. It is logarithmic, so that a few elements among millions show."""
    return math.log1p(elements) / math.log1p(max(bin.elements for bin in histogram.bins))


def _side(scale: Scale, direction: str) -> str:
    details = [f"{scale.step} to a cell"] if scale.step > 1 else []
    if scale.edge:
        details.append(f"{scale.edge_name}s of {scale.edge}")
    return f"{scale.name} {direction}" + (f" ({', '.join(details)})" if details else "")
