"""Which assumption would decide a case whose bound is too wide."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from normcheck._bounds.error_model import ROUNDING_EARLY, ErrorModel
from normcheck._core.case import Case, CaseData
from normcheck._core.dtypes import Array
from normcheck._judge.measure import measure
from normcheck._ops import op_for

_TOO_WIDE = "the allowed error is too wide to mean anything"
_DEPTHS = (65536, 4096, 256, 16)


def why_inconclusive(data: CaseData, outputs: Mapping[str, Array], model: ErrorModel) -> str:
    if data.case.tolerance:
        return _TOO_WIDE
    for stricter in _stricter_models(data.case, model):
        found = measure(data, outputs, stricter)
        if found.conclusive or found.derived_ratio > 1:
            flags = " ".join(f"--assume {name}" for name in stricter.assumptions)
            outcome = "fail" if found.derived_ratio > 1 else "pass"
            return f"{_TOO_WIDE}; {flags} would decide it, and the output would {outcome}"
    return f"{_TOO_WIDE}; no assumption would decide it"


def _stricter_models(case: Case, model: ErrorModel) -> Iterator[ErrorModel]:
    """From the weakest assumption to the strongest, of those that change this case's bound."""
    op = op_for(case)
    arithmetic = op.arithmetic(case, model)
    deepest = max(map(arithmetic.depth, op.reductions(case)), default=0)
    by_depth = [replace(model, depth=depth) for depth in _DEPTHS if depth < deepest]
    yield from by_depth
    if arithmetic.storage_type and not model.allow & ROUNDING_EARLY:
        yield from (replace(each, one_rounding=True) for each in (model, *by_depth[-1:]))
