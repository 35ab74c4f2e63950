"""From the clues of many failed cases to causes, the likeliest first.

The best cause is the one with the strongest kind of clue, and among those the one that shows in
the most cases. It takes the failures that it explains, and the rest start again. So a second fault
gets a cause of its own, and what is left at the end is only described.

Examining a case costs about as much as checking thirty, so a run with many failures examines only
some. Every other failure is counted with the examined one that is most like it.
"""

import zlib
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from normcheck._core.findings import Clue, Code, Finding, Strength
from normcheck._diagnose.examination import DESCRIPTION
from normcheck._judge.results import FAILING, CaseResult, grouped, in_turn

HANDY_ELEMENTS = range(32, 1 << 16)  # smaller cases fit any formula, and larger ones are slow
_MOST_EXAMINED = 24  # enough to tell a clue that a fifth of the failures have from chance
_LEAST_EXAMINED = 8  # cases that are not handy fill the choice up to this number
# The share of the open failures in which a kind of clue must show, so as not to be chance. A
# formula is hard to fit by accident, and may hold on only one path of a kernel. An allowance admits
# any small error, so it says something only if it admits nearly all.
_LEAST_SHARE = {
    Strength.OBSERVED: 0.0,
    Strength.PROOF: 0.2,
    Strength.SIGN: 0.4,
    Strength.ADMITTED: 0.8,
    Strength.FIT: 0.4,
    Strength.PLACE: 0.4,
}
# What a clue counts as if only one of several failures has it, which may be chance.
_IF_LONE = {Strength.PROOF: Strength.SIGN, Strength.SIGN: Strength.FIT}
_CASES_FOR_A_PLACE = 3  # without an experiment, so many sets of data must put the errors there
_ROOMY = 200  # elements: few enough to experiment on quickly, and too many to fit by chance
_CLEAR_RATIO = 4  # below it, a change to a failing case may make it pass by chance


class ClueKey(NamedTuple):
    """The clues of one cause agree in these."""

    strength: Strength
    topic: str
    figure: str


@dataclass(frozen=True)
class Cause:
    clue: Clue  # as the witness has it
    cases: list[CaseResult]  # the examined failures that it explains. The first is its witness
    showing: int  # how many of them have that very clue

    @property
    def witness(self) -> CaseResult:
        return self.cases[0]

    def finding(self) -> Finding:
        clue, ids = self.clue, tuple(result.case.id for result in self.cases)
        message, share = clue.message, f"{self.showing} of {len(ids)} examined cases"
        if clue.strength == Strength.PROOF:
            message += f": that reproduces the outputs{f' in {share}' if ids[1:] else ''}"
        elif ids[1:] and clue.strength > Strength.NOTE:
            message += f" ({share} are like this)"
        # That a defined op's output is wrong does not yet show that its formula is.
        is_open = clue.strength == Strength.NOTE and clue.code == Code.FORMULA
        code = Code.UNEXPLAINED if is_open else clue.code
        op = self.witness.case.op
        finding = Finding(op, code.value, message, clue.fix, ids, formula=clue.formula)
        return replace(finding, evidence="proof") if clue.strength >= Strength.PROOF else finding


def key_of(clue: Clue) -> ClueKey:
    return ClueKey(clue.strength, clue.topic, clue.figure)


def conclude(results: Sequence[CaseResult]) -> tuple[Finding, ...]:
    """The findings for failures that have their clues, where the kernel cannot be asked more."""
    failed = [result for result in results if result.status in FAILING and result.clues]
    by_op = grouped(failed, lambda result: result.case.op).values()
    return tuple(cause.finding() for own in by_op for cause in rank(own, untested_places(own)))


def untested_places(failed: Sequence[CaseResult]) -> set[ClueKey]:
    """The places of errors that too few cases share for the data not to be the reason."""
    keys = (key for result in failed for key in _keys(result) if key.strength == Strength.PLACE)
    return {key for key, cases in Counter(keys).items() if cases < _CASES_FOR_A_PLACE}


def rank(failed: Sequence[CaseResult], refuted: Collection[ClueKey]) -> list[Cause]:
    """The causes of some failures of one op, which have their clues."""
    remaining, causes = sorted(failed, key=clearest_first), []
    while cause := _best(remaining, refuted):
        causes.append(cause)
        taken = {id(result) for result in cause.cases}
        remaining = [result for result in remaining if id(result) not in taken]
    if not remaining:
        return causes
    # It comes first if the causes explain so little that they may be chance.
    place = 0 if len(remaining) > (1 - _LEAST_SHARE[Strength.PROOF]) * len(failed) else len(causes)
    return [*causes[:place], _described(remaining), *causes[place:]]


def clearest_first(result: CaseResult) -> tuple[bool, float]:
    """A sort key that puts the best witnesses first: clear failures of a roomy size."""
    is_marginal = 1 < (result.max_ratio or 0) < _CLEAR_RATIO
    size = max(result.elements, 1) / _ROOMY
    return is_marginal, max(size, 1 / size)


