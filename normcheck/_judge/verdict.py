"""The verdict on one case: a kernel's outputs against the bound, or the spec's tolerance."""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from normcheck._bounds.error_model import STANDARD, ErrorModel
from normcheck._core.case import Case, CaseData, Slot
from normcheck._core.dtypes import FLOAT32, FLOAT64, Array
from normcheck._core.findings import Clue, Code, observation
from normcheck._judge.advice import DepthSearch
from normcheck._judge.bias import MAX_BIAS
from normcheck._judge.comparison import Observations, measure
from normcheck._judge.results import CaseResult, Rule, Status
from normcheck._judge.strictness import Strictness, why_inconclusive
from normcheck._ops import op_for

# Truncation about doubles the output's rounding, so a larger error has another cause.
_LARGEST_RATIO_BY_TRUNCATION = 2.5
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
    search: DepthSearch | None = None,
    may_lack: Collection[str] = (),
    ranks: bool = True,
) -> CaseResult:
    """Give the verdict on the arrays that a kernel returned, in their physical layout.

    A missing output fails the case, unless `may_lack` names it and some other output is there.
    `search` gathers the run's advice on `--assume`. With `ranks`, the result's `meets` names the
    other error models that the outputs satisfy, which may cost a derivation for each.
    """
    case, model = data.case, model.for_case(data.case)
    op = op_for(case)
    slots = op.output_slots(case)
    rule: Rule = "spec" if case.tolerance else "exact" if op.exact else "derived"
    # Codes mean nothing without their scales, so a kernel that gives the one owes the other.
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
        status, reason = "inconclusive", str(indecision)
        worst = found.typical[indecision.outputs[0]]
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
    """Say which output is missing or has a wrong shape or dtype, or else return ""."""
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


def _rounding_clues(strictness: Strictness, found: Observations) -> list[Clue]:
    """Find a rounding that leans one way, which fails a case even within its bound."""
    if found.truncated and not strictness.model.truncates:
        return [TRUNCATED]
    may_be_rounding = found.derived_ratio <= _LARGEST_RATIO_BY_TRUNCATION
    bias = strictness.bias(strictness.model) if may_be_rounding else None
    if bias is None:
        return []
    direction = "towards zero: the output is truncated" if bias < 0 else "away from zero"
    message = f"the errors lean by over {MAX_BIAS} ulp on average {direction}"
    return [observation(Code.LOW_PRECISION, message, _TO_NEAREST)]


def with_saved(
    data: CaseData, outputs: Mapping[str, Array], promised: Collection[str] = ()
) -> tuple[CaseData, Mapping[str, Array]]:
    """Make the saved statistics that a kernel gave, or `promised`, outputs of its case.

    Returns that case, and the outputs with each statistic in the case's shape for it. Libraries
    agree on the values alone: some keep the reduced axes, some flatten the others, and some store
    them in x's dtype.
    """
    case, op = data.case, op_for(data.case)
    due = {*outputs, *promised, *dict(case.saved)}
    names = [tensor.name for tensor in op.saved if tensor.name in due]
    scales = [tensor.scaled_by for tensor in op.outputs if tensor.scaled_by]
    if not names and not scales:
        return data, outputs
    case = replace(case, saved=tuple((name, _dtype(case, outputs.get(name))) for name in names))
    slots, shaped = op.output_slots(case), dict(outputs)
    for name in (*names, *scales):
        if name in outputs and outputs[name].size == math.prod(slots[name].shape):
            shaped[name] = outputs[name].reshape(slots[name].physical_shape)
    return replace(data, case=case), shaped


def _dtype(case: Case, given: Array | None) -> str:
    """Name the dtype in which a statistic is judged. An empty name means the op's usual one."""
    admitted = (FLOAT32, FLOAT64, *([case.dtype] if case.dtype.is_half else []))
    return next((t.name for t in admitted if given is not None and given.dtype == t.numpy), "")
