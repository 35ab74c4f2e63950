"""A kernel's outputs against the reference, piece by piece."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from normcheck._bounds.error_model import ErrorModel
from normcheck._core.boxes import Box
from normcheck._core.case import Case, CaseData, Slot
from normcheck._core.compare import Comparison, compare
from normcheck._core.dtypes import Array
from normcheck._core.lazy import lazy
from normcheck._judge import reference
from normcheck._judge.reference import Piece
from normcheck._judge.results import Worst
from normcheck._ops import op_for
from normcheck._ops.base.op import SCALAR_AXIS


@dataclass(frozen=True)
class Checked:
    """One piece of one output, with what a kernel gave for it."""

    data: CaseData
    slot: Slot
    piece: Piece
    actual: Array  # float64

    @lazy
    def derived(self) -> Comparison:
        """Against the derived bound."""
        return self._against(self.piece, op_for(self.data.case).exact)

    @lazy
    def criterion(self) -> Piece:
        return criterion(self.data, self.slot, self.piece)

    @lazy
    def in_force(self) -> Comparison:
        """Against what decides the verdict."""
        return self._against(self.criterion, False) if self.data.case.tolerance else self.derived

    def _against(self, piece: Piece, exact: bool) -> Comparison:
        return compare(
            self.actual, piece.expected, piece.allowed, self.slot.dtype, exact, may_overflow=True
        )

    def element_at(self, position: int) -> Worst:
        return element(self.slot, self.piece, self.in_force, position)


def check_pieces(
    data: CaseData, outputs: Mapping[str, Array], model: ErrorModel, one_sided: bool = False
) -> Iterator[Checked]:
    """`outputs` are the arrays that the kernel returned, in their physical layout.

    `one_sided` tells errors upward from errors downward, which pays where the bound is wide.
    """
    slots = op_for(data.case).output_slots(data.case)
    for piece in (reference.enclosed_pieces if one_sided else reference.pieces)(data, model):
        if piece.output in outputs:
            yield checked(data, outputs, slots[piece.output], piece)


def checked(data: CaseData, outputs: Mapping[str, Array], slot: Slot, piece: Piece) -> Checked:
    actual = judged_values(data.case, outputs, slot, piece.box)
    return Checked(data, slot.judged, piece.toward(actual), actual)


def judged_values(case: Case, outputs: Mapping[str, Array], slot: Slot, box: Box) -> Array:
    """A box of an output in float64. Codes with scales of the kernel's own become real values."""
    values = slot.layout.unpack(outputs[slot.name], slot.shape, box)
    with np.errstate(all="ignore"):  # a signalling NaN
        if not slot.scaled_by:
            return values.astype(np.float64)
        op = op_for(case)
        scales = op.output_slots(case)[slot.scaled_by]
        at = dict(zip(slot.layout.axes, np.ogrid[box], strict=True))
        at |= {"G": at["C"] // op.group_width(case), SCALAR_AXIS: 0 * at["C"]}
        own = outputs[scales.name][tuple(at[letter] for letter in scales.layout.order)]
        return np.asarray(values.astype(np.float32) * own, np.float64)


def criterion(data: CaseData, slot: Slot, piece: Piece) -> Piece:
    """The expected values and allowed errors that decide: the spec's, or else the derived ones."""
    tolerance = data.case.tolerance
    if tolerance is None:
        return piece
    literal = data.literals[slot.name][piece.box] if slot.name in data.literals else None
    allowed = tolerance.in_place_of(piece.allowed, piece.expected, literal, slot.judged.dtype)
    if slot.name in dict(data.case.saved):  # a tolerance that was chosen for y may only widen these
        allowed = np.maximum(allowed, piece.allowed)
    expected = piece.expected if literal is None else literal
    judged = int(np.count_nonzero(np.isfinite(allowed)))
    return replace(piece, expected=expected, allowed=allowed, informative=judged)


def element(slot: Slot, piece: Piece, found: Comparison, position: int) -> Worst:
    """The element at a flat position of a piece."""
    at = np.unravel_index(position, found.error.shape)
    index = tuple(cut.start + int(offset) for cut, offset in zip(piece.box, at, strict=True))
    return Worst(
        output=slot.name,
        index=dict(zip(slot.layout.axes, index, strict=True)),
        offset=slot.layout.offset(index, slot.shape),
        actual=float(found.actual[at]),
        expected=float(found.expected[at]),
        allowed=float(found.allowed[at]),
    )
