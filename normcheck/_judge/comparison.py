"""A kernel's outputs against the reference.

`check_pieces` pairs each piece of the reference with what the kernel gave. `measure` goes over
those pairs once, and gathers the `Observations` that the verdict needs. `check_literals` holds a
spec's own answers to the reference in the same way.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from normcheck._bounds.error_model import ErrorModel
from normcheck._core.boxes import Box
from normcheck._core.case import Case, CaseData, Slot
from normcheck._core.compare import Comparison, compare
from normcheck._core.dtypes import Array
from normcheck._core.errors import CaseError
from normcheck._core.lazy import lazy
from normcheck._judge import reference
from normcheck._judge.bias import LEAST_TRUNCATED, is_truncated, misrounding
from normcheck._judge.reference import Conclusiveness, Piece
from normcheck._judge.results import Worst
from normcheck._ops import op_for
from normcheck._ops.base.op import SCALAR_AXIS


@dataclass(frozen=True)
class JudgedPiece:
    """One piece of one output, with what a kernel gave for it."""

    data: CaseData
    slot: Slot
    piece: Piece
    actual: Array  # float64

    @lazy
    def derived(self) -> Comparison:
        """The comparison under the derived bound."""
        return self._against(self.piece, op_for(self.data.case).exact)

    @lazy
    def criterion(self) -> Piece:
        """The piece with the answers and allowed errors that decide the verdict."""
        return criterion(self.data, self.slot, self.piece)

    @lazy
    def in_force(self) -> Comparison:
        """The comparison that decides the verdict: under the spec's tolerance, if it has one."""
        return self._against(self.criterion, False) if self.data.case.tolerance else self.derived

    def _against(self, piece: Piece, exact: bool) -> Comparison:
        return compare(
            self.actual, piece.expected, piece.allowed, self.slot.dtype, exact, may_overflow=True
        )

    def element_at(self, position: int) -> Worst:
        return element(self.slot, self.piece, self.in_force, position)


def check_pieces(
    data: CaseData, outputs: Mapping[str, Array], model: ErrorModel, one_sided: bool = False
) -> Iterator[JudgedPiece]:
    """Pair each piece of the reference with its part of the kernel's `outputs`.

    Those are the arrays as they were returned, in their physical layout. `one_sided` limits errors
    upward and errors downward apart, which pays where the bound is wide.
    """
    slots = op_for(data.case).output_slots(data.case)
    for piece in reference.pieces(data, model, with_limits=one_sided):
        if piece.output in outputs:
            yield check_piece(data, outputs, slots[piece.output], piece)


def check_piece(
    data: CaseData, outputs: Mapping[str, Array], slot: Slot, piece: Piece
) -> JudgedPiece:
    actual = judged_values(data.case, outputs, slot, piece.box)
    return JudgedPiece(data, slot.judged, piece.toward(actual), actual)


