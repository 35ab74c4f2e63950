"""The one path to a verdict: an object that checks an implementation's cases and closes its run.

Every front end goes through it. The command line, `verify`, pytest and `fuzz` have a kernel to
call, and use a `KernelVerification`. `check_model` and `assert_correct` hold the outputs already,
and hand them to a plain `Verification`.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from normcheck._bounds.error_model import ErrorModel, parse_model
from normcheck._core.case import CaseData
from normcheck._core.dtypes import Array
from normcheck._core.errors import some_of
from normcheck._core.findings import Finding
from normcheck._diagnose import conclude
from normcheck._jobs import coverage
from normcheck._jobs.checker import Checker
from normcheck._jobs.entries import CaseEntry, GivenEntry
from normcheck._jobs.implementations import OWN_KERNELS, UnreadOptions, is_self_test, unread_options
from normcheck._jobs.known import KnownFailures
from normcheck._jobs.selection import Selection
from normcheck._jobs.settings import Settings
from normcheck._judge.results import FAILING, CaseResult, Implementation, Report
from normcheck._ops import find_op, op_name
from normcheck._runners.adapter import Adapter
from normcheck._runners.channels import OutOfReachError
from normcheck._runners.contract import Contract
from normcheck._runners.launch import is_built_in
from normcheck._runners.needs import promises_needed
from normcheck._runners.signatures import Signature
from normcheck._runners.target import Answer, Target

_SELF_TEST = (
    "This was a self-test: normcheck checked its own built-in kernels, not yours. "
    "Name yours with --impl."
)
_ONLY_UPSTREAM = (
    "Only the upstream tests were met, whose data and tolerances let common faults through. "
    "For a verdict to trust, run with --suite standard."
)
_UNPROMISED = (
    "Left out, as the kernel does not promise them: {}. See `promises`, or NORMCHECK_PROMISES in C."
)


@dataclass(frozen=True)
class Run:
    """Settings that have been checked, with the cases and the implementations that they name."""

    settings: Settings
    selection: Selection
    targets: list[Target]
    model: ErrorModel
    known: Mapping[str, KnownFailures]  # by implementation
    started: dict[str, Adapter] = field(default_factory=dict)  # those that were asked for their ops

    def checker(self, target: Target) -> Checker:
        settings, known = self.settings, self.known[target.impl]
        return Checker(self.model, settings.require_all, known, on_slow=settings.on_slow)


def error_model(settings: Settings, selection: Selection) -> ErrorModel:
    """A flag must name an op that exists. A TOML file may also name those of other runs' specs."""

    def known_name(op: str) -> str:
        if any(entry.op == op for entry in selection.available):
            return op
        named_in_file = (
            str(getattr(settings, n)) for n in settings.from_file & {"allow", "assume"}
        )
        if find_op(op) or not any(op in entries for entries in named_in_file):
            return op_name(op)
        selection.notes.append(f"{settings.config} names the op {op}, which no case here has.")
        return op

    return parse_model(settings.allow, settings.tight, settings.assume, known_name)


class _ResultsOnDemand(dict[CaseEntry, CaseResult]):
    """Results by case, which calls the kernel for one that it does not have yet."""

    def __init__(self, checker: Checker, adapter: Adapter) -> None:
        self._checker, self._adapter = checker, adapter

    def __missing__(self, entry: CaseEntry) -> CaseResult:
        [(self[entry], _)] = self._checker.check(self._adapter, [entry])
        return self[entry]


class Verification:
    """The results of one implementation, and the rules by which they become a verdict.

    A run has failed if a case has. Otherwise it is incomplete if it has a problem, of its own
    cases or as a whole. pytest asks for the two kinds in separate tests, and `close` for both.
    """

    def __init__(self, settings: Settings, selection: Selection, checker: Checker) -> None:
        self.settings, self.selection, self.checker = settings, selection, checker
        self.results: dict[CaseEntry, CaseResult] = {}
        self._functions: Mapping[str, Signature] = {}

    @cached_property
    def _coverage(self) -> coverage.Coverage:
        return self._coverage_of(self.settings, self.selection)

    def _coverage_of(self, settings: Settings, selection: Selection) -> coverage.Coverage:
        # With a method of this object, a cycle would keep the cases' tensors until a collection.
        result_of = self.results.__getitem__
        return coverage.Coverage(
            settings, selection, self._functions, self.checker.model, result_of
        )

    def add(
        self, data: CaseData, outputs: Mapping[str, Array], gives: Collection[str]
    ) -> CaseResult:
        """Check a case whose outputs exist already. Outputs that `gives` leaves out may lack."""
        entry = GivenEntry(data.case)
        answer = Answer("ok", outputs, contract=Contract(tuple(gives)))
        self.selection.entries.append(entry)
        self.results[entry] = self.checker.verdict(data, answer, entry.shipped)
        return self.results[entry]

    def result_of(self, entry: CaseEntry) -> CaseResult:
        return self.results[entry]

    def problems_of_own(self, entries: Sequence[CaseEntry]) -> list[str]:
        """Why those of these cases that the user wrote were not checked."""
        return [*self._coverage.own_unsupported(entries), *self._coverage.own_undecided(entries)]

    def problems_of_whole(self) -> list[str]:
        """Why the run as a whole checked less than it would seem to."""
        return list(self._coverage.problems())

    def close(self, implementation: Implementation) -> Report:
        entries = self.selection.entries
        cases = tuple(map(self.result_of, entries))
        problems = [*self.problems_of_whole(), *self.problems_of_own(entries)]
        findings: Sequence[Finding] = ()
        try:
            if any(result.status in FAILING for result in cases):
                findings = self._findings()
        except OutOfReachError as error:
            problems.append(f"Every case has its verdict, but the search for causes ended: {error}")
        return Report(
            implementation,
            self.selection.source,
            cases,
            self.checker.model,
            findings=tuple(findings),
            lacking_ops=(
                *coverage.lacking_ops(entries, self.result_of),
                *self.selection.lacking_ops,
            ),
            problems=tuple(problems),
        )

    def _findings(self) -> Sequence[Finding]:
        # The cases need not share their code, so one that passes says nothing of one that fails.
        return conclude([result for result in self.results.values() if result.status == "fail"])


