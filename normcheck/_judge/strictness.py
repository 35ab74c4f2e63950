"""Which error models an output satisfies."""

from collections.abc import Mapping

import numpy as np

from normcheck._bounds.error_model import LADDER, RELAXATIONS, STANDARD, TIGHT, ErrorModel
from normcheck._core.case import Case, CaseData
from normcheck._core.dtypes import Array
from normcheck._judge.bias import LEAST_MISROUNDING, rounding_bias
from normcheck._judge.comparison import check_pieces
from normcheck._ops import get_op

_GROSS = 1 / 8
_WIDEST = ErrorModel(frozenset(RELAXATIONS))


def models_met(
    data: CaseData, outputs: Mapping[str, Array], model: ErrorModel, ratio: float, misrounded: float
) -> frozenset[str]:
    """The names of the models that the outputs satisfy, given their `ratio` under `model`."""
    verdicts, may_lean = {model: ratio <= 1}, misrounded >= LEAST_MISROUNDING

    def meets(other: ErrorModel) -> bool:
        for known, met in verdicts.items():
            if _implies(known, other) if met else _implies(other, known):
                return met
        if other.tight and model == STANDARD and ratio <= _least_tight_share(data.case, misrounded):
            within = True
        else:
            within = _within(data, outputs, other)
        verdicts[other] = within and not (
            other.tight and may_lean and rounding_bias(data, outputs, other)
        )
        return verdicts[other]

    if not meets(_WIDEST):
        return frozenset()
    return frozenset(other.name for other in (*LADDER, model) if meets(other))


def _implies(strict: ErrorModel, wide: ErrorModel) -> bool:
    return strict.allow <= wide.allow and strict.tight >= wide.tight


def _least_tight_share(case: Case, misrounded: float) -> float:
    """The share of the standard bound that the tight one keeps: it is quadratic in the depth."""
    op = get_op(case.op)
    tight, standard = op.arithmetic(case, TIGHT), op.arithmetic(case, STANDARD)
    if misrounded and tight.storage_roundings < standard.storage_roundings:
        return 0.0
    reductions = [r for r in op.reductions(case) if r.count > 1]
    return min((tight.depth(r) / standard.depth(r) for r in reductions), default=1.0) ** 2


def _within(data: CaseData, outputs: Mapping[str, Array], model: ErrorModel) -> bool:
    for checked in check_pieces(data, outputs, model):
        found = checked.derived
        if found.largest_ratio > 1:
            return False
        # On any long row this model's bound admits everything, which is not to meet it.
        if model.allow == {"half-arithmetic"}:
            largest = np.fmax.reduce(np.abs(found.expected), None)
            if found.largest_error > _GROSS * largest:
                return False
    return True
