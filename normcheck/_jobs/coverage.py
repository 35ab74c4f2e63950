"""Whether a run checked as much as it would seem to have."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import islice

from normcheck._bounds.error_model import ErrorModel
from normcheck._core.errors import some_of
from normcheck._diagnose.trials import Survey
from normcheck._jobs.entries import CaseEntry, family_of
from normcheck._jobs.selection import Selection
from normcheck._jobs.settings import Settings
from normcheck._judge.ranking import grouped
from normcheck._judge.results import FAILING, CaseResult, RuledOut
from normcheck._runners.signatures import Signature
from normcheck._spec.suites import shipped_specs, spec_hash

ResultOf = Callable[[CaseEntry], CaseResult]
_RAN = ("pass", "fail", "error", "known", "inconclusive")


class Coverage:
    """Finds the problems that make a run without failures incomplete, with status 2.

    Under pytest or in a shard, `result_of` may have to run a case. So each check asks for results
    only until it has its answer.
    """

    def __init__(
        self,
        settings: Settings,
        selection: Selection,
        functions: Mapping[str, Signature],
        model: ErrorModel,
        result_of: ResultOf,
    ) -> None:
        self._settings, self._selection, self._result_of = settings, selection, result_of
        self._functions = functions  # by op, those that the user wrote in Python
        self._surveys: dict[str, Survey[CaseEntry]] = defaultdict(partial(Survey, model, result_of))

    @cached_property
    def _of_all_shards(self) -> list[CaseEntry]:
        """What was checked does not depend on how the cases were dealt to shards."""
        return [*self._selection.entries, *self._selection.other_shards]

    @cached_property
    def _by_op(self) -> dict[str, list[CaseEntry]]:
        return grouped(self._of_all_shards, lambda entry: entry.op)

    @cached_property
    def _by_family(self) -> dict[str, list[CaseEntry]]:
        return grouped(self._of_all_shards, family_of)

    def mistakes(self) -> Iterator[RuledOut]:
        """The mistakes that are ruled out, for each op that passed. This asks for every result."""
        for op, entries in grouped(self._selection.entries, lambda entry: entry.op).items():
            passed = list(self._with_status(entries, "pass"))
            if passed and not any(self._with_status(entries, "fail", "error")):
                yield self._surveys[op].of(passed)

    def problems(self) -> Iterator[str]:
        entries, least = self._selection.entries, self._settings.min_passed or 0
        if entries and not any(self._with_status(entries, "pass", "fail", "error")):
            statuses = sorted({self._result_of(entry).status for entry in entries})
            yield f"No case passed: every selected case is {' or '.join(statuses)}."
        elif (passed := len(list(islice(self._with_status(entries, "pass"), least)))) < least:
            yield f"Only {passed:,} of the cases passed, and --min-passed asks for {least:,}."
        named = self._selection.named_ops
        for op in sorted(named - self._by_op.keys()):
            yield f"--op {op} selects no case, so {op} was not checked."
        for op, cases in sorted(self._by_op.items()):
            if any(self._with_status(cases, *_RAN)):
                yield from self._inconclusive(op, cases) or self._declined(op, cases)
            elif op in named or op in self._functions:
                why = "was named by --op" if op in named else "has a function"
                yield (
                    f"{op} {why}, but every selected case of it is unsupported, "
                    f"the first because: {self._result_of(cases[0]).reason}"
                )

    def own_unsupported(self, entries: Iterable[CaseEntry]) -> Iterator[str]:
        own = (entry for entry in entries if not entry.shipped)
        ids = [entry.id for entry in self._with_status(own, "unsupported")]
        if ids and not self._settings.allow_unsupported:
            yield (
                f"Of your own cases, {_are(ids)} unsupported, and so not checked. "
                "Support them, filter them out, or pass --allow-unsupported."
            )

    def own_undecided(self, entries: Iterable[CaseEntry]) -> Iterator[str]:
        if self._settings.allow_inconclusive:
            return
        own = self._with_status((e for e in entries if not e.shipped), "inconclusive")
        undecided = [self._result_of(entry) for entry in own if not self._most_decide(entry)]
        if undecided:
            # One whose output would fail under an assumption is the one to name.
            undecided.sort(key=lambda r: not (r.indecision and r.indecision.would_fail))
            yield (
                f"Of your own cases, {_are([r.case.id for r in undecided])} inconclusive, and so "
                f"not checked: {undecided[0].reason}. To accept that, pass --allow-inconclusive."
            )

    def _most_decide(self, entry: CaseEntry) -> bool:
        """Whether over half of the cases that `data: hard` made with this one are conclusive."""
        ran = list(self._with_status(self._by_family[family_of(entry)], *_RAN))
        return 2 * len(list(self._with_status(ran, "inconclusive"))) < len(ran)

    def _with_status(self, entries: Iterable[CaseEntry], *wanted: str) -> Iterator[CaseEntry]:
        return (entry for entry in entries if self._result_of(entry).status in wanted)

    def _inconclusive(self, op: str, cases: Sequence[CaseEntry]) -> list[str]:
        if any(self._with_status(cases, "pass", "fail", "error", "known")):
            return []
        reason = self._result_of(next(self._with_status(cases, "inconclusive"))).reason
        return [f"Every case of {op} that ran is inconclusive, the first because: {reason}"]

    def _declined(self, op: str, cases: Sequence[CaseEntry]) -> Iterator[str]:
        """Problems with a kernel that declined what it declares, or too much of the op."""
        by_promise = defaultdict(list)
        if (signature := self._functions.get(op)) and signature.supports:
            for entry in cases:
                for promise in signature.promises(entry.case):
                    by_promise[promise].append(entry)
        for promise, promised in by_promise.items():
            if not any(self._with_status(promised, *_RAN)):
                yield (
                    f"{op}.supports declares the {promise}, but every selected case of it was "
                    f"declined, the first because: {self._result_of(promised[0]).reason}"
                )
        if basics := self._open_basics(op, cases):
            reasons = (self._result_of(e).reason for e in self._with_status(cases, "unsupported"))
            [(reason, _)] = Counter(reasons).most_common(1)
            yield (
                f"The kernel declined so much of {op} that the rest would pass even if "
                f"{basics[0]}. Let it take more cases; it declined most because: {reason}"
            )

    def _open_basics(self, op: str, cases: Sequence[CaseEntry]) -> list[str]:
        """The basic mistakes, such as a missing root, that the cases which passed would not show.

        They count only on the whole standard suite. With a filter, it may be the user who left
        out the cases that would, and not the kernel.
        """
        settings = self._settings
        is_filtered = settings.k or settings.case or settings.skip or settings.max_elements
        if is_filtered or not self._selection.is_standard:
            return []
        # To look for a declined case in other shards would run them all, where there is none.
        own = (entry for entry in self._selection.entries if entry.op == op)
        if not any(self._with_status(own, "unsupported")):
            return []
        passed = self._with_status(cases, "pass")
        if (first := next(passed, None)) is None:
            return []
        self._surveys[op].try_on(first)
        return self._surveys[op].settle_basics(passed)


def lacking_ops(entries: Sequence[CaseEntry], result_of: ResultOf) -> tuple[str, ...]:
    """The ops that have only shipped cases, all of which the kernel declined."""
    listed = {e.op for e in entries if not e.shipped or result_of(e).status != "unsupported"}
    return tuple(op for op in dict.fromkeys(entry.op for entry in entries) if op not in listed)


def _are(ids: Sequence[str]) -> str:
    return f"{some_of(ids)} {'are' if len(ids) > 1 else 'is'}"


def met_only_upstream(entries: Sequence[CaseEntry], result_of: ResultOf) -> bool:
    """Whether nothing failed, and all that passed came from the upstream tests."""
    statuses = [(entry, result_of(entry).status) for entry in entries]
    passed = {entry.spec_sha256 for entry, status in statuses if status == "pass"}
    if not passed or any(status in FAILING for _, status in statuses):
        return False
    return passed <= {spec_hash(spec.path) for spec in shipped_specs("upstream")}
