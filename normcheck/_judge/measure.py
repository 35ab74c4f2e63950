"""One pass over a kernel's outputs, for all that the verdict needs to know of them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from normcheck._bounds.error_model import ErrorModel
from normcheck._core.case import CaseData
from normcheck._core.compare import Tally
from normcheck._core.dtypes import Array
from normcheck._judge.bias import LEAST_TRUNCATED, is_truncated, misrounding
from normcheck._judge.comparison import Checked, check_pieces
from normcheck._judge.reference import Conclusiveness, Piece
from normcheck._judge.results import Worst
from normcheck._ops import op_for


@dataclass
class Measured:
    """What has been seen of a case's outputs so far. `add` takes in one more piece."""

    tally: Tally[Worst] = field(default_factory=Tally)
    undecided: list[str] = field(default_factory=list)  # the outputs that make it inconclusive
    # For an output with too few meaningful bounds in some piece, an element that is typical of it.
    typical: dict[str, Worst] = field(default_factory=dict)
    compared: set[str] = field(default_factory=set)  # outputs with a finite answer that is judged
    left_out: int = 0  # elements for which any value, or any finite one, passes
    has_unbounded: bool = False  # some element has nothing but its one-sided limits
    derived_ratio: float = 0.0
    excess_ratio: float = 0.0  # the same, with the output's own rounding taken off both sides
    all_rounded: bool = True  # every element is the rounded answer, which any model admits
    misrounded: float = 0.0  # in the half types, as `misrounding` counts
    truncated: bool = False

    @property
    def conclusive(self) -> bool:
        return not self.undecided

    @property
    def needs_limits(self) -> bool:
        """Whether one-sided limits may fail what a wide bound, or the lack of one, cannot."""
        return self.has_unbounded or not self.conclusive

    def add(self, checked: Checked) -> None:
        self._add_errors(checked)
        piece, name = checked.criterion, checked.slot.name
        if left_out := piece.allowed.size - int(np.count_nonzero(np.isfinite(piece.allowed))):
            self.left_out += left_out
            self.has_unbounded |= bool(np.isnan(piece.allowed).any())
        if piece.decisive or (np.isfinite(piece.expected) & ~np.isnan(piece.allowed)).any():
            self.compared.add(name)
        if 2 * piece.decisive < max(piece.comparable, 1) and name not in self.typical:
            self.typical[name] = checked.element_at(_median_width(piece))

    def _add_errors(self, checked: Checked) -> None:
        found, dtype = checked.derived, checked.slot.dtype
        self.tally.add(checked.in_force, checked.element_at)
        self.derived_ratio = max(self.derived_ratio, found.largest_ratio)
        if not (dtype.is_half or dtype.is_quantized):
            self.excess_ratio = max(self.excess_ratio, found.largest_ratio)
            self.all_rounded &= found.largest_error == 0
            return
        off = np.flatnonzero(found.ulps > 0.5)
        if not off.size:
            return
        self.all_rounded = False
        ulps, error = found.ulps.take(off), found.error.take(off)
        with np.errstate(all="ignore"):
            rounding = error / (2 * ulps)
            excess = np.max((error - rounding) / (found.allowed.take(off) - rounding))
        within = found.largest_ratio <= 1
        self.excess_ratio = max(self.excess_ratio, float(excess) if within else math.inf)
        if dtype.is_half:
            self.misrounded += misrounding(ulps)
            # Truncation misrounds every other element.
            if not self.truncated and off.size >= LEAST_TRUNCATED / 3:
                self.truncated = is_truncated(found.actual, found.expected, dtype)


def _median_width(piece: Piece) -> int:
    """The flat position of the element whose bound, relative to its value, is the median one."""
    with np.errstate(all="ignore"):
        widths = (piece.allowed / np.abs(piece.expected)).ravel()
    return int(np.argpartition(widths, widths.size // 2)[widths.size // 2])


def measure(
    data: CaseData, outputs: Mapping[str, Array], model: ErrorModel, one_sided: bool = False
) -> Measured:
    found, conclusiveness = Measured(has_unbounded=one_sided), Conclusiveness()
    # To give more must not undo a pass. A wide bound on a statistic widens that on y as well.
    extras = dict(data.case.saved) if op_for(data.case).outputs[0].name in outputs else {}
    for checked in check_pieces(data, outputs, model, one_sided):
        found.add(checked)
        if checked.slot.name not in extras:
            conclusiveness.add(checked.criterion)
    found.undecided = conclusiveness.undecided
    return found
