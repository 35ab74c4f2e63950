"""Weigh the clues of all failed cases into findings, the likeliest first."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean

from normcheck._core.findings import Clue, Code, Finding
from normcheck._diagnose import contrasts, weights
from normcheck._judge.results import CaseResult

# The share of the open failures that a cause must fit, with and without a formula that proves it.
_LEAST_IF_PROVED = 0.1
_LEAST_OTHERWISE = 0.4
_MOSTLY = 0.8  # with this share unexplained, that is said first
# Coarse arithmetic is in doubt if this share of the failures is beyond every relaxation.
_BEYOND_ROUNDING = 0.15


def conclude(
    results: Sequence[CaseResult], sampled: bool = False, aside: Collection[str] = ()
) -> tuple[Finding, ...]:
    """`sampled` says that more cases failed than these. A code set `aside` needs a proof."""
    by_op = defaultdict(list)
    for result in results:
        clues = (c for c in result.clues if c.code not in aside or c.weight == weights.PROOF)
        by_op[result.case.op].append(replace(result, clues=tuple(clues)) if aside else result)
    kind = "sampled" if sampled else "failing"
    return tuple(
        finding for op, own in by_op.items() for finding in _findings(op, own, kind, aside)
    )


def _findings(
    op: str, results: list[CaseResult], kind: str, aside: Collection[str]
) -> list[Finding]:
    remaining = [r for r in results if r.clues and r.status in ("fail", "error")]
    passed = [r.case for r in results if r.status == "pass"]
    failures, found = len(remaining), list[Finding]()
    share = partial(_share, failures, kind)
    while remaining:
        shared = {
            clue.code: clue
            for clue in contrasts.clues([r.case for r in remaining if r.worst], passed)
            if clue.code not in aside
        }
        codes = dict.fromkeys([*(clue.code for r in remaining for clue in r.clues), *shared])
        closed = {Code.UNEXPLAINED.value, *(finding.code for finding in found)}
        beliefs = {
            code: _beliefs(remaining, code, shared.get(code))
            for code in codes
            if code not in closed
        }
        credible = [code for code, each in beliefs.items() if _is_credible(remaining, code, each)]
        if not credible:
            break
        code = max(credible, key=lambda code: (sum(beliefs[code]), _has_support(remaining, code)))
        weighed = list(zip(remaining, beliefs[code], strict=True))
        explained = [result for result, belief in weighed if belief]
        found.append(_finding(op, code, explained, share, shared.get(code)))
        remaining = [result for result, belief in weighed if not belief]
    if remaining:
        place = 0 if len(remaining) > _MOSTLY * failures else len(found)
        found.insert(place, _finding(op, Code.UNEXPLAINED, remaining, share, None))
    return found


def _beliefs(failed: list[CaseResult], code: Code, contrast: Clue | None) -> list[float]:
    """How well `code` accounts for each case. Two independent signs are worth more than either."""
    own = [max((c.weight for c in r.clues if c.code == code), default=0.0) for r in failed]
    if code == Code.LOW_PRECISION and fmean(map(_is_beyond_rounding, failed)) > _BEYOND_ROUNDING:
        own = [weight if weight == weights.PROOF else weight / 2 for weight in own]
    shared = [contrast.weight if contrast and result.worst else 0.0 for result in failed]
    return [1 - (1 - first) * (1 - second) for first, second in zip(own, shared, strict=True)]


def _has_support(failed: list[CaseResult], code: Code) -> bool:
    """Breaks a tie between formulas: whether general evidence speaks for this one too."""
    return any(
        c.code == code and weights.STRONG <= c.weight < weights.PROOF and not c.topic
        for r in failed
        for c in r.clues
    )


def _is_beyond_rounding(result: CaseResult) -> bool:
    excused = any(clue.code in (Code.OVERFLOW, Code.LOW_PRECISION) for clue in result.clues)
    return not (result.meets or excused or result.max_abs_error in (None, math.inf))


def _is_credible(failed: list[CaseResult], code: Code, beliefs: list[float]) -> bool:
    """Among many failures, a cause that fits a few of them is a coincidence; a guard never is."""
    if any(c.code == code and c.observed for r in failed for c in r.clues):
        return True
    least = _LEAST_IF_PROVED if max(beliefs) == weights.PROOF else _LEAST_OTHERWISE
    believed = [belief for belief in beliefs if belief]
    return max(beliefs) >= weights.CREDIBLE and len(believed) >= least * len(failed)


def _finding(
    op: str, code: Code, cases: list[CaseResult], share: Callable[[int], str], contrast: Clue | None
) -> Finding:
    topics: dict[str, dict[str, Clue]] = defaultdict(dict)
    for result in cases:
        for clue in result.clues:
            if clue.code == code:
                topics[clue.topic or clue.message].setdefault(result.case.id, clue)
    ids = tuple(result.case.id for result in cases)
    best = max(
        topics.values(), key=lambda clues: sum(c.weight + 1e-3 for c in clues.values()), default={}
    )
    if not best or (contrast and len(best) < len(ids) / 4):
        lead = contrast or Clue(code, "no known cause fits", "See `normcheck show`.")
        message = f"{lead.message} ({share(len(ids))})"
        return Finding(op, code.value, message, lead.fix, ids, "contrast" if contrast else "signs")
    lead = next(iter(best.values()))
    message = f"{lead.message} ({share(len(best))})"
    if lead.weight == weights.PROOF and not lead.observed and code != Code.UNEXPLAINED:
        message = f"{lead.message}: that formula explains {share(len(best))}"
    if contrast:
        message += f"; {contrast.message}"
    is_proved = lead.weight == weights.PROOF and code != Code.UNEXPLAINED
    return Finding(op, code.value, message, lead.fix, ids, "proof" if is_proved else "signs")


def _share(failures: int, kind: str, count: int) -> str:
    return f"{count} of {failures} {kind} {'case' if failures == 1 else 'cases'}"
