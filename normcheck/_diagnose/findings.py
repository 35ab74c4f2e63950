"""From the clues of all failed cases to findings, the likeliest first."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean

from normcheck._core.findings import Clue, Code, Finding, Strength
from normcheck._diagnose import contrasts
from normcheck._judge.results import FAILING, CaseResult

_MOSTLY = 0.8  # with this share unexplained, that is said first
# Coarse arithmetic is in doubt if this share of the failures is beyond every relaxation.
_BEYOND_ROUNDING = 0.15
# Between causes that the rules leave level, these yield: they fit almost any error.
_VAGUE = (Code.LOW_PRECISION, Code.AFFINE, Code.WRONG_STATISTICS)


@dataclass(frozen=True)
class _Cause:
    code: Code
    strengths: list[Strength]  # of its best clue in each failure that is still open
    contrast: Clue | None

    def share(self, strength: Strength, least: float = 0.0) -> float:
        """Among many failures, a cause that fits under `least` of them is a coincidence."""
        share = fmean(own >= strength for own in self.strengths)
        return share if share >= least else 0.0

    @property
    def sets_apart(self) -> Strength:
        return self.contrast.strength if self.contrast else Strength.NOTE


# The first rule that any cause meets decides, for the cause that meets it in the most failures.
_RULES: tuple[Callable[[_Cause], float], ...] = (
    lambda cause: cause.share(Strength.PROOF, 0 if cause.share(Strength.OBSERVED) else 0.2),
    lambda cause: cause.sets_apart == Strength.SIGN,
    lambda cause: cause.share(Strength.SIGN, 0.4),
    lambda cause: cause.share(Strength.HINT, 0.4),
    lambda cause: cause.sets_apart == Strength.HINT,
    lambda cause: cause.share(Strength.PLACE, 0.4),
)


def conclude(
    results: Sequence[CaseResult], sampled: bool = False, aside: Collection[str] = ()
) -> tuple[Finding, ...]:
    """`sampled` says that more cases failed than these.

    `aside` has the names of formulas that do not count, and codes that count only if proved.
    """
    by_op = defaultdict(list)
    for result in results:
        clues = tuple(clue for clue in result.clues if not _is_aside(clue, aside))
        by_op[result.case.op].append(replace(result, clues=clues) if aside else result)
    kind = "sampled" if sampled else "failing"
    return tuple(
        finding for op, own in by_op.items() for finding in _findings(op, own, kind, aside)
    )


def _is_aside(clue: Clue, aside: Collection[str]) -> bool:
    return clue.formula in aside or (clue.code in aside and clue.strength < Strength.PROOF)


def _findings(
    op: str, results: list[CaseResult], kind: str, aside: Collection[str]
) -> list[Finding]:
    """Each cause takes the failures that it fits, and the rules then start again on the rest."""
    remaining = [r for r in results if r.clues and r.status in FAILING]
    passed = [r.case for r in results if r.status == "pass"]
    failures, found = len(remaining), list[Finding]()
    share, closed = partial(_share, failures, kind), {Code.UNEXPLAINED}
    while remaining:
        differences = contrasts.clues([r.case for r in remaining if r.worst], passed)
        shared = {clue.code: clue for clue in differences if clue.code not in aside}
        cause = _likeliest([c for c in _causes(remaining, shared) if c.code not in closed])
        if cause is None:
            break
        explained = [
            result
            for result, strength in zip(remaining, cause.strengths, strict=True)
            if strength or (cause.contrast and result.worst)
        ]
        others = _other_formulas(cause.code, explained)
        explained = [r for r in explained if not any(r.case.id in ids for ids in others.values())]
        if not any(code == cause.code for code, _ in others):
            closed.add(cause.code)
        found.append(_finding(op, cause.code, explained, share, cause.contrast))
        remaining = [r for r in remaining if r.case.id not in found[-1].cases]
    if remaining:
        place = 0 if len(remaining) > _MOSTLY * failures else len(found)
        found.insert(place, _finding(op, Code.UNEXPLAINED, remaining, share, None))
    return found


def _other_formulas(code: Code, failed: list[CaseResult]) -> dict[tuple[Code, str], set[str]]:
    """Of further faults, with their failures: none of those fits the code's likeliest formula."""
    proved = defaultdict(set)
    for result in failed:
        for clue in result.clues:
            if clue.formula and clue.strength >= Strength.PROOF:
                proved[clue.code, clue.formula].add(result.case.id)
    own = max((ids for key, ids in proved.items() if key[0] == code), key=len, default=None)
    return {key: ids for key, ids in proved.items() if own and len(ids) > 1 and not ids & own}


