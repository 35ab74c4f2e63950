"""From failed cases to findings: `with_clues` gathers the clues, `conclude` picks the causes."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from normcheck._bounds.error_model import ErrorModel
from normcheck._core.case import CaseData
from normcheck._core.dtypes import Array
from normcheck._core.findings import Clue, Code, Strength
from normcheck._diagnose import fits, hypotheses, places, precision, symptoms
from normcheck._diagnose.findings import conclude
from normcheck._diagnose.sample import take_sample
from normcheck._diagnose.sampling import from_sample
from normcheck._judge.results import CaseResult, Worst

__all__ = ["conclude", "from_sample", "with_clues"]

_BEYOND_OVERFLOW = Clue(
    Code.OVERFLOW,
    "where a step of the formula may overflow, the output is one that no evaluation of it gives",
    "Let that step become infinite, or use a form of the formula that stays in range.",
    Strength.SIGN,
)


def with_clues(
    data: CaseData,
    outputs: Mapping[str, Array],
    result: CaseResult,
    model: ErrorModel,
    prefilled: bool = False,
    shares: Mapping[str, str] | None = None,
) -> CaseResult:
    """In outputs that were `prefilled`, only a guard can say that an element was not written.

    `shares` has, for an output that was written in place, the input.
    """
    if result.status != "fail":
        return result
    clues = _examine(data, outputs, result, model)
    sound = (clue for clue in clues if not (prefilled and clue.code == Code.UNWRITTEN))
    stale = symptoms.of_overwritten(data, outputs, shares, model) if shares and result.worst else ()
    return replace(result, clues=(*result.clues, *stale, *sound))


def _examine(
    data: CaseData, outputs: Mapping[str, Array], result: CaseResult, model: ErrorModel
) -> tuple[Clue, ...]:
    if result.worst is None:
        return symptoms.of_misfit(data.case, outputs, result.reason)
    assert result.max_ratio is not None and result.derived_ratio is not None
    if result.max_ratio <= 1:
        return ()
    with np.errstate(all="ignore"):
        sample = take_sample(data, outputs, result.worst)
        if result.derived_ratio <= 1:
            return (*hypotheses.clues_within_bound(sample), symptoms.NARROW_TOLERANCE)
        if not sample.wrong_names:
            return _within_standard(data, outputs, result.worst, model)
        coarse = precision.clues(sample)
        # Outputs that are seen to be the right ones, rounded badly, come from no other formula.
        is_seen = any(
            clue.strength == Strength.OBSERVED
            for clue in (*result.clues, *coarse)
            if clue.code == Code.LOW_PRECISION
        )
        return (
            *(() if is_seen else hypotheses.clues(sample)),
            *coarse,
            *fits.clues(sample),
            *symptoms.clues(sample),
            *places.clues(data, outputs, result.worst.output, model),
        )


def _within_standard(
    data: CaseData, outputs: Mapping[str, Array], worst: Worst, model: ErrorModel
) -> tuple[Clue, ...]:
    """Errors that only an assumption, --tight or a one-sided limit objects to."""
    sample = take_sample(data, outputs, worst, precision.narrow_model(model))
    if model.assumptions or model.tight:
        proof = hypotheses.closest_clue(sample) if sample.wrong_names else ()
        return proof or (precision.beyond_assumptions(sample, model),)
    if not sample.wrong_names:
        is_unbounded = any(np.isnan(output.allowed).any() for output in sample.outputs.values())
        return (_BEYOND_OVERFLOW,) if is_unbounded else ()
    return (*hypotheses.clues(sample), *symptoms.clues(sample))
