"""Saved statistics, which become outputs of a case when a kernel gives them."""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace

from normcheck._core.case import Case, CaseData
from normcheck._core.dtypes import FLOAT32, FLOAT64, Array
from normcheck._ops import op_for


def with_saved(
    data: CaseData, outputs: Mapping[str, Array], promised: Collection[str] = ()
) -> tuple[CaseData, Mapping[str, Array]]:
    """The case with the statistics that are given or `promised`, and those in their own shapes.

    Libraries agree on the values alone: some keep the reduced axes, some flatten the others, and
    some store them in x's dtype.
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
    """The one in which a statistic is judged; empty for the usual one."""
    admitted = (FLOAT32, FLOAT64, *([case.dtype] if case.dtype.is_half else []))
    return next((t.name for t in admitted if given is not None and given.dtype == t.numpy), "")
