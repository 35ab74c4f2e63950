"""Running implementations over cases: `prepare` checks the settings, and `verify_target` runs."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial

from normcheck._bounds.error_model import ErrorModel, parse_model
from normcheck._core.errors import NormcheckError
from normcheck._core.machine import using_threads
from normcheck._core.output_files import OutputFile, check_outputs, report_outputs
from normcheck._jobs import implementations
from normcheck._jobs.checker import Checker, Observer, Outcome
from normcheck._jobs.config import find_project
from normcheck._jobs.entries import CaseEntry
from normcheck._jobs.implementations import OWN_KERNELS, make_targets
from normcheck._jobs.known import KNOWN_FAILURES_FILE, KnownFailures, adds_to_its_list
from normcheck._jobs.parallel import Work, count_cores, count_processes, form_team
from normcheck._jobs.selection import Selection, select
from normcheck._jobs.settings import Settings
from normcheck._jobs.verification import Run, start_kernel
from normcheck._judge.advice import DepthSearch, with_advice
from normcheck._judge.results import Report
from normcheck._ops import find_op, op_name
from normcheck._runners.adapter import Adapter
from normcheck._runners.launch import open_adapter
from normcheck._runners.target import Target
from normcheck._store import LARGE_TENSOR


@contextmanager
def prepare(settings: Settings, greet: bool = False) -> Iterator[Run]:
    """Select the cases and the implementations, and refuse every wrong use before a case runs.

    With `greet`, the kernels may be started early and asked for their ops, so that a suite's cases
    are drawn for those alone. They are then kept for the run.
    """
    # A mistyped value is refused before the cases are planned. Op names in it need those cases.
    parse_model(settings.allow, settings.tight, settings.assume, str)
    greeted: dict[str, Adapter] = {}
    is_filtered = settings.k or settings.skip

    def find_lacking(own: Sequence[CaseEntry], ops: Sequence[str]) -> set[str]:
        """Start the kernels, and say which of `ops` none has. Empty where that cannot be told."""
        lacking = set(ops)
        for target in make_targets(settings, own, also=ops):
            # A Python file lists its ops. Another kernel has to be tried on each, also on one that
            # the user keeps away from it with a filter, perhaps because it hangs there.
            may_be_asked = target.impl.partition(":")[0].endswith(".py") or not is_filtered
            if target.has_answered or target.impl == OWN_KERNELS or not may_be_asked:
                return set()
            try:
                greeted[target.impl] = start_kernel(target, settings, stack, "_spec.loader")
            except NormcheckError:
                if not is_filtered:
                    raise
                # The slip may be in a function whose op the filters leave no case. That function
                # is then a mere helper, and the kernel starts once the cases are known.
                return set()
            lacking.intersection_update(implementations.lacking_ops(greeted[target.impl], ops))
        return lacking

    greets = greet and settings.impl and not (settings.op or settings.case or settings.require_all)
    with ExitStack() as stack:
        selection = stack.enter_context(select(settings, find_lacking if greets else None))
        model = _error_model(settings, selection)
        _check_files(settings, selection)
        targets = list(make_targets(settings, selection.entries))
        known = {t.impl: KnownFailures.for_run(settings.for_impl(t.impl)) for t in targets}
        yield Run(settings, selection, targets, model, known, greeted)


def _error_model(settings: Settings, selection: Selection) -> ErrorModel:
    """A flag must name an op that exists. A TOML file may also name those of other runs' specs."""
    in_file = [str(getattr(settings, name)) for name in settings.from_file & {"allow", "assume"}]

    def known_name(op: str) -> str:
        if any(entry.op == op for entry in selection.available):
            return op
        if find_op(op) or not any(op in entries for entries in in_file):
            return op_name(op)
        selection.notes.append(f"{settings.config} names the op {op}, which no case here has.")
        return op

    return parse_model(settings.allow, settings.tight, settings.assume, known_name)


def _check_files(settings: Settings, selection: Selection) -> None:
    """Refuse outputs that would cost an input, or that could not hold the run."""
    outputs = report_outputs(vars(settings))
    if results := settings.results:
        from normcheck._store.writer import RESULT_FILE

        outputs.append(OutputFile("--results", results, RESULT_FILE))
    if written := settings.write_known_failures:
        outputs.append(OutputFile("--write-known-failures", written, KNOWN_FAILURES_FILE))
    # The list of known failures is the one input that may be added to.
    known = None if adds_to_its_list(settings) else settings.known_failures
    others = [*implementations.source_files(settings), *filter(None, [settings.config, known])]
    check_outputs(outputs, [*selection.inputs, *others])
    if results and results.resolve().parent == (golden := find_project().golden).resolve():
        raise NormcheckError(
            f"--results: {results} would be taken for a golden file later. "
            f"Choose a place outside {golden}/."
        )
    if results and len(set(settings.impl)) > 1:
        raise NormcheckError(
            "--results holds one implementation's outputs. Run once for each --impl, "
            "then compare the files with `normcheck diff`."
        )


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
    settings, entries, jobs = run.settings, run.selection.entries, run.settings.jobs
    checker = replace(
        run.checker(target),
        observe=observe,
        search=DepthSearch() if advises and target.impl != OWN_KERNELS else None,
        examines_above=LARGE_TENSOR,
        ranks=settings.json is not None,
    )
    if settings.results:
        from normcheck._jobs.recording import record, result_file

        checker = replace(checker, record=record)
    # Several large cases at once would multiply the memory, so that has to be asked for.
    share_large = jobs is not None and settings.results is None
    sizes = [entry.elements if share_large or not entry.is_large else None for entry in entries]
    may_be_copied = implementations.may_be_copied(target, is_asked=jobs is not None)
    processes = count_processes(jobs, sizes) if may_be_copied else 1
    with ExitStack() as stack:
        # Helpers come first, so that all kernels start at once and none inherits an open output.
        team = form_team(entries, sizes, processes, partial(_start_checking, checker, target))
        outcomes_with = stack.enter_context(team)
        verification = stack.enter_context(run.verifying(target))
        adapter = verification.adapter
        stack.enter_context(using_threads(count_cores(jobs) // (processes if share_large else 1)))
        if settings.results:
            keep = stack.enter_context(result_file(settings.results, run, adapter.implementation))
        outcomes = outcomes_with(partial(checker.check, adapter))
        for entry in entries:
            verification.results[entry], recording = next(outcomes)
            if recording:
                keep(verification.results[entry], recording)
            advance()
        report = verification.report()
    return with_advice(report) if checker.search else report


@contextmanager
def _start_checking(checker: Checker, target: Target) -> Iterator[Work[CaseEntry, Outcome]]:
    with open_adapter(target) as adapter:
        yield partial(checker.check, adapter)
