"""A spec's literal answers against the reference."""

import numpy as np

from normcheck._core.case import CaseData
from normcheck._core.compare import compare
from normcheck._core.dtypes import Array
from normcheck._core.errors import CaseError
from normcheck._judge import reference
from normcheck._judge.comparison import element
from normcheck._ops import op_for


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
    """Half a unit of the last decimal, for an answer that is written to three decimals or more."""
    finite = literal[np.isfinite(literal)]
    decimals = next((n for n in range(16) if np.array_equal(finite.round(n), finite)), 0)
    return 0.5 * 10.0**-decimals if decimals >= 3 else 0.0