def judged_values(case: Case, outputs: Mapping[str, Array], slot: Slot, box: Box) -> Array:
    """Read a box of an output in float64. Codes with the kernel's scales become real values."""
    values = slot.layout.unpack(outputs[slot.name], slot.shape, box)
    with np.errstate(all="ignore"):  # a signalling NaN
        if not slot.scaled_by:
            return values.astype(np.float64)
        op = op_for(case)
        scales = op.output_slots(case)[slot.scaled_by]
        # For each element of the box, its position along every axis that the scales may have.
        at = dict(zip(slot.layout.axes, np.ogrid[box], strict=True))
        at |= {"G": at["C"] // op.group_width(case), SCALAR_AXIS: 0 * at["C"]}
        own = outputs[scales.name][tuple(at[letter] for letter in scales.layout.order)]
        return np.asarray(values.astype(np.float32) * own, np.float64)


def criterion(data: CaseData, slot: Slot, piece: Piece) -> Piece:
    """Give a piece the spec's tolerance and literal answers, if the case has a tolerance."""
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
    """Describe the element at a flat position of a piece."""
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


@dataclass
class Tally:
    """Running figures over the comparisons that decide a case."""

    elements: int = 0
    over: int = 0  # beyond their allowed error
    max_abs_error: float = 0.0  # this and the next are infinite for a NaN on one side
    max_ulp_error: float = 0.0
    ratio: float = 0.0
    worst: Worst | None = None
    _rank: tuple[float, float] = (-1.0, 0.0)  # of the worst element; the first of equal ones stays

    def add(self, checked: JudgedPiece) -> None:
        found = checked.in_force
        ratio = found.largest_ratio
        self.elements += found.error.size
        if ratio > 1:
            self.over += int(np.count_nonzero(found.ratio > 1))
        self.max_abs_error = max(self.max_abs_error, found.largest_error)
        self.max_ulp_error = max(self.max_ulp_error, float(found.ulps.max(initial=0)))
        if not found.error.size or ratio < self.ratio:
            return
        at = found.worst()
        # Among shares of 0 or infinity, the error decides, as in `Comparison.worst`.
        rank = (ratio, float(found.error.flat[at]) if ratio in (0, math.inf) else 0.0)
        if rank > self._rank:
            self._rank, self.ratio, self.worst = rank, ratio, checked.element_at(at)


@dataclass
class Observations:
    """What has been seen of a case's outputs so far. `add` takes in one more piece."""

    tally: Tally = field(default_factory=Tally)
    undecided: list[str] = field(default_factory=list)  # the outputs that make it inconclusive
    # For an output with too few meaningful bounds in some piece, an element that is typical of it.
    typical: dict[str, Worst] = field(default_factory=dict)
    compared: set[str] = field(default_factory=set)  # outputs with a finite answer that is judged
    left_out: int = 0  # elements for which any value, or any finite one, passes
    has_unbounded: bool = False  # some element has nothing but its one-sided limits
    derived_ratio: float = 0.0  # the largest share of the derived bound that an error uses
    excess_ratio: float = 0.0  # the same, with the output's own rounding taken off both sides
    all_rounded: bool = True  # every element is the rounded answer, which any model admits
    misrounded: float = 0.0  # in the half types, as `misrounding` counts
    truncated: bool = False  # some piece of a half type is the answers cut toward zero

    @property
    def conclusive(self) -> bool:
        return not self.undecided

    @property
    def needs_limits(self) -> bool:
        """Whether one-sided limits may fail what a wide bound, or the lack of one, cannot."""
        return self.has_unbounded or not self.conclusive

    def add(self, checked: JudgedPiece) -> None:
        self._add_errors(checked)
        piece, name = checked.criterion, checked.slot.name
        if left_out := piece.allowed.size - int(np.count_nonzero(np.isfinite(piece.allowed))):
            self.left_out += left_out
            self.has_unbounded |= bool(np.isnan(piece.allowed).any())
        if piece.decisive or (np.isfinite(piece.expected) & ~np.isnan(piece.allowed)).any():
            self.compared.add(name)
        if 2 * piece.decisive < max(piece.comparable, 1) and name not in self.typical:
            self.typical[name] = checked.element_at(_median_width(piece))

    def _add_errors(self, checked: JudgedPiece) -> None:
        """Take in a piece's errors. In a narrow type, also note how they were rounded."""
        found, dtype = checked.derived, checked.slot.dtype
        self.tally.add(checked)
        self.derived_ratio = max(self.derived_ratio, found.largest_ratio)
        if not (dtype.is_half or dtype.is_quantized):
            self.excess_ratio = max(self.excess_ratio, found.largest_ratio)
            self.all_rounded &= found.largest_error == 0
            return
        off = np.flatnonzero(found.ulps > 0.5)  # the elements that are not the rounded answer
        if not off.size:
            return
        self.all_rounded = False
        ulps, error = found.ulps.take(off), found.error.take(off)
        with np.errstate(all="ignore"):
            rounding = error / (2 * ulps)  # half an ulp
            excess = np.max((error - rounding) / (found.allowed.take(off) - rounding))
        within = found.largest_ratio <= 1
        self.excess_ratio = max(self.excess_ratio, float(excess) if within else math.inf)
        if dtype.is_half:
            self.misrounded += misrounding(ulps)
            # Truncation misrounds half of the elements, so fewer than a third rule it out.
            if not self.truncated and off.size >= LEAST_TRUNCATED / 3:
                self.truncated = is_truncated(found.actual, found.expected, dtype)


def _median_width(piece: Piece) -> int:
    """Find the element whose bound, relative to its value, is the median one."""
    with np.errstate(all="ignore"):
        widths = (piece.allowed / np.abs(piece.expected)).ravel()
    return int(np.argpartition(widths, widths.size // 2)[widths.size // 2])


def measure(
    data: CaseData, outputs: Mapping[str, Array], model: ErrorModel, one_sided: bool = False
) -> Observations:
    """Go over a case's outputs once, and gather all that the verdict needs to know of them."""
    found, conclusiveness = Observations(has_unbounded=one_sided), Conclusiveness()
    # A kernel that also returns its statistics must not become inconclusive for that. Nothing is
    # lost by leaving them out, as a wide bound on a statistic widens the bound on y as well.
    extras = dict(data.case.saved) if op_for(data.case).outputs[0].name in outputs else {}
    for checked in check_pieces(data, outputs, model, one_sided):
        found.add(checked)
        if checked.slot.name not in extras:
            conclusiveness.add(checked.criterion)
    found.undecided = conclusiveness.undecided
    return found


def check_literals(data: CaseData) -> None:
    """Refuse a literal answer that the reference contradicts."""
    if not data.literals:
        return
    case, op = data.case, op_for(data.case)
    slots = op.output_slots(case)
    slack = {name: _written_precision(literal) for name, literal in data.literals.items()}
    for piece in reference.pieces(data):
        if piece.output not in data.literals:
            continue
        slot, literal = slots[piece.output], data.literals[piece.output][piece.box]
        allowed = piece.allowed if op.exact else piece.allowed + slack[piece.output]
        if op.exact and not slot.dtype.is_integer:
            # Literal inputs are rounded to their dtype; their copies in the answer are not.
            literal = slot.dtype.round(literal).astype(np.float64)
        if case.tolerance:
            allowed = allowed + case.tolerance.allowed(literal, slot.dtype)
        found = compare(literal, piece.expected, allowed, slot.dtype)
        if found.largest_ratio > 1:
            worst = element(slot, piece, found, found.worst())
            place = " ".join(f"{axis}={position}" for axis, position in worst.index.items())
            raise CaseError(
                "expected",
                f"the reference contradicts {piece.output} at {place}: the spec says "
                f"{worst.actual:.9g}, the reference {worst.expected:.9g}. Correct the value or "
                "the attributes, or give a `tolerance` that covers the difference.",
            )


def _written_precision(literal: Array) -> float:
    """Return half a unit of the last decimal to which a literal answer is written.

    An answer with fewer than three decimals, such as 0.5, is taken to be exact.
    """
    finite = literal[np.isfinite(literal)]
    decimals = next((n for n in range(16) if np.array_equal(finite.round(n), finite)), 0)
    return 0.5 * 10.0**-decimals if decimals >= 3 else 0.0
