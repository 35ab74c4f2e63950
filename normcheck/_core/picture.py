"""Where a tensor's errors lie and how large they are, small enough to keep and to draw."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Scale:
    """One side of a heat map."""

    name: str
    size: int  # in elements
    step: int = 1  # elements in a cell
    edge: int = 0  # elements in a block or a group; 0 if the axis has none
    edge_name: str = "block"

    @property
    def cells(self) -> int:
        return -(-self.size // self.step)

    def has_edge_before(self, cell: int) -> bool:
        return cell > 0 and self.step < self.edge and cell * self.step % self.edge == 0

    def span(self, first: int, last: int) -> str:
        """The indices in these cells: C=3, or C=4..7."""
        start, stop = first * self.step, min((last + 1) * self.step, self.size) - 1
        return f"{self.name}={start}..{stop}" if stop > start else f"{self.name}={start}"


@dataclass(frozen=True)
class HeatMap:
    down: Scale | None  # None for a tensor with one axis
    across: Scale
    others: tuple[str, ...]  # the axes that are not drawn
    ratios: tuple[tuple[float, ...], ...]  # the largest error over allowed error; NaN: not judged


@dataclass(frozen=True)
class Bin:
    label: str
    elements: int
    wrong: int  # of them, beyond their allowed error


@dataclass(frozen=True)
class Histogram:
    unit: str  # "ulps" or "steps"
    bins: tuple[Bin, ...]


@dataclass(frozen=True)
class Picture:
    tensor: str
    heat_map: HeatMap
    histogram: Histogram
