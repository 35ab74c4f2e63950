"""Findings for any number of failures, from the clues of a few."""

import math
import zlib
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import replace

from normcheck._core.findings import Finding
from normcheck._diagnose.findings import conclude
from normcheck._judge.ranking import grouped, in_turn
from normcheck._judge.results import CaseResult

_SAMPLE, _FOR_RARE_ATTRIBUTES = 32, 8
_CLEAR_RATIO = 4
_ROOMY = 200  # elements
_SMALL = 1 << 17  # elements


def from_sample(
    results: Sequence[CaseResult],
    examine: Callable[[CaseResult], CaseResult],
    aside: Collection[str],
) -> list[Finding]:
    """`results` are of one op, and `examine` adds the clues to one that failed.

    A finding's first case is the best to experiment on. A failure outside the sample is
    counted with the examined one that is most like it.
    """
    failed = [r for r in results if r.status == "fail" or (r.status == "error" and r.clues)]
    chosen = {result.case.id for result in _sample(failed)}
    examined = [examine(r) if r.status == "fail" else r for r in failed if r.case.id in chosen]
    passed = [result for result in results if result.status == "pass"]
    found = conclude([*examined, *passed], len(chosen) < len(failed), aside)
    by_id = {result.case.id: result for result in failed}
    members = [sorted(f.cases, key=lambda id: _clearest_first(by_id[id])) for f in found]
    models = [(_traits(by_id[id]), ids) for ids in members for id in ids]
    others = (result for result in failed if result.case.id not in chosen)
    for traits, alike in grouped(others, _traits).items() if models else ():
        _, ids = max(models, key=lambda model: len(model[0] & traits))
        ids += [result.case.id for result in alike]
    return [replace(f, cases=tuple(ids)) for f, ids in zip(found, members, strict=True)]


def _sample(failed: list[CaseResult]) -> list[CaseResult]:
    """Mostly small cases, from as many families as there are, and one for each guard."""
    shuffled = sorted(
        failed, key=lambda result: zlib.crc32(result.case.id.encode(errors="replace"))
    )
    spread = sorted(in_turn(shuffled, _family), key=lambda result: _elements(result) > _SMALL)
    guarded = {clue.code: result for result in spread[::-1] for clue in result.clues}
    # A fault in an attribute may lie in few families, and hide behind a common one.
    met = set(map(_attributes, spread[:_SAMPLE]))
    rare = in_turn([result for result in spread if _attributes(result) not in met], _attributes)
    return [*spread[:_SAMPLE], *rare[:_FOR_RARE_ATTRIBUTES], *guarded.values()]


def _attributes(result: CaseResult) -> str:
    return repr(result.case.attrs)


def _elements(result: CaseResult) -> int:
    return math.prod(result.case.shape)


def _clearest_first(result: CaseResult) -> tuple[bool, int]:
    """In a tiny case, or one that barely fails, a change may pass by chance."""
    is_marginal = result.worst is not None and 1 < (result.max_ratio or 0) < _CLEAR_RATIO
    return is_marginal, abs(_elements(result) - _ROOMY)


def _family(result: CaseResult) -> str:
    return result.case.id.partition("[")[0]


def _traits(result: CaseResult) -> frozenset[Hashable]:
    case, output = result.case, result.worst.output if result.worst else None
    guards = tuple(clue.code for clue in result.clues)
    named = (_family(result), case.dtype, case.layout, case.inputs, _attributes(result))
    return frozenset(enumerate((*named, output, guards)))
