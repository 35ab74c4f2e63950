"""The allowed error at one element, term by term."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from normcheck._bounds.arithmetic import Arithmetic
from normcheck._bounds.error_model import ErrorModel
from normcheck._bounds.reduction import Amount
from normcheck._core.boxes import box_shape, holds
from normcheck._core.case import CaseData, Slot
from normcheck._judge import reference
from normcheck._judge.passes import block_around
from normcheck._ops import op_for


@dataclass(frozen=True)
class Explanation:
    slot: Slot
    index: Mapping[str, int]
    expected: float
    terms: Mapping[str, float]  # they add up to `derived`
    derived: float
    sums: tuple[tuple[str, int, float], ...]  # each sum's axes, length and assumed depth
    arithmetic: Arithmetic


def widest_element(data: CaseData, model: ErrorModel) -> tuple[str, dict[str, int]]:
    """The element of the first output that has the largest allowed error."""
    slot = next(iter(op_for(data.case).output_slots(data.case).values()))
    widest, index = -1.0, {}
    for piece in reference.pieces(data, model):
        allowed = np.nan_to_num(piece.allowed, nan=0.0, posinf=np.inf)
        if piece.output == slot.name and allowed.max() > widest:
            widest, at = allowed.max(), np.unravel_index(allowed.argmax(), allowed.shape)
            places = zip(slot.layout.axes, piece.box, at, strict=True)
            index = {axis: int(cut.start + offset) for axis, cut, offset in places}
    return slot.name, index


def explain(
    data: CaseData, model: ErrorModel, output: str, index: Mapping[str, int]
) -> Explanation:
    case, op = data.case, op_for(data.case)
    slot, arithmetic = op.output_slots(case)[output], op.arithmetic(case, model)
    found = reference.estimates_by_box(data, model, block_around(case, index), [output])
    at = [index[axis] for axis in slot.layout.axes]
    piece, estimate = next(pair for pair in found if holds(pair[0].box, at))
    local = [position - cut.start for position, cut in zip(at, piece.box, strict=True)]
    flat = np.ravel_multi_index(local, box_shape(piece.box))

    def there(values: Amount) -> float:
        return float(np.broadcast_to(values, estimate.value.shape).flat[flat])

    terms: dict[str, float] = defaultdict(float)
    for term in estimate.terms:
        terms[term.name] += there(term.factor) * there(term.basis)
    derived = float(piece.allowed.flat[flat])
    terms["second-order margin"] = derived - sum(terms.values())
    sums = tuple(
        (r.letters, r.count, arithmetic.depth(r)) for r in op.reductions(case) if r.letters
    )
    shown = {name: size for name, size in terms.items() if size > 0}
    return Explanation(slot, index, there(estimate.value), shown, derived, sums, arithmetic)
