"""Running implementations over cases."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from normcheck._bounds.error_model import REVISION, parse_model
from normcheck._core.errors import NormcheckError
from normcheck._core.machine import using_threads
from normcheck._core.outputs import Output, check_outputs, report_outputs
from normcheck._jobs.checker import Observer, Outcome
from normcheck._jobs.entries import is_large
from normcheck._jobs.implementations import (
    OWN_KERNELS,
    Greeting,
    make_targets,
    runs_anywhere,
    source_files,
)
from normcheck._jobs.known import KNOWN_FAILURES_FILE, KnownFailures
from normcheck._jobs.parallel import count_cores, count_processes, form_team
from normcheck._jobs.project import find_project
from normcheck._jobs.recording import telling_flags, write_recording
from normcheck._jobs.selection import select
from normcheck._jobs.settings import Settings, flag_of
from normcheck._jobs.verification import KernelVerification, Run, error_model
from normcheck._jobs.watch import watching
from normcheck._judge.advice import Search, with_advice
from normcheck._judge.results import CaseResult, Report
from normcheck._runners.adapter import Adapter
from normcheck._runners.launch import open_adapter
from normcheck._runners.target import Target
from normcheck._store.replacing import RESULT_FILE
from normcheck._store.tensors import LARGE_TENSOR
from normcheck._store.writer import create


@contextmanager
def prepare(settings: Settings, greet: bool = False) -> Iterator[Run]:
    """Select the cases and the implementations, and refuse every wrong use before a case runs.

    With `greet`, the kernels may be asked for their ops. Those in `Run.started` are then running.
    """
    # A mistyped value is refused before the cases are planned. Op names in it need those cases.
    parse_model(settings.allow, settings.tight, settings.assume, str)
    with ExitStack() as stack:
        greeting = Greeting(settings, stack)
        selection = stack.enter_context(select(settings, greeting.lacking if greet else None))
        model = error_model(settings, selection)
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
        yield Run(settings, selection, targets, model, known, greeting.adapters)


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
    advises: bool = True,
) -> Report:
    """Check every selected case, on as many cores as pay, and close the run.

    If it `advises`, it derives further bounds, to find the strictest assumptions that are met.
    """
    settings, entries = run.settings, run.selection.entries
    # There is no advice for normcheck's own kernels.
    search = Search() if advises and target.impl != OWN_KERNELS else None
    recording = settings.results is not None
    checker = replace(
        run.checker(target),
        recording=recording,
        observe=observe,
        search=search,
        examines_above=LARGE_TENSOR,
        ranks=settings.json is not None,
    )
    # Several large cases at once would multiply the memory, so that has to be asked for.
    share_large = settings.jobs is not None and settings.results is None
    sizes = [e.elements if share_large or not is_large(e) else None for e in entries]
    processes = _count_processes(settings, target, [size for size in sizes if size])
    cores = count_cores(settings.jobs)
    with ExitStack() as stack:
        # Helpers come first, so that they inherit neither the kernel's pipes nor an open output.
        started = run.started.get(target.impl)
        if started and processes > 1:
            started.restart()
        team = stack.enter_context(
            form_team(entries, sizes, processes, partial(checker.start, target))
        )
        with watching(settings.on_slow, f"the start of {target.name}"):
            adapter = started or stack.enter_context(open_adapter(target))
        stack.enter_context(using_threads(cores // processes if share_large else cores))
        keep = _keeper(run, adapter, stack)
        verification = KernelVerification(run, target, adapter)
        outcomes = team.results(partial(checker.check, adapter))
        for entry, outcome in zip(entries, outcomes, strict=True):
            verification.results[entry] = keep(outcome)
            advance()
        report = verification.report()
    return with_advice(report) if search else report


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
