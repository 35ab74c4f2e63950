"""Weigh the clues of all failed cases into findings, the likeliest first."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from normcheck.diagnose import contrasts
from normcheck.results import CaseResult, Clue, Finding

# Below this weight a cause is a guess.
_CREDIBLE = 0.35
# Without a proof, a cause must fit at least this share of the failures.
_STRAGGLERS = 0.2


def conclude(results: Sequence[CaseResult]) -> tuple[Finding, ...]:
    by_op = defaultdict(list)
    for result in results:
        by_op[result.case.op].append(result)
    return tuple(finding for op, own in by_op.items() for finding in _findings(op, own))


def _findings(op: str, results: list[CaseResult]) -> Iterator[Finding]:
    remaining = [r for r in results if r.clues and r.status in ("fail", "error")]
    passed = [r.case for r in results if r.status == "pass"]
    failures = len(remaining)
    reported = {"unexplained"}
    while remaining:
        shared = {clue.code: clue for clue in contrasts.clues([r.case for r in remaining], passed)}
        codes = dict.fromkeys([*(clue.code for r in remaining for clue in r.clues), *shared])
        beliefs = {
            code: [_belief(result, code, shared.get(code)) for result in remaining]
            for code in codes
            if code not in reported
        }
        credible = [c for c, each in beliefs.items() if max(each) >= _CREDIBLE]
        if not credible:
            break
        code = max(credible, key=lambda code: sum(beliefs[code]))
        pairs = list(zip(remaining, beliefs[code], strict=True))
        explained = [result for result, belief in pairs if belief]
        rest = [result for result, belief in pairs if not belief]
        # Among many failures, a cause that fits a few of them weakly is a coincidence.
        if max(beliefs[code]) < 1 and len(explained) < _STRAGGLERS * failures:
            break
        yield _finding(op, code, explained, failures, shared.get(code))
        reported.add(code)
        remaining = rest
    if remaining:
        yield _finding(op, "unexplained", remaining, failures, None)


def _belief(result: CaseResult, code: str, contrast: Clue | None) -> float:
    """Two independent signs of one cause are worth more than either."""
    own = max((clue.weight for clue in result.clues if clue.code == code), default=0.0)
    return 1 - (1 - own) * (1 - (contrast.weight if contrast else 0.0))


def _finding(
    op: str, code: str, cases: list[CaseResult], failures: int, contrast: Clue | None
) -> Finding:
    topics: dict[str, dict[str, Clue]] = defaultdict(dict)
    for result in cases:
        for clue in result.clues:
            if clue.code == code:
                topics[clue.topic or clue.message].setdefault(result.case.id, clue)
    ids = tuple(result.case.id for result in cases)
    if not topics:
        lead = contrast or Clue(code, "no known cause fits", "See `normcheck show`.")
        return Finding(op, code, f"{lead.message} ({_share(len(ids), failures)})", lead.fix, ids)
    best = max(topics.values(), key=lambda clues: sum(c.weight + 1e-3 for c in clues.values()))
    lead = next(iter(best.values()))
    message = f"{lead.message} ({_share(len(best), failures)})"
    if lead.weight == 1 and lead.topic and code != "unexplained":
        message = f"{lead.message}: that formula explains {_share(len(best), failures)}"
    if contrast:
        message += f"; {contrast.message}"
    return Finding(op, code, message, lead.fix, ids)


def _share(count: int, failures: int) -> str:
    return f"{count} of {failures} failing case{'s' * (failures != 1)}"
