"""The failures of one op: which of them are examined, and which cause the others are counted with.

Examining a case costs about as much as checking thirty, so a run with many failures examines only
some. Every other failure is counted with the examined one that is most like it.
"""

import zlib
from collections.abc import Hashable, Iterable, Iterator, Sequence

from normcheck._core.findings import Strength
from normcheck._judge.ranking import grouped, in_turn
from normcheck._judge.results import CaseResult

HANDY_ELEMENTS = range(32, 1 << 16)  # smaller cases fit any formula, and larger ones are slow
_MOST_EXAMINED = 24  # enough to tell a clue that a fifth of the failures have from chance
_LEAST_EXAMINED = 8  # cases that are not handy fill the choice up to this number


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
