"""The way to the diagnosis, which a passing run does not even import."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from normcheck._bounds.error_model import ErrorModel
from normcheck._core.case import CaseData
from normcheck._core.dtypes import Array
from normcheck._core.findings import Finding
from normcheck._judge.results import CaseResult


def with_clues(
    data: CaseData, outputs: Mapping[str, Array], result: CaseResult, model: ErrorModel
) -> CaseResult:
    if result.status != "fail":
        return result
    from normcheck._diagnose import examine

    return replace(result, clues=(*result.clues, *examine(data, outputs, result, model)))


def findings(results: Sequence[CaseResult]) -> tuple[Finding, ...]:
    if not any(result.status in ("fail", "error") for result in results):
        return ()
    from normcheck._diagnose import conclude

    return conclude(results)
