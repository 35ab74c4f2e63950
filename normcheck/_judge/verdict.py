"""The verdict on one case: a kernel's outputs against the bound, or the spec's tolerance."""

import math
from collections.abc import Mapping

import numpy as np

from normcheck._bounds.error_model import STANDARD, ErrorModel
from normcheck._core.case import Case, CaseData, Slot
from normcheck._core.compare import Tally
from normcheck._core.dtypes import Array
from normcheck._core.findings import Clue, Code, observation
from normcheck._judge import reference
from normcheck._judge.bias import LEAST_MISROUNDING, MAX_BIAS, misrounding, rounding_bias
from normcheck._judge.comparison import check_pieces
from normcheck._judge.results import CaseResult, Rule, Status, Worst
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

    tally, conclusiveness = Tally[Worst](), reference.Conclusiveness()
    derived_ratio = 0.0
    # A literal answer hides how the errors lean against the reference.
    misrounded = math.inf if data.literals else 0.0
    for checked in check_pieces(data, outputs, model):
        tally.add(checked.in_force, checked.element_at)
        conclusiveness.add(checked.criterion)
        derived_ratio = max(derived_ratio, checked.derived.largest_ratio)
        if checked.slot.dtype.is_half:
            misrounded += misrounding(checked.in_force.ulps)

    # Truncation about doubles the output's rounding, so a larger error has another cause.
    tests_bias = model.tight and misrounded >= LEAST_MISROUNDING and derived_ratio <= 2.5
    bias = rounding_bias(data, outputs, model) if tests_bias else None
    faults = [] if case.tolerance or bias is None else [_bias_clue(bias)]
    faults += _padding_clues(case, outputs, slots)

    status: Status = "fail" if tally.ratio > 1 or faults else "pass"
    reason = "; ".join(clue.message for clue in faults)
    if status == "pass" and not conclusiveness.holds:
        status, reason = "inconclusive", "the allowed error is too wide to mean anything"
    within = derived_ratio if bias is None else math.inf
    return CaseResult(
        case,
        status,
        reason,
        rule,
        max_abs_error=tally.max_abs_error,
        max_ulp_error=tally.max_ulp_error,
        max_ratio=tally.ratio,
        derived_ratio=derived_ratio,
        worst=tally.worst,
        elements=tally.elements,
        wrong_elements=tally.over,
        meets=models_met(data, outputs, model, within, misrounded),
        clues=tuple(faults),
    )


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
        observation(Code.PADDING, f"the padding of {name} is not zero", fix)
        for name, slot in slots.items()
        if np.any(slot.layout.padding(outputs[name], slot.shape) != 0)
    ]


def _bias_clue(bias: float) -> Clue:
    direction = "towards zero: the output is truncated" if bias < 0 else "away from zero"
    message = f"the errors lean by over {MAX_BIAS} ulp on average {direction}"
    return observation(
        Code.LOW_PRECISION, message, "Round to nearest when converting to the half type."
    )
