"""Which known mistakes the cases that a kernel passed would have shown."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace

from normcheck._bounds.error_model import ErrorModel
from normcheck._core.dtypes import DTYPES
from normcheck._diagnose.trials import trials
from normcheck._formula.evaluation import Mistake
from normcheck._jobs.entries import CaseEntry
from normcheck._judge.ranking import grouped, in_turn, interleaved
from normcheck._judge.results import CaseResult, RuledOut
from normcheck._ops import op_for

# Trying a case costs about as much as checking ten, so only so many are.
_FORMS, _SECOND_TRIES = 16, 40
_HANDY_ELEMENTS = 1000


class Survey:
    """Of one op."""

    def __init__(self, model: ErrorModel, result_of: Callable[[CaseEntry], CaseResult]) -> None:
        self._model, self._result_of = model, result_of
        self._shown: set[str] = set()
        self._arisen: dict[str, Mistake] = {}
        self._forms: dict[str, set[Hashable]] = {}  # in which each has arisen
        self._tried: set[str] = set()

    @property
    def open(self) -> list[Mistake]:
        return [mistake for name, mistake in self._arisen.items() if name not in self._shown]

    def of(self, passed: Sequence[CaseEntry]) -> RuledOut:
        """Each form brings up mistakes of its own. Those left open get more cases of theirs."""
        by_form = grouped(sorted(passed, key=_handiness), self._form)
        firsts = [entries[0] for entries in by_form.values()]
        for entry in in_turn(firsts, self._features)[:_FORMS]:
            self.try_on(entry)
        others = in_turn(interleaved(by_form.values()), _name)
        useful = (
            entry for entry in others if entry.id not in self._tried and self._may_help(entry)
        )
        for entry, _ in zip(useful, range(_SECOND_TRIES), strict=False):
            self.try_on(entry)
        self.settle_basics(others)
        op, cases = op_for(passed[0].case), (self._result_of(entry).case for entry in passed)
        lengths = [group.count for case in cases if (group := op.data_group(case))]
        return RuledOut(
            op.name,
            ruled_out=tuple(sorted(self._shown)),
            not_ruled_out=tuple(mistake.name for mistake in self.open),
            group_lengths=(min(lengths), max(lengths)) if lengths else None,
        )

    def settle_basics(self, entries: Iterable[CaseEntry]) -> list[str]:
        """Go on until no basic mistake is open. Gives those that stay so."""
        entries = iter(entries)
        while basics := [mistake.name for mistake in self.open if mistake.basic]:
            if (entry := next(entries, None)) is None:
                break
            if entry.id not in self._tried:
                self.try_on(entry)
        return basics

    def try_on(self, entry: CaseEntry) -> None:
        self._tried.add(entry.id)
        result = self._result_of(entry)  # says which outputs were judged
        data = replace(entry.load(), case=result.case)
        for trial in trials(data, self._shown, self._model, result.unjudged):
            name = trial.mistake.name
            self._arisen[name] = trial.mistake
            self._forms.setdefault(name, set()).add(self._form(entry))
            if trial.ratio > 1:
                self._shown.add(name)

    def _may_help(self, entry: CaseEntry) -> bool:
        return any(self._form(entry) in self._forms[mistake.name] for mistake in self.open)

    def _features(self, entry: CaseEntry) -> Hashable:
        case = self._result_of(entry).case  # the entry may yet have to parse its own
        return case.inputs, tuple(op_for(case).decisive_attributes(case)), bool(case.quantization)

    def _form(self, entry: CaseEntry) -> Hashable:
        return self._features(entry), entry.layout, self._result_of(entry).case.output_layout


def _name(entry: CaseEntry) -> str:
    return entry.id.partition("[")[0]


def _handiness(entry: CaseEntry) -> tuple[float, int]:
    """Cases of a middling size and a wide dtype show the most for the least work."""
    size = entry.elements / _HANDY_ELEMENTS
    return max(size, 1 / size), -DTYPES[entry.dtype].precision
