"""Whether a run checked as much as it would seem to have."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice

from normcheck._bounds.error_model import ErrorModel
from normcheck._core.errors import some_of
from normcheck._jobs.entries import CaseEntry
from normcheck._jobs.ruling_out import Survey
from normcheck._jobs.selection import Selection
from normcheck._jobs.settings import Settings
from normcheck._judge.ranking import grouped
from normcheck._judge.results import FAILING, CaseResult, RuledOut
from normcheck._runners.adapter import Adapter
from normcheck._spec.suites import spec_hash, suite_paths

ResultOf = Callable[[CaseEntry], CaseResult]
_RAN = ("pass", "fail", "error", "known", "inconclusive")


class Coverage:
    """`result_of` may run a case, so each check asks only until it has its answer."""

    def __init__(
        self,
        settings: Settings,
        selection: Selection,
        adapter: Adapter,
        model: ErrorModel,
        result_of: ResultOf,
    ) -> None:
        self._settings, self._selection, self._adapter = settings, selection, adapter
        self._result_of = result_of
        # Whether an op was checked does not depend on how its cases were dealt to shards.
        self._by_op = grouped([*selection.entries, *selection.other_shards], lambda e: e.op)
        self._surveys: dict[str, Survey] = defaultdict(partial(Survey, model, result_of))

    def mistakes(self) -> Iterator[RuledOut]:
        """For each op of which some cases passed and none failed. This asks for every result."""
        for op, entries in grouped(self._selection.entries, lambda entry: entry.op).items():
            passed = list(self._with_status(entries, "pass"))
            if passed and not any(self._with_status(entries, "fail", "error")):
                yield self._surveys[op].of(passed)

    def problems(self) -> Iterator[str]:
        entries, least = self._selection.entries, self._settings.min_passed or 0
        if not any(self._with_status(entries, "pass", "fail", "error")):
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
            elif op in named or op in self._adapter.functions:
                why = "was named by --op" if op in named else "has a function"
                yield (
                    f"{op} {why}, but every selected case of it is unsupported, "
                    f"the first because: {self._result_of(cases[0]).reason}"
                )

    def _with_status(self, entries: Iterable[CaseEntry], *wanted: str) -> Iterator[CaseEntry]:
        return (entry for entry in entries if self._result_of(entry).status in wanted)

    def _inconclusive(self, op: str, cases: Sequence[CaseEntry]) -> list[str]:
        if any(self._with_status(cases, "pass", "fail", "error", "known")):
            return []
        reason = self._result_of(next(self._with_status(cases, "inconclusive"))).reason
        return [f"Every case of {op} that ran is inconclusive, the first because: {reason}"]

    def _declined(self, op: str, cases: Sequence[CaseEntry]) -> Iterator[str]:
        by_promise = defaultdict(list)
        if (signature := self._adapter.functions.get(op)) and signature.supports:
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
            reason = self._result_of(next(self._with_status(cases, "unsupported"))).reason
            yield (
                f"The kernel declined so much of {op} that the rest would pass even if "
                f"{basics[0]}. Let it take more cases; it declined the first because: {reason}"
            )

    def _open_basics(self, op: str, cases: Sequence[CaseEntry]) -> list[str]:
        """The basic mistakes that are not ruled out, where only the kernel can be to blame."""
        by = self._settings
        if not self._selection.is_standard or by.k or by.case or by.skip or by.max_elements:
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
    listed = {e.op for e in entries if not e.shipped or result_of(e).status != "unsupported"}
    return tuple(op for op in dict.fromkeys(entry.op for entry in entries) if op not in listed)


def own_cases_unsupported(
    settings: Settings, entries: Sequence[CaseEntry], result_of: ResultOf
) -> Iterator[str]:
    own = (entry for entry in entries if not entry.shipped)
    ids = [entry.id for entry in own if result_of(entry).status == "unsupported"]
    if ids and not settings.allow_unsupported:
        verb = "are" if len(ids) > 1 else "is"
        yield (
            f"Of your own cases, {some_of(ids)} {verb} unsupported, and so not checked. "
            "Support them, filter them out, or pass --allow-unsupported."
        )


def met_only_upstream(entries: Sequence[CaseEntry], result_of: ResultOf) -> bool:
    """Whether nothing failed, and all that passed came from the upstream tests."""
    statuses = [(entry, result_of(entry).status) for entry in entries]
    passed = {entry.spec_sha256 for entry, status in statuses if status == "pass"}
    if not passed or any(status in FAILING for _, status in statuses):
        return False
    return passed <= {spec_hash(path) for path in suite_paths("upstream")}