def _keys(result: CaseResult) -> dict[ClueKey, Clue]:
    keys: dict[ClueKey, Clue] = {}
    for clue in result.clues:
        keys.setdefault(key_of(clue), clue)
    return keys


def _best(failed: list[CaseResult], refuted: Collection[ClueKey]) -> Cause | None:
    showing = defaultdict(list)
    for result in failed:
        for key in _keys(result):
            if key.strength > Strength.NOTE and key not in refuted:
                showing[key].append(result)
    common = (key for key in showing if len(showing[key]) >= _least_share(key) * len(failed))

    def merit(key: ClueKey) -> tuple[Strength, int]:
        strength, cases = key.strength, len(showing[key])
        return _IF_LONE.get(strength, strength) if cases == 1 < len(failed) else strength, cases

    # Of equals, the first is taken, as the examination puts the more specific clues first.
    best = max(common, key=merit, default=None)
    if best is None:
        return None
    own, clue = showing[best], _keys(showing[best][0])[best]
    symptoms = {key for key in showing if 2 * sum(key in _keys(r) for r in own) > len(own)}
    alike = [r for r in failed if best not in _keys(r) and _is_alike(r, clue, symptoms, refuted)]
    return Cause(clue, [*own, *alike], len(own))


def _least_share(key: ClueKey) -> float:
    """A guard that trips is never chance. That an output looks badly rounded may be."""
    is_rounding = key.strength == Strength.OBSERVED and key.topic == Code.LOW_PRECISION
    return _LEAST_SHARE[Strength.PROOF if is_rounding else key.strength]


def _is_alike(
    result: CaseResult, lead: Clue, symptoms: set[ClueKey], refuted: Collection[ClueKey]
) -> bool:
    """Whether a cause explains a failure that lacks its clue.

    The failure must have another symptom that the cause's cases mostly have, and no proof of
    something else. And if the cause is a formula, that formula must be wrong in this case too.
    """
    keys = _keys(result).keys() - refuted
    proofs = {key for key in keys if key.strength >= Strength.PROOF}
    if not (proofs or keys) & symptoms:
        return False
    return not lead.formula or bool(proofs) or any(key.topic == lead.topic for key in keys)


def _described(failed: list[CaseResult]) -> Cause:
    """The failures that no cause explains, under the code that most of their wrong outputs have."""
    notes = [(r, clue) for r in failed for clue in r.clues if clue.topic == DESCRIPTION]
    if not notes:
        clue = Clue(Code.UNEXPLAINED, "no known mistake fits", "", Strength.NOTE, DESCRIPTION)
        return Cause(clue, failed, len(failed))
    [(code, _)] = Counter(clue.code for _, clue in notes).most_common(1)
    witness, clue = next((result, clue) for result, clue in notes if clue.code == code)
    return Cause(clue, [witness, *(r for r in failed if r is not witness)], len(failed))


def chosen_to_examine(failed: Sequence[CaseResult]) -> list[CaseResult]:
    """Mostly handy cases, of as many forms as there are, and at least one of each kind."""
    shuffled = sorted(failed, key=lambda r: zlib.crc32(r.case.id.encode(errors="replace")))
    varied = in_turn(shuffled, _form)
    handy_first = sorted(varied, key=lambda result: result.elements not in HANDY_ELEMENTS)
    handy = sum(result.elements in HANDY_ELEMENTS for result in failed)
    chosen = handy_first[: min(_MOST_EXAMINED, max(handy, _LEAST_EXAMINED))]
    kinds = set(map(_kind, chosen))
    by_kind = grouped(handy_first, _kind)
    return chosen + [results[0] for kind, results in by_kind.items() if kind not in kinds]


def most_alike(
    examined: Sequence[CaseResult], others: Iterable[CaseResult]
) -> Iterator[tuple[CaseResult, list[CaseResult]]]:
    """Pairs of an examined failure and some others of its kind, whose form is closest to its."""
    by_kind = grouped(examined, _kind)
    forms = {result.case.id: _form(result) for result in examined}
    for (kind, form), alike in grouped(others, lambda r: (_kind(r), _form(r))).items():
        if kind in by_kind:
            yield max(by_kind[kind], key=lambda result: len(forms[result.case.id] & form)), alike


def _kind(result: CaseResult) -> Hashable:
    """The dtype, the worst output and the tripped guards. Failures of two kinds are never alike."""
    guards = (clue.code for clue in result.clues if clue.strength == Strength.OBSERVED)
    output = result.worst.output if result.worst else None
    return result.case.dtype, output, frozenset(guards)


def _form(result: CaseResult) -> frozenset[Hashable]:
    """All of a case but its sizes and data, as a set, so that two forms can be compared."""
    case = result.case
    parts = (case.id.partition("[")[0], case.layout, case.output_dtype, case.inputs)
    return frozenset((*enumerate(parts), *((name, repr(v)) for name, v in case.attrs.items())))
