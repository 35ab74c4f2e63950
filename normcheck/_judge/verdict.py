"""The verdict on one case: a kernel's outputs against the bound, or the spec's tolerance."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from normcheck._bounds.error_model import STANDARD, ErrorModel
from normcheck._core.case import Case, CaseData, Slot
from normcheck._core.dtypes import Array
from normcheck._core.findings import Clue, Code, observation
from normcheck._judge.advice import Search
from normcheck._judge.bias import MAX_BIAS
from normcheck._judge.inconclusive import why_inconclusive
from normcheck._judge.measure import Measured, measure
from normcheck._judge.results import CaseResult, Rule, Status
from normcheck._judge.strictness import Strictness
from normcheck._ops import op_for

_TO_NEAREST = "Round to nearest when converting to the half type."
TRUNCATED = observation(
    Code.LOW_PRECISION,
    "the output is truncated: rounded toward zero, not to nearest",
    _TO_NEAREST,
    "truncation",
)


def judge(
    data: CaseData,
    outputs: Mapping[str, Array],
    model: ErrorModel = STANDARD,
    search: Search | None = None,
    may_lack: Collection[str] = (),
    ranks: bool = True,
) -> CaseResult:
    """`outputs` are the arrays that the kernel returned, in their physical layout.

    A missing one fails, unless `may_lack` names it and some other is there. All code below this
    function works on the outputs that are there. Unless it `ranks`, the result has no `meets`.
    """
    case, model = data.case, model.for_case(data.case)
    op = op_for(case)
    slots = op.output_slots(case)
    rule: Rule = "spec" if case.tolerance else "exact" if op.exact else "derived"
    due = {*outputs, *(slot.scaled_by for slot in slots.values() if slot.name in outputs)}
    lacking = tuple(name for name in slots if name in may_lack and name not in due)
    unjudged = lacking if len(lacking) < len(slots) else ()
    slots = {name: slot for name, slot in slots.items() if name not in unjudged}
    if misfit := _misfit(outputs, slots):
        return CaseResult(case, "fail", misfit, rule, unjudged=unjudged)
    if data.stored and not data.stored.conclusive and len(data.stored.expected) > 1:
        data = replace(data, stored=None)  # the file does not say which output's bound is too wide

    found = measure(data, outputs, model)
    if found.tally.ratio <= 1 and found.needs_limits:
        one_sided = measure(data, outputs, model, one_sided=True)
        found = one_sided if one_sided.tally.ratio > 1 else found
    tally, strictness = found.tally, Strictness(data, outputs, model, found)

    faults = [] if case.tolerance else _rounding_clues(strictness, found)
    faults += _padding_clues(case, outputs, slots)
    status: Status = "fail" if tally.ratio > 1 or faults else "pass"
    reason = "; ".join(clue.message for clue in faults)
    worst, indecision = tally.worst, None
    if status == "pass" and not found.conclusive:
        indecision = why_inconclusive(data, outputs, model, found)
        status, reason, worst = (
            "inconclusive",
            str(indecision),
            found.typical[indecision.outputs[0]],
        )
    # The search comes first, as what it learns mostly settles the other models too.
    met = search.after(strictness) if search and status != "fail" and rule == "derived" else None
    return CaseResult(
        case,
        status,
        reason,
        rule,
        max_abs_error=tally.max_abs_error,
        max_ulp_error=tally.max_ulp_error,
        max_ratio=tally.ratio,
        derived_ratio=found.derived_ratio,
        worst=worst,
        elements=tally.elements,
        wrong_elements=tally.over,
        left_out_elements=found.left_out,
        indecision=indecision,
        meets=strictness.names_met() if ranks else frozenset(),
        clues=tuple(faults),
        unjudged=unjudged,
        met_so_far=met,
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
    fix = "Write zeros to the lanes of the last block that lie beyond the tensor."
    return [
        observation(Code.PADDING, f"the padding of {name} is not zero", fix)
        for name, slot in slots.items()
        if slot.layout.has_padding(slot.shape)
        and np.any(outputs[name][slot.layout.padding(slot.shape)] != 0)
    ]


def _rounding_clues(strictness: Strictness, found: Measured) -> list[Clue]:
    if found.truncated and not strictness.model.truncates:
        return [TRUNCATED]
    # Truncation about doubles the output's rounding, so a larger error has another cause.
    bias = strictness.bias(strictness.model) if found.derived_ratio <= 2.5 else None
    if bias is None:
        return []
    direction = "towards zero: the output is truncated" if bias < 0 else "away from zero"
    message = f"the errors lean by over {MAX_BIAS} ulp on average {direction}"
    return [observation(Code.LOW_PRECISION, message, _TO_NEAREST)]
