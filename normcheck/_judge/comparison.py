"""A kernel's errors, piece by piece."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from normcheck._core.case import Slot
from normcheck._core.compare import error_ratio, unequal_bits, worst_position
from normcheck._core.dtypes import Array
from normcheck._judge.bias import misrounding
from normcheck._judge.reference import Piece
from normcheck._judge.results import Worst


def actual_values(outputs: Mapping[str, Array], slot: Slot, piece: Piece) -> Array:
    values = slot.layout.unpack(outputs[slot.name], slot.shape, piece.box)
    with np.errstate(invalid="ignore"):  # a signalling NaN
        return values.astype(np.float64)


def measure(actual: Array, piece: Piece, slot: Slot, exact: bool = False) -> tuple[Array, Array]:
    """Each element's error, and its share of the allowed error."""
    error, ratio = error_ratio(actual, piece.expected, piece.allowed)
    if exact:
        return error, np.where(unequal_bits(actual, piece.expected), np.inf, 0.0)
    if ratio.max() > 1 and not slot.dtype.is_quantized:
        # Where the answer may leave the dtype's range, an infinity and the largest value are right.
        size, highest = np.abs(piece.expected), slot.dtype.highest
        with np.errstate(all="ignore"):
            overflows = (size + np.minimum(piece.allowed, size) > highest) & np.isfinite(size)
            excused = overflows & (actual * np.sign(piece.expected) >= highest)
        return np.where(excused, 0.0, error), np.where(excused, 0.0, ratio)
    return error, ratio


@dataclass
class Tally:
    error: float = 0.0
    ulps: float = 0.0
    ratio: float = 0.0
    worst: Worst | None = None
    elements: int = 0
    wrong: int = 0
    misrounding: float = 0.0

    def add(self, piece: Piece, slot: Slot, actual: Array, error: Array, ratio: Array) -> None:
        largest_error, largest_ratio = float(error.max()), float(ratio.max())
        if self.worst is None or (largest_ratio, largest_error) > (self.ratio, self.error):
            self.worst = worst_element(piece, slot, actual, error, ratio)
        self.error, self.ratio = max(self.error, largest_error), max(self.ratio, largest_ratio)
        with np.errstate(over="ignore"):
            ulps = error / slot.dtype.spacing(piece.expected)
        self.ulps = max(self.ulps, float(ulps.max()))
        if slot.dtype.is_half and self.ulps >= 0.5:
            self.misrounding += misrounding(ulps)
        self.elements += error.size
        if largest_ratio > 1:
            self.wrong += int(np.count_nonzero(ratio > 1))


def worst_element(piece: Piece, slot: Slot, actual: Array, error: Array, ratio: Array) -> Worst:
    at = worst_position(error, ratio)
    index = tuple(cut.start + position for cut, position in zip(piece.box, at, strict=True))
    return Worst(
        slot.name,
        dict(zip(slot.layout.axes, index, strict=True)),
        slot.layout.offset(index, slot.shape),
        float(actual[at]),
        float(piece.expected[at]),
        float(piece.allowed[at]),
    )