def _causes(failed: list[CaseResult], shared: Mapping[Code, Clue]) -> list[_Cause]:
    doubtful = fmean(map(_is_beyond_rounding, failed)) > _BEYOND_ROUNDING
    strengths = [_strengths(result.clues, doubtful) for result in failed]
    codes = dict.fromkeys([*(code for own in strengths for code in own), *shared])
    return [
        _Cause(code, [own.get(code, Strength.NOTE) for own in strengths], shared.get(code))
        for code in codes
    ]


def _strengths(clues: Sequence[Clue], doubt_rounding: bool) -> dict[Code, Strength]:
    """Of each code's best clue in one case."""
    best = {clue.code: clue.strength for clue in sorted(clues, key=lambda clue: clue.strength)}
    if doubt_rounding and best.get(Code.LOW_PRECISION) == Strength.HINT:
        del best[Code.LOW_PRECISION]
    is_rounding = any(c.allowance and best.get(c.code, 0) >= Strength.HINT for c in clues)
    loose = Strength.NOTE if is_rounding else Strength.HINT
    return {code: loose if own == Strength.LOOSE else own for code, own in best.items()}


def _is_beyond_rounding(result: CaseResult) -> bool:
    excused = any(clue.code in (Code.OVERFLOW, Code.LOW_PRECISION) for clue in result.clues)
    return not (excused or result.max_abs_error in (None, math.inf))


def _likeliest(causes: list[_Cause]) -> _Cause | None:
    """Where two meet a rule equally, the later rules decide."""

    def rank(cause: _Cause) -> tuple[float, ...]:
        vagueness = _VAGUE.index(cause.code) if cause.code in _VAGUE else -1
        return (*(rule(cause) for rule in _RULES), -vagueness)

    return max((c for c in causes if any(rule(c) for rule in _RULES)), key=rank, default=None)


def _finding(
    op: str, code: Code, cases: list[CaseResult], share: Callable[[int], str], contrast: Clue | None
) -> Finding:
    topics: dict[str, dict[str, Clue]] = defaultdict(dict)
    for result in cases:
        for clue in result.clues:
            if clue.code == code:
                topics[clue.topic or clue.message].setdefault(result.case.id, clue)
    ids = tuple(result.case.id for result in cases)
    # The strongest of the clues that are common, rather than a formula that one case fits.
    common = (t for t in topics.values() if 4 * len(t) >= max(map(len, topics.values())))
    best = max(common, key=lambda t: (max(c.strength for c in t.values()), len(t)), default={})
    if not best or (contrast and len(best) < len(ids) / 4):
        lead = contrast or Clue(code, "no known cause fits", "See `normcheck show`.", Strength.NOTE)
        message = f"{lead.message} ({share(len(ids))})"
        return Finding(op, code.value, message, lead.fix, ids, "contrast" if contrast else "signs")
    lead = max(best.values(), key=lambda clue: clue.strength)
    message = f"{lead.message} ({share(len(best))})"
    if lead.formula:
        message = f"{lead.message}: that formula explains {share(len(best))}"
    if contrast:
        message += f"; {contrast.message}"
    finding = Finding(
        op, code.value, message, lead.fix, ids, formula=lead.formula, allowance=lead.allowance
    )
    return replace(finding, evidence="proof") if lead.strength >= Strength.PROOF else finding


def _share(failures: int, kind: str, count: int) -> str:
    return f"{count} of {failures} {kind} {'case' if failures == 1 else 'cases'}"
