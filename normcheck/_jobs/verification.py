"""The one path to a verdict: an object that holds an implementation's results and closes its run.

The command line, `verify`, pytest and `fuzz` have a kernel to call, and get a `KernelVerification`
from their `Run`. `check_model` holds the outputs already, and adds them to a plain `Verification`.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from importlib import import_module
from itertools import islice
from typing import TYPE_CHECKING

from normcheck._bounds.error_model import ErrorModel
from normcheck._core.case import CaseData
from normcheck._core.dtypes import Array
from normcheck._core.errors import some_of
from normcheck._core.findings import Finding
from normcheck._core.keywords import as_typed
from normcheck._jobs.checker import Checker, ask, watching
from normcheck._jobs.entries import CaseEntry
from normcheck._jobs.implementations import OWN_KERNELS, is_self_test
from normcheck._jobs.known import KnownFailures
from normcheck._jobs.selection import Selection
from normcheck._jobs.settings import Settings
from normcheck._judge.results import FAILING, CaseResult, Implementation, Report, RuledOut, grouped
from normcheck._runners.adapter import Adapter
from normcheck._runners.channels import OutOfReachError
from normcheck._runners.launch import is_built_in, open_adapter
from normcheck._runners.needs import promises_needed
from normcheck._runners.signatures import PLACEMENT, Signature, intended_name
from normcheck._runners.target import Answer, Target
from normcheck._runners.worker import EVERY_OPTION
from normcheck._spec.suites import shipped_specs, spec_hash

if TYPE_CHECKING:
    from normcheck._diagnose.lab import Call, Subject
    from normcheck._diagnose.trials import Survey

_DECIDED = ("pass", *FAILING, "known")
_RAN = (*_DECIDED, "inconclusive")


@dataclass
class Verification:
    """The results of one implementation, and the rules by which they become a verdict.

    A run has failed if a case has. Otherwise it is incomplete, with status 2, if it has a
    *problem*: a reason why it checked less than it would seem to. Under pytest or in a shard, a
    case may have to run for its result, so each rule asks for results only until it has its answer.
    """

    settings: Settings
    selection: Selection
    checker: Checker
    results: dict[CaseEntry, CaseResult] = field(default_factory=dict)
    functions: Mapping[str, Signature] = field(default_factory=dict)  # the user's, by op
    if_empty: str = "No case was selected."  # the problem of a run that has no case

    def add(
        self, data: CaseData, outputs: Mapping[str, Array], gives: Collection[str]
    ) -> CaseResult:
        """Check a case whose outputs exist already. Its tensors are not kept."""
        bare = CaseData(data.case, inputs={})
        self.selection.entries.append(entry := CaseEntry.of(bare, lambda: bare))
        self.results[entry] = self.checker.check_given(data, outputs, gives)
        return self.results[entry]

    def close(self, implementation: Implementation) -> Report:
        """Find the problems of the run and the causes of its failures, and give the report."""
        entries = self.selection.entries
        cases = tuple(self.results[entry] for entry in entries)
        problems = [*self.problems_of_whole(), *self.problems_of_own(entries)]
        findings: Sequence[Finding] = ()
        try:
            if any(self._with_status(entries, *FAILING)):
                findings = self._findings()
        except OutOfReachError as error:
            problems.append(f"Every case has its verdict, but the search for causes ended: {error}")
        # The report lists no case of an op that the kernel lacks. So an op with a case of the
        # user's own does not count as lacking, and neither does one with a case that ran.
        listed = {e.op for e in entries if not e.shipped or self.results[e].status != "unsupported"}
        ops = dict.fromkeys([*(entry.op for entry in entries), *self.selection.lacking_ops])
        return Report(
            implementation,
            self.selection.source,
            cases,
            self.checker.model,
            findings=tuple(findings),
            lacking_ops=tuple(op for op in ops if op not in listed),
            problems=tuple(problems),
        )

    def problems_of_whole(self) -> Iterator[str]:
        """Why the run as a whole, or one of its ops, proves less than it would seem to."""
        entries, least = self.selection.entries, self.settings.min_passed or 0
        if not entries:
            yield self.if_empty
        elif not any(self._with_status(entries, "pass", *FAILING)):
            statuses = sorted({self.results[entry].status for entry in entries})
            yield f"No case passed: every selected case is {' or '.join(statuses)}."
        elif (passed := len(list(islice(self._with_status(entries, "pass"), least)))) < least:
            yield f"Only {passed:,} of the cases passed, and --min-passed asks for {least:,}."
        named, by_op = self.selection.named_ops, grouped(self._of_all_shards, lambda e: e.op)
        for op in sorted(named - by_op.keys()):
            yield f"--op {op} selects no case, so {op} was not checked."
        for op, cases in sorted(by_op.items()):
            if any(self._with_status(cases, *_DECIDED)):
                yield from self._declared_but_declined(op, cases)
                yield from self._declined_too_much(op, cases)
            elif first := next(self._with_status(cases, "inconclusive"), None):
                yield f"Every case of {op} that ran is inconclusive, {self._because(first)}"
            elif op in named or op in self.functions:
                why = "was named by --op" if op in named else "has a function"
                because = self._because(cases[0])
                yield f"{op} {why}, but every selected case of it is unsupported, {because}"

    def problems_of_own(self, entries: Iterable[CaseEntry]) -> Iterator[str]:
        """Why those of these cases that the user wrote were not checked."""
        own = [entry for entry in entries if not entry.shipped]
        unsupported = list(self._with_status(own, "unsupported"))
        if unsupported and not self.settings.allow_unsupported:
            yield (
                f"Of your own cases, {_are(unsupported)} unsupported, and so not checked. "
                f"Support them, filter them out, or pass {as_typed('allow_unsupported')}."
            )
        if self.settings.allow_inconclusive:
            return
        inconclusive = self._with_status(own, "inconclusive")
        undecided = [entry for entry in inconclusive if not self._is_family_conclusive(entry)]
        # One whose output would fail under an assumption is the one to name.
        undecided.sort(key=lambda entry: not _would_fail(self.results[entry]))
        if undecided:
            yield (
                f"Of your own cases, {_are(undecided)} inconclusive, and so not checked: "
                f"{self.results[undecided[0]].reason}. "
                f"To accept that, pass {as_typed('allow_inconclusive')}."
            )

    def _with_status(self, entries: Iterable[CaseEntry], *wanted: str) -> Iterator[CaseEntry]:
        return (entry for entry in entries if self.results[entry].status in wanted)

    def _because(self, first: CaseEntry) -> str:
        return f"the first because: {self.results[first].reason}"

    @property
    def _of_all_shards(self) -> list[CaseEntry]:
        """What was checked does not depend on how the cases were dealt to shards."""
        return [*self.selection.entries, *self.selection.other_shards]

    @cached_property
    def _families(self) -> dict[str, list[CaseEntry]]:
        return grouped(self._of_all_shards, lambda entry: entry.family)

    @cached_property
    def _surveys(self) -> "dict[str, Survey[CaseEntry]]":
        from normcheck._diagnose.trials import Survey

        return defaultdict(partial(Survey, self.checker.model, self.results.__getitem__))

    def _is_family_conclusive(self, entry: CaseEntry) -> bool:
        """Whether over half of the cases that `data: hard` made with this one are conclusive."""
        ran = list(self._with_status(self._families[entry.family], *_RAN))
        return 2 * len(list(self._with_status(ran, "inconclusive"))) < len(ran)

    def _declared_but_declined(self, op: str, cases: Sequence[CaseEntry]) -> Iterator[str]:
        """Name each dtype and layout in a function's `supports` of which no case ran."""
        by_claim = defaultdict(list)
        if (signature := self.functions.get(op)) and signature.supports:
            for entry in cases:
                for claim in signature.support_tested_by(entry.case):
                    by_claim[claim].append(entry)
        for claim, testing in by_claim.items():
            if not any(self._with_status(testing, *_RAN)):
                yield (
                    f"{op}.supports declares the {claim}, but every selected case of it was "
                    f"declined, {self._because(testing[0])}"
                )

    def _declined_too_much(self, op: str, cases: Sequence[CaseEntry]) -> Iterator[str]:
        """Say if the cases that passed would not show a basic mistake, such as a missing root.

        That counts only on the whole standard suite. With a filter, it may be the user who left
        out the cases that would, and not the kernel. Nor does it count for an op that fails, whose
        few passes are few for that reason.
        """
        settings = self.settings
        is_filtered = settings.k or settings.case or settings.skip or settings.max_elements
        # To look for a declined case in other shards would run them all, where there is none.
        of_this_shard = [entry for entry in self.selection.entries if entry.op == op]
        declined = self._with_status(of_this_shard, "unsupported")
        passed = self._with_status(cases, "pass")
        if is_filtered or not (self.selection.is_standard and any(declined)):
            return
        if any(self._with_status(of_this_shard, "fail")):
            return
        if first := next(passed, None):
            self._surveys[op].try_on(first)
        if basics := self._surveys[op].settle_basics(passed):
            reasons = (self.results[e].reason for e in self._with_status(cases, "unsupported"))
            [(reason, _)] = Counter(reasons).most_common(1)
            yield (
                f"The kernel declined so much of {op} that the rest would pass even if "
                f"{basics[0]}. Let it take more cases; it declined most because: {reason}"
            )

    def _findings(self) -> Sequence[Finding]:
        from normcheck._diagnose.causes import conclude

        # The cases need not share their code, so one that passes says nothing of one that fails.
        return conclude([result for result in self.results.values() if result.status == "fail"])