class KernelVerification(Verification):
    """A verification that calls the kernel for any result that it does not have yet."""

    def __init__(self, run: Run, target: Target, adapter: Adapter) -> None:
        super().__init__(run.settings, run.selection, run.checker(target))
        self.target, self.adapter = target, adapter
        self.results = _ResultsOnDemand(self.checker, adapter)
        self._functions = adapter.functions

    def problems_of_whole(self) -> list[str]:
        return [*super().problems_of_whole(), *self.unread_options(self.selection.entries).problems]

    def problems_of_part(self, entries: list[CaseEntry]) -> list[str]:
        """As `problems_of_whole`, for some of the cases. --op and --min-passed speak of all."""
        settings = self.settings.without("op", "min_passed")
        part = Selection(self.selection.source, entries)
        return list(self._coverage_of(settings, part).problems())

    def unread_options(self, entries: Iterable[CaseEntry]) -> UnreadOptions:
        """The keys of --impl-option that the kernel has not asked for, so far or in these cases."""
        return unread_options(self.target, self.adapter, map(self.result_of, entries))

    def notes_on_settings(self) -> Iterator[str]:
        """Notes on the settings, files and answers that the user gave and this run did not use."""
        target, answered = self.target, set(self.adapter.answered)
        yield from self.settings.for_impl(target.impl).notes
        yield from self.selection.notes
        if target.timeout and target.in_process:
            yield "--timeout had no effect, as a kernel under --in-process has no time limit."
        # With --op, the other ops' specs are not read at all.
        if answered and not self.settings.op:
            # A dump names a case by the two parts of its id: the spec's stem, or the rest.
            ids = (entry.id for entry in self.selection.available)
            names = {"", *(name for id in ids for name in (id, *id.split("/", 1)))}
            if left := sorted(answered - names):
                yield f"Not judged, as no target has them: the answers to {some_of(left)}."

    def report(self) -> Report:
        """Close the run, and say also what a pass rules out and what else is worth knowing."""
        entries, is_ours = self.selection.entries, self.target.impl == OWN_KERNELS
        is_own_test = is_ours and all(entry.shipped for entry in entries)
        mistakes = () if is_own_test else tuple(self._coverage.mistakes())
        report = self.close(self.adapter.implementation)
        notes = [
            *self.notes_on_settings(),
            *self.unread_options(entries).notes,
            *self.checker.known.notes(report.cases),
        ]
        if retried := [result.case.id for result in report.cases if result.retried]:
            verb = "were" if len(retried) > 1 else "was"
            notes.append(
                f"The link to the kernel was lost in {some_of(retried)}, which {verb} run again."
            )
        if is_self_test(self.settings):
            notes.append(_SELF_TEST)
        elif not is_ours and coverage.met_only_upstream(entries, self.result_of):
            notes.append(_ONLY_UPSTREAM)
        elif mistakes and not is_built_in(self.target.impl) and (left := self._unpromised()):
            notes.append(_UNPROMISED.format(", ".join(left)))
        return replace(report, mistakes=mistakes, notes=tuple(notes))

    def _unpromised(self) -> list[str]:
        """For a kernel that makes no promise: those that cases of its types and layouts need."""
        taken: set[tuple[str, str, str]] = set()
        wanted: dict[tuple[str, str, str], set[str]] = defaultdict(set)
        for entry, result in self.results.items():
            if result.status != "unsupported":
                taken.add((entry.op, entry.dtype, entry.layout))
            wanted[entry.op, entry.dtype, entry.layout].update(promises_needed(result.case))
        made = self.adapter.promises
        return [] if made else sorted({name for form in taken for name in wanted[form]})

    def _findings(self) -> Sequence[Finding]:
        from normcheck._diagnose.investigation import investigate  # a pass does not need it

        subject = replace(self.checker, known=KnownFailures()).subject(self.adapter, self.pinned)
        return investigate(subject, {e: self.result_of(e) for e in self.selection.entries})

    @property
    def pinned(self) -> frozenset[str]:
        """What the user's filters keep an experiment from changing."""
        return frozenset(name for name in ("dtype", "layout") if getattr(self.settings, name))
