"""Running implementations over cases."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from normcheck._bounds.error_model import REVISION, ErrorModel, parse_model
from normcheck._core.errors import NormcheckError, some_of
from normcheck._core.findings import Finding
from normcheck._core.outputs import Output, check_outputs, report_outputs
from normcheck._core.threads import using_threads
from normcheck._jobs import coverage
from normcheck._jobs.checker import Checker, Observer, Outcome, notes_on_lost_links
from normcheck._jobs.entries import CaseEntry, is_large
from normcheck._jobs.filters import filter_entries
from normcheck._jobs.implementations import (
    OWN_KERNELS,
    is_self_test,
    make_targets,
    runs_anywhere,
    source_files,
)
from normcheck._jobs.known import KNOWN_FAILURES_FILE, KnownFailures
from normcheck._jobs.parallel import count_cores, count_processes, form_team
from normcheck._jobs.project import find_project
from normcheck._jobs.recording import telling_flags, write_recording
from normcheck._jobs.selection import Selection, select
from normcheck._jobs.settings import Settings, flag_of
from normcheck._jobs.unread_scales import settled
from normcheck._jobs.watch import watching
from normcheck._judge.advice import Search, with_advice
from normcheck._judge.results import FAILING, CaseResult, Report
from normcheck._runners.adapter import Adapter
from normcheck._runners.launch import open_adapter
from normcheck._runners.recovery import OutOfReachError
from normcheck._runners.signatures import PLACEMENT
from normcheck._runners.target import Target
from normcheck._store.replacing import RESULT_FILE
from normcheck._store.writer import create

_SELF_TEST = (
    "This was a self-test: normcheck checked its own built-in kernels, not yours. "
    "Name yours with --impl."
)
_ONLY_UPSTREAM = (
    "Only the upstream tests were met, whose data and tolerances let common faults through. "
    "For a verdict to trust, run with --suite standard."
)
_NO_GUARDS = (
    "The standard suite tries nothing in place or with padded rows. "
    "If your kernel promises those, add --suite guards."
)


@dataclass(frozen=True)
class Run:
    """Settings that have been checked, with the cases and the implementations that they name."""

    settings: Settings
    selection: Selection
    targets: list[Target]
    model: ErrorModel
    known: Mapping[str, KnownFailures]  # by implementation

    def checker(self, target: Target, observe: Observer | None = None) -> Checker:
        by, known = self.settings, self.known[target.impl]
        recording = by.results is not None
        return Checker(
            target, self.model, by.require_all, known, recording, observe, on_slow=by.on_slow
        )

    def notes(self, target: Target, adapter: Adapter) -> list[str]:
        """What the user gave, and this implementation's run leaves aside."""
        notes = [*self.settings.for_impl(target.impl).notes, *self.selection.notes]
        idle = [f"{key}={value}" for key, value in target.options.items() if key not in PLACEMENT]
        if idle and not adapter.takes_options:
            notes.append(
                f"--impl-option {', '.join(idle)} had no effect, as no function of "
                f"{adapter.implementation.name} names the parameter `options`."
            )
        # With --op, the other ops' specs are not read at all.
        if not self.settings.op and (
            left := sorted(set(adapter.answered) - {e.id for e in self.selection.available} - {""})
        ):
            notes.append(f"Not judged, as no target has them: the answers to {some_of(left)}.")
        return notes


@contextmanager
def prepare(settings: Settings) -> Iterator[Run]:
    """Find every wrong use before any kernel runs."""
    model = parse_model(settings.allow, settings.tight, settings.assume)
    with select(settings) as selection:
        _check_files(settings, selection.inputs)
        targets = make_targets(settings, selection.entries)
        golden = find_project().golden
        if settings.results and settings.results.resolve().parent == golden.resolve():
            raise NormcheckError(
                f"--results: {settings.results} would be taken for a golden file later. "
                f"Choose a place outside {golden}/."
            )
        if settings.results and len(targets) > 1:
            raise NormcheckError(
                "--results holds one implementation's outputs. Run once for each --impl, "
                "then compare the files with `normcheck diff`."
            )
        known = {t.impl: _known_failures(settings.for_impl(t.impl)) for t in targets}
        yield Run(settings, selection, targets, model, known)


def _check_files(settings: Settings, case_files: Iterable[Path]) -> None:
    kinds = {"results": RESULT_FILE, "write_known_failures": KNOWN_FAILURES_FILE}
    outputs = report_outputs(vars(settings)) + [
        Output(flag_of(name), path, kind)
        for name, kind in kinds.items()
        if (path := getattr(settings, name))
    ]
    # The list of known failures is the one input that may be added to.
    known = None if _adds_to_its_list(settings) else settings.known_failures
    others = filter(None, [settings.config, known])
    check_outputs(outputs, [*case_files, *source_files(settings), *others])


