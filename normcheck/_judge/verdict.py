"""The verdict on one case: a kernel's outputs against the bound, or the spec's tolerance."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from normcheck._bounds.error_model import STANDARD, ErrorModel
from normcheck._core.case import Case, CaseData, Slot
from normcheck._core.dtypes import Array
from normcheck._judge import reference
from normcheck._judge.bias import LEAST_MISROUNDING, MAX_BIAS, rounding_bias
from normcheck._judge.comparison import Tally, actual_values, measure
from normcheck._judge.reference import Piece
from normcheck._judge.results import CaseResult, Clue, Rule, Status
from normcheck._judge.strictness import models_met
from normcheck._ops import get_op


def judge(data: CaseData, outputs: Mapping[str, Array], model: ErrorModel = STANDARD) -> CaseResult:
    """`outputs` are the arrays that the kernel returned, in their physical layout."""
    case = data.case
    op = get_op(case.op)
    slots = op.output_slots(case)
    rule: Rule = "spec" if case.tolerance else "exact" if op.exact else "derived"
    if misfit := _misfit(outputs, slots):
        return CaseResult(case, "fail", misfit, rule)

    tally, derived_ratio, conclusiveness = Tally(), 0.0, reference.Conclusiveness()
    for piece in reference.pieces(data, model):
        slot = slots[piece.output]
        actual = actual_values(outputs, slot, piece)
        error, ratio = measure(actual, piece, slot, op.exact)
        if case.tolerance:
            derived_ratio = max(derived_ratio, float(ratio.max()))
            piece = under_tolerance(piece, slot, data)
            error, ratio = measure(actual, piece, slot)
        tally.add(piece, slot, actual, error, ratio)
        conclusiveness.add(piece)
    derived_ratio = derived_ratio if case.tolerance else tally.ratio

    misrounded = np.inf if data.literals else tally.misrounding
    # Truncation about doubles the output's rounding, so a larger error has another cause.
    tests_bias = model.tight and misrounded >= LEAST_MISROUNDING and derived_ratio <= 2.5
    bias = rounding_bias(data, outputs, model) if tests_bias else None
    faults = [] if case.tolerance or bias is None else [_bias_clue(bias)]
    faults += _padding_clues(case, outputs, slots)
    status: Status = "fail" if tally.ratio > 1 or faults else "pass"
    reason = "; ".join(clue.message for clue in faults)
    if status == "pass" and not conclusiveness.holds:
        status, reason = "inconclusive", "the allowed error is too wide to mean anything"
    return CaseResult(
        case,
        status,
        reason,
        rule,
        tally.error,
        tally.ulps,
        tally.ratio,
        derived_ratio,
        tally.worst,
        tally.elements,
        tally.wrong,
        models_met(data, outputs, model, derived_ratio if bias is None else np.inf, misrounded),
        tuple(faults),
    )


def criteria(data: CaseData, model: ErrorModel = STANDARD) -> Iterator[Piece]:
    """The expected values and allowed errors that decide the verdict."""
    slots = get_op(data.case.op).output_slots(data.case)
    for piece in reference.pieces(data, model):
        yield under_tolerance(piece, slots[piece.output], data) if data.case.tolerance else piece


def under_tolerance(piece: Piece, slot: Slot, data: CaseData) -> Piece:
    assert data.case.tolerance is not None
    literal = data.literals.get(piece.output)
    expected = piece.expected if literal is None else literal[piece.box]
    allowed = data.case.tolerance.allowed(expected, slot.dtype)
    if literal is None:
        allowed[np.isnan(piece.allowed)] = np.nan
    judged = int(np.count_nonzero(np.isfinite(allowed)))
    return replace(piece, expected=expected, allowed=allowed, informative=judged)


def _misfit(outputs: Mapping[str, Array], slots: Mapping[str, Slot]) -> str:
    for name, slot in slots.items():
        if name not in outputs:
            return f"output {name} is missing"
        array = outputs[name]
        if array.shape != slot.physical_shape:
            return f"{name} has shape {list(array.shape)}, not {list(slot.physical_shape)}"
        if array.dtype != slot.dtype.numpy:
            return f"{name} has dtype {array.dtype}, not {slot.dtype}"
    return ""


def _padding_clues(
    case: Case, outputs: Mapping[str, Array], slots: Mapping[str, Slot]
) -> list[Clue]:
    if case.output_padding != "zero":
        return []
    fix = "Write zeros to the lanes of the last block that lie beyond C."
    return [
        Clue("padding", f"the padding of {name} is not zero", fix)
        for name, slot in slots.items()
        if np.any(slot.layout.padding(outputs[name], slot.shape) != 0)
    ]


def _bias_clue(bias: float) -> Clue:
    direction = "towards zero: the output is truncated" if bias < 0 else "away from zero"
    message = f"the errors lean by over {MAX_BIAS} ulp on average {direction}"
    return Clue("low-precision", message, "Round to nearest when converting to the half type.")