def _would_fail(result: CaseResult) -> bool:
    return result.indecision is not None and result.indecision.would_fail


def _are(entries: Sequence[CaseEntry]) -> str:
    return f"{some_of(entry.id for entry in entries)} {'are' if len(entries) > 1 else 'is'}"


class _ResultsOnDemand(dict[CaseEntry, CaseResult]):
    """Results by case, which calls the kernel for one that it does not have yet."""

    def __init__(self, checker: Checker, adapter: Adapter) -> None:
        self._checker, self._adapter = checker, adapter

    def __missing__(self, entry: CaseEntry) -> CaseResult:
        [(self[entry], _)] = self._checker.check(self._adapter, [entry])
        return self[entry]


class KernelVerification(Verification):
    """A verification that calls the kernel for any result that it does not have yet."""

    def __init__(self, run: "Run", target: Target, adapter: Adapter) -> None:
        checker = run.checker(target)
        results = _ResultsOnDemand(checker, adapter)
        super().__init__(run.settings, run.selection, checker, results, adapter.functions)
        self.target, self.adapter = target, adapter

    def report(self) -> Report:
        """Close the run, and say also what a pass rules out and what else is worth knowing."""
        entries, is_ours = self.selection.entries, self.target.impl == OWN_KERNELS
        is_own_test = is_ours and all(entry.shipped for entry in entries)
        mistakes = () if is_own_test else tuple(self._ruled_out())
        report = self.close(self.adapter.implementation)
        _, notes_on_options = self.unread_options(entries)
        notes = [*self.notes_on_settings(), *notes_on_options]
        notes += self.checker.known.notes(report.cases)
        if retried := [result.case.id for result in report.cases if result.retried]:
            verb = "were" if len(retried) > 1 else "was"
            notes.append(
                f"The link to the kernel was lost in {some_of(retried)}, which {verb} run again."
            )
        if is_self_test(self.settings):
            notes.append(
                "This was a self-test: normcheck checked its own built-in kernels, not yours. "
                "Name yours with --impl."
            )
        elif not is_ours and self._met_only_upstream():
            notes.append(
                "Only the upstream tests were met, whose data and tolerances let common faults "
                "through. For a verdict to trust, run with --suite standard."
            )
        elif mistakes and not is_built_in(self.target.impl) and (left := self._unpromised()):
            notes.append(
                "Some kinds of case were left out, as the kernel does not promise them: "
                f"{', '.join(sorted(left))}. To get one, name it in the function's list "
                "`promises`, or in NORMCHECK_PROMISES in C."
            )
        return replace(report, mistakes=mistakes, notes=tuple(notes))

    def problems_of_whole(self) -> Iterator[str]:
        yield from super().problems_of_whole()
        problems, _ = self.unread_options(self.selection.entries)
        yield from problems

    def problems_of_part(self, entries: list[CaseEntry]) -> list[str]:
        """As `problems_of_whole`, for some of the cases. --op and --min-passed speak of all."""
        settings, part = self.settings.without("min_passed"), Selection("", entries=entries)
        of_part = Verification(settings, part, self.checker, self.results, self.functions)
        problems, _ = self.unread_options(entries)
        return [*of_part.problems_of_whole(), *problems]

    def notes_on_settings(self) -> Iterator[str]:
        """Notes on the settings, files and answers that the user gave and this run did not use."""
        yield from self.settings.for_impl(self.target.impl).notes
        yield from self.selection.notes
        if self.target.timeout and self.target.in_process:
            yield "--timeout had no effect, as a kernel under --in-process has no time limit."
        # With --op, the other ops' specs are not read at all.
        if self.adapter.answered and not self.settings.op:
            # A dump names a case by the two parts of its id: the spec's stem, or the rest.
            ids = (entry.id for entry in self.selection.available)
            names = {"", *(name for id in ids for name in (id, *id.split("/", 1)))}
            if left := sorted(set(self.adapter.answered) - names):
                yield f"Not judged, as no target has them: the answers to {some_of(left)}."

    def unread_options(self, entries: Iterable[CaseEntry]) -> tuple[list[str], list[str]]:
        """Problems and notes on the keys of --impl-option that the kernel has not asked for.

        If the user gave `tiel` and the kernel looked for `tile`, that is a problem. Any other key
        gets a note, as it may be meant for another --impl or for cases that did not run.
        """
        options, name = self.target.options, self.adapter.implementation.name
        keys = [key for key in options if key not in PLACEMENT]
        if keys and not self.adapter.takes_options:
            idle = ", ".join(f"{key}={options[key]}" for key in keys)
            why = f"no function of {name} names the parameter `options`"
            return [], [f"--impl-option {idle} had no effect, as {why}."]
        if not keys or (asked := self._options_asked(keys, entries)) is None:
            return [], []
        lacking = sorted(asked - options.keys() - {EVERY_OPTION})
        problems, notes = [], []
        for key in (key for key in keys if key not in asked):
            never = f"{name} never asked for --impl-option {key}"
            if meant := intended_name(key, lacking):
                problems.append(f"{never}, but for {meant}, and so ran without it. Write {meant}.")
            elif EVERY_OPTION not in asked:
                others = f" It asked for {', '.join(lacking)}." if lacking else ""
                notes.append(f"{never}, which so had no effect.{others}")
        return problems, notes

    def _options_asked(
        self, keys: list[str], entries: Iterable[CaseEntry]
    ) -> frozenset[str] | None:
        """The keys that the kernel asked for in any of its processes; None if it does not tell."""
        asked = self.adapter.options_asked
        for result in (self.results[entry] for entry in entries):
            if result.options_asked is not None:
                asked = result.options_asked.union(asked or ())
            # A kernel that has passed a case without telling never will.
            if (asked and asked.issuperset(keys)) or (asked is None and result.status == "pass"):
                break
        return asked

    def subject(self, known: KnownFailures) -> "Subject":
        """The kernel as experiments see it: called and judged as the cases of the run are."""
        from normcheck._diagnose.lab import Subject

        adapter, on_slow = self.adapter, self.checker.on_slow
        checker = replace(self.checker, known=known, examines_above=math.inf)

        def call_kernel(call: "Call", data: CaseData) -> Answer:
            # A probe's id is costly, so it is made only when it is printed.
            with watching(on_slow and (lambda _, seconds: on_slow(call.id, seconds))):
                return ask(adapter, adapter.request(data, call.shipped), checker.model)

        def verdict(call: "Call", data: CaseData, answer: Answer, model: ErrorModel) -> CaseResult:
            return replace(checker, model=model).verdict(data, answer, call.shipped)

        # The user's filters keep an experiment from changing these.
        pinned = frozenset(name for name in ("dtype", "layout") if getattr(self.settings, name))
        return Subject(adapter, checker.model, call_kernel, verdict, pinned)

    def _findings(self) -> Sequence[Finding]:
        from normcheck._diagnose.investigation import investigate

        entries, subject = self.selection.entries, self.subject(KnownFailures())
        return investigate(subject, {entry: self.results[entry] for entry in entries})

    def _ruled_out(self) -> Iterator[RuledOut]:
        for op, entries in grouped(self.selection.entries, lambda entry: entry.op).items():
            passed = list(self._with_status(entries, "pass"))
            if passed and not any(self._with_status(entries, *FAILING)):
                yield self._surveys[op].of(passed)

    def _met_only_upstream(self) -> bool:
        """Whether nothing failed, and all that passed came from the upstream tests."""
        entries = self.selection.entries
        passed = {entry.spec_sha256 for entry in self._with_status(entries, "pass")}
        if not passed or any(self._with_status(entries, *FAILING)):
            return False
        return passed <= {spec_hash(spec.path) for spec in shipped_specs("upstream")}

    def _unpromised(self) -> set[str]:
        """The promises that would bring a kernel more cases of the dtypes and layouts it takes.

        A kernel that makes any promise knows of them, and is told of none.
        """
        if self.adapter.promises:
            return set()
        by_form = grouped(self.results, lambda entry: (entry.op, entry.dtype, entry.layout))
        taken = (entries for entries in by_form.values() if any(self._with_status(entries, *_RAN)))
        cases = (self.results[entry].case for entries in taken for entry in entries)
        return {name for case in cases for name in promises_needed(case)}


@dataclass(frozen=True)
class Run:
    """Settings that have been checked, with the cases and the implementations that they name."""

    settings: Settings
    selection: Selection
    targets: list[Target]
    model: ErrorModel
    known: Mapping[str, KnownFailures]  # by implementation
    greeted: Mapping[str, Adapter]  # those that were asked for their ops, and so are running

    def checker(self, target: Target) -> Checker:
        settings = self.settings
        return Checker(self.model, settings.require_all, self.known[target.impl], settings.on_slow)

    @contextmanager
    def verifying(self, target: Target) -> Iterator[KernelVerification]:
        """Have the implementation running for the block."""
        with ExitStack() as stack:
            adapter = self.greeted.get(target.impl)
            adapter = adapter or start_kernel(target, self.settings, stack, "_diagnose.trials")
            yield KernelVerification(self, target, adapter)


def start_kernel(target: Target, settings: Settings, stack: ExitStack, needed_next: str) -> Adapter:
    """Start an implementation, and use the wait for it to import the module that is needed next."""
    meanwhile = partial(import_module, f"normcheck.{needed_next}")
    with watching(settings.on_slow, f"the start of {target.name}"):
        return stack.enter_context(open_adapter(target, meanwhile))