def verify_target(
    run: Run,
    target: Target,
    advance: Callable[[], None] = lambda: None,
    observe: Observer | None = None,
) -> Report:
    settings, entries = run.settings, run.selection.entries
    # There is no advice for normcheck's own kernels.
    search = None if target.impl == OWN_KERNELS else Search()
    checker = replace(run.checker(target, observe), search=search, diagnose=False)
    # Several large cases at once would multiply the memory, so that has to be asked for.
    share_large = settings.jobs is not None and settings.results is None
    sizes = [e.elements if share_large or not is_large(e) else None for e in entries]
    processes = _count_processes(settings, target, [size for size in sizes if size])
    cores = count_cores(settings.jobs)
    results: dict[str, CaseResult] = {}
    with ExitStack() as stack:
        # Helpers come first, so that they inherit neither the kernel's pipes nor an open output.
        team = stack.enter_context(form_team(entries, sizes, processes, checker.start))
        with watching(settings.on_slow, f"the start of {target.name}"):
            adapter = stack.enter_context(open_adapter(target))
        stack.enter_context(using_threads(cores // processes if share_large else cores))
        keep = _keeper(run, adapter, stack)
        outcomes = team.results(partial(checker.check, adapter))
        for result in map(keep, settled(outcomes, checker, adapter, _kin(run, adapter))):
            results[result.case.id] = result
            advance()
        cases = tuple(results[entry.id] for entry in entries)
        plain = replace(checker, recording=False, observe=None, search=None)
        result_of = remembering(plain, adapter, results)
        covered = coverage.Coverage(settings, run.selection, adapter, run.model, result_of)
        own_test = target.impl == OWN_KERNELS and all(entry.shipped for entry in entries)
        mistakes = () if own_test else tuple(covered.mistakes())
        problems = (
            *covered.problems(),
            *coverage.own_cases_unsupported(settings, entries, result_of),
        )
        findings: tuple[Finding, ...] = ()
        try:
            unexcused = replace(plain, known=KnownFailures())
            findings = _findings(unexcused, adapter, entries, results)
        except OutOfReachError as error:
            problems += (f"Every case has its verdict, but the search for causes ended: {error}",)
        implementation = adapter.implementation
    notes = [*run.notes(target, adapter), *checker.known.notes(cases), *notes_on_lost_links(cases)]
    if is_self_test(settings):
        notes.append(_SELF_TEST)
    elif target.impl != OWN_KERNELS and coverage.met_only_upstream(entries, result_of):
        notes.append(_ONLY_UPSTREAM)
    elif (
        mistakes and run.selection.is_standard and "guards" not in map(str.casefold, settings.suite)
    ):
        notes.append(_NO_GUARDS)
    source = run.selection.source
    report = Report(
        implementation,
        source,
        cases,
        run.model,
        findings=findings,
        mistakes=mistakes,
        lacking_ops=coverage.lacking_ops(entries, result_of),
        problems=problems,
        notes=tuple(notes),
    )
    return with_advice(report) if search else report


def _findings(
    checker: Checker, adapter: Adapter, entries: Sequence[CaseEntry], results: dict[str, CaseResult]
) -> tuple[Finding, ...]:
    if not any(results[entry.id].status in FAILING for entry in entries):
        return ()
    from normcheck._jobs.experiments import Investigation  # slow to import

    return tuple(Investigation(checker, adapter, entries, results).findings())


def remembering(
    checker: Checker, adapter: Adapter, results: dict[str, CaseResult]
) -> coverage.ResultOf:
    """Look a case up in `results`, and check it if it is not there yet."""

    def result_of(entry: CaseEntry) -> CaseResult:
        if entry.id not in results:
            [(results[entry.id], _)] = checker.check(adapter, [entry])
        return results[entry.id]

    return result_of


def _kin(run: Run, adapter: Adapter) -> Sequence[CaseEntry]:
    """Also those of other shards and ids, so that a case gets the same verdict when run alone."""
    if not adapter.can_be_asked:
        return run.selection.entries
    return filter_entries(run.selection.available, run.settings.without("k", "case"))


def _count_processes(settings: Settings, target: Target, sizes: Sequence[int]) -> int:
    processes = count_processes(settings.jobs, sizes)
    alone = target.in_process or target.has_answered
    must_be_asked = settings.jobs is None and not runs_anywhere(target)
    return 1 if alone or must_be_asked else processes


def _keeper(run: Run, adapter: Adapter, stack: ExitStack) -> Callable[[Outcome], CaseResult]:
    """A function that writes an outcome to the result file, if any, and lets go of its tensors."""
    if run.settings.results is None:
        return lambda outcome: outcome[0]
    header = {
        "implementation": adapter.implementation.name,
        "versions": dict(adapter.implementation.versions),
        "device": adapter.implementation.device,
        "model": run.model.name,
        "source": run.selection.source,
        "bound": REVISION,
        "flags": telling_flags(run.settings),
    }
    file = stack.enter_context(create(run.settings.results, "results", header))

    def keep(outcome: Outcome) -> CaseResult:
        result, recording = outcome
        assert recording is not None
        write_recording(file, result, recording)
        return result

    return keep


def _adds_to_its_list(settings: Settings) -> bool:
    read, written = settings.known_failures, settings.write_known_failures
    return read is not None and written is not None and read.resolve() == written.resolve()


def _known_failures(settings: Settings) -> KnownFailures:
    return KnownFailures.for_run(settings.known_failures, settings.write_known_failures)
