"""Why a case is inconclusive, and which assumption would decide it."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from normcheck._bounds.error_model import ROUNDING_EARLY, ErrorModel
from normcheck._core.case import Case, CaseData
from normcheck._core.dtypes import Array
from normcheck._judge.measure import Measured, measure
from normcheck._judge.results import Indecision
from normcheck._ops import op_for

_NOT_FINITE = (
    "no element has a finite answer with a bound, as happens with NaN or infinite inputs, "
    "or with ones so large that a step may overflow"
)
_DEPTHS = (65536, 4096, 256, 16)  # few enough to try them all, from the weakest assumption on


def why_inconclusive(
    data: CaseData, outputs: Mapping[str, Array], model: ErrorModel, found: Measured
) -> Indecision:
    """`found` is what was measured under `model`."""
    names = tuple(found.undecided)
    if empty := tuple(name for name in names if name not in found.compared):
        return Indecision(empty, has_nothing_to_compare=True, remedy=_NOT_FINITE)
    if data.case.tolerance:
        return Indecision(names)
    for stricter in _stricter_models(data.case, model):
        narrowed = measure(data, outputs, stricter)
        would_fail = narrowed.derived_ratio > 1
        if narrowed.conclusive or would_fail:
            flags = " ".join(f"--assume {name}" for name in stricter.assumptions)
            outcome = "fail" if would_fail else "pass"
            remedy = f"{flags} would decide it, and the output would {outcome}"
            return Indecision(names, remedy=remedy, would_fail=would_fail)
    return Indecision(names, remedy="no assumption would decide it")


def _stricter_models(case: Case, model: ErrorModel) -> Iterator[ErrorModel]:
    """Yield the models whose assumptions narrow this case's bound, the weakest first."""
    op = op_for(case)
    arithmetic = op.arithmetic(case, model)
    deepest = max(map(arithmetic.depth, op.reductions(case)), default=0)
    by_depth = [replace(model, depth=depth) for depth in _DEPTHS if depth < deepest]
    yield from by_depth
    if arithmetic.storage_type and not model.allow & ROUNDING_EARLY:
        yield from (replace(each, one_rounding=True) for each in (model, *by_depth[-1:]))
