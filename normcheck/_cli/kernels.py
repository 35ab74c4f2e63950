"""The commands that call a kernel: `verify`, `fuzz`, `show` and `explain`.

Here and in the other modules of commands, heavy code is imported on use, so that help is quick.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from normcheck._cli.failures import print_notes, say
from normcheck._cli.options import argument, option, takes
from normcheck._cli.report_files import Render, Reporting, mentioned_in_settings, reporting
from normcheck._core.errors import NormcheckError
from normcheck._core.output_files import REPORT_KINDS
from normcheck._core.spellings import Pattern
from normcheck._jobs.config import with_defaults
from normcheck._jobs.settings import (
    CASES,
    ERROR_MODEL,
    FILTERS,
    FLAGS,
    KERNEL,
    REPORTS,
    REQUEST,
    Settings,
    as_words,
    from_flags,
    names_of,
)
from normcheck._reports.progress import progress
from normcheck._reports.rerun import Rerun
from normcheck._reports.text import count, printable

if TYPE_CHECKING:
    from normcheck._jobs.entries import CaseEntry
    from normcheck._jobs.selection import Selection
    from normcheck._jobs.verification import Run
    from normcheck._judge.results import Report

# What a command has to repeat in order to run a case again, besides the filters.
_RERUN = (CASES, KERNEL, REQUEST, ERROR_MODEL, "require_all", "no_config")
_FUZZED = names_of(KERNEL, REQUEST, ERROR_MODEL, "no_config", but=["answers_from", "in_process"])
_LISTED_IDS = 8  # in an error message

CaseName = Annotated[
    str | None,
    argument("[CASE]", "A case's id, or a part that only one id has. Or use -k or --case."),
]


@takes(*FLAGS)
def verify_command(flags: Settings) -> int:
    """Run an implementation over cases, and judge each element against its allowed error.

    Defaults come from normcheck.toml, or from [tool.normcheck] in pyproject.toml. Without a
    target or a suite, the cases are those in golden/, or else the standard suite.

    Example:

        normcheck verify --suite standard --impl kernels.py --op layer_norm
    """
    with reports_of(vars(flags)) as publish:
        from normcheck._jobs.verify import prepare, verify_target
        from normcheck._judge.pictures import WorstPictures
        from normcheck._reports import json_report
        from normcheck._reports.console import make_console
        from normcheck._reports.verify import headline, print_reports

        settings = with_defaults(flags)
        advises = settings.verbose or settings.json is not None  # no other report has the advice
        reports, reruns = [], []
        with prepare(settings, greet=True) as run:
            names = [target.name for target in run.targets]
            say(f"Verifying {headline(run.selection.source, names, run.model)}")
            with progress("verify", len(run.selection.entries) * len(names)) as advance:
                for target in run.targets:
                    pictures = WorstPictures() if settings.html else None
                    reports.append(verify_target(run, target, advance, pictures, advises))
                    reruns.append(_rerun(settings.for_impl(target.impl), run, reports[-1]))
        print_reports(make_console(), reports, reruns, settings.verbose)
        if path := settings.write_known_failures:
            from normcheck._jobs.known.writing import add_known_failures

            added = count(add_known_failures(path, reports), "case")
            say(f"Added {added} to {path}, for use with --known-failures.")
        publish(partial(_render, reports, reruns))
    return json_report.exit_status(reports)


def reports_of(flags: Mapping[str, Any]) -> Reporting:
    """Open the reports that the flags name, or else the TOML file, whatever else is wrong."""
    given = from_flags({name: flags.get(name) for name in ("no_config", "impl", *REPORT_KINDS)})
    try:
        given, mentioned = with_defaults(given), {}
    except NormcheckError:
        mentioned = mentioned_in_settings()
        with suppress(NormcheckError):
            given = with_defaults(given, only=REPORT_KINDS)
    paths = {name: getattr(given, name) or mentioned.get(name) for name in REPORT_KINDS}
    return reporting(paths, partial(_refusal, given.impl))


def _rerun(settings: Settings, run: "Run", report: "Report") -> Rerun:
    # Left out, a filter might give way to the file's own, which need not select the case.
    filters = names_of(FILTERS, but=("k", "case")) if settings.config else ["op"]
    repeated = names_of(*_RERUN, but=("impl", "no_config"))
    words = as_words(settings, [*repeated, *filters, "impl", "no_config"])
    return Rerun(words, [entry.id for entry in run.selection.available], report.findings)


def _render(reports: "list[Report]", reruns: list[Rerun], name: str) -> str:
    from normcheck._reports import json_report, junit, verify

    if name == "json":
        return json_report.render(reports)
    render = {"html": verify.render_page, "markdown": verify.render_markdown, "junit": junit.render}
    return render[name](reports, reruns)


def _refusal(impls: Sequence[str], message: str) -> Render:
    """Render the reports of a run that was refused: no case, and the message as its problem."""
    from normcheck._judge.results import Implementation, Report

    report = Report(Implementation(", ".join(impls)), "nothing", (), problems=(message,))
    return partial(_render, [report], [Rerun((), ())])


@takes("targets", FILTERS, *_FUZZED, "allow_unsupported", "allow_inconclusive")
def fuzz_command(
    flags: Settings,
    time: Annotated[float, option("--time", "SECONDS", "How long to search.")] = 60,
    seed: Annotated[int, option("--seed", "N", "Another seed tries other cases.")] = 0,
    out: Annotated[Path, option("--out", "DIR", "Where to write the specs.")] = Path("fuzz"),
) -> int:
    """Search for cases that a kernel gets wrong, and write a small spec for each fault.

    The exit status is 1 if a fault is found, and 2 if too little ran. The search draws cases
    by the rule of the standard suite, with other seeds. For a target, and for an op that the
    project defines, it varies the sizes, the data and epsilon of the cases that the filters
    choose. Your own cases are first checked as they are, as in verify.

    Example:

        normcheck fuzz --impl kernel.c --time 600
    """
    from normcheck._jobs.fuzz import Fuzzer, defining_specs
    from normcheck._jobs.verify import prepare
    from normcheck._reports.commands import print_fault, print_outcome
    from normcheck._reports.console import make_console

    if not 0 < time < float("inf"):
        raise NormcheckError(f"--time takes seconds above 0, not {time:g}.")
    if out.exists() and not out.is_dir():
        raise NormcheckError(f"--out: {out} is a file. Name a folder.")
    settings, console = with_defaults(flags).without("results", "in_process"), make_console()
    targets, suites = (flags.targets, ()) if flags.targets else (defining_specs(), ("standard",))
    settings = replace(settings, targets=targets, suite=suites)
    if len(settings.impl) != 1:
        raise NormcheckError("fuzz takes one implementation. Name it with --impl.")
    with prepare(settings, greet=True) as run, run.verifying(run.targets[0]) as verification:
        say(f"Fuzzing {settings.impl[0]} for {time:g} s, with seed {seed}")
        print_notes(verification.notes_on_settings())
        fuzzer = Fuzzer(verification, seed)
        for fault in fuzzer.faults(time):
            own_case = [*as_words(settings, ["targets"]), "--case", fault.result.case.id]
            cases = [str(fault.write(out))] if fault.calls else own_case
            rest = as_words(replace(settings, timeout=fault.timeout or settings.timeout), _FUZZED)
            print_fault(console, fault, ["normcheck", "verify", *cases, *rest])
        report = fuzzer.report()
    print_outcome(console, fuzzer.statuses, report)
    return report.exit_status


@takes(*_RERUN, FILTERS, "jobs")
def show_command(
    flags: Settings,
    name: CaseName = None,
    axes: Annotated[
        str | None, option("--axes", "AXES", "The axis down and the one across, such as HW.")
    ] = None,
    output: Annotated[
        str | None, option("--output", "NAME", "The output to draw. Default: the worst.")
    ] = None,
) -> int:
    """Run one case and draw where its errors lie, and how large they are.

    The targets, the defaults and the exit status are those of verify.

    Example:

        normcheck show 'tail/group_norm[C=19]' specs/tail.yaml --impl kernels.py
    """
    from normcheck._jobs.verify import verify_target
    from normcheck._judge.pictures import WorstPictures
    from normcheck._reports import json_report
    from normcheck._reports.commands import print_case
    from normcheck._reports.console import make_console
    from normcheck._reports.pictures import limits

    console, reports = make_console(), list["Report"]()
    with _run_of_one_case(with_defaults(flags), name) as run:
        for target in run.targets:
            pictures = WorstPictures(output=output, axes=axes, limits=limits(console))
            reports.append(verify_target(run, target, observe=pictures, advises=False))
            if target is not run.targets[0]:
                console.line()
            print_case(console, reports[-1])
    return json_report.exit_status(reports)


@takes(*_RERUN, FILTERS, "jobs")
def explain_command(flags: Settings, name: CaseName = None) -> None:
    """Show one case's allowed error at its worst element, term by term.

    With an implementation that is its worst element; without one, the element with the largest
    allowed error. The targets and the defaults are those of verify.

    Example:

        normcheck explain 'layer_norm/offset[dtype=float32,layout=NHWC,gamma+beta=null,C=19]'
    """
    from normcheck._jobs.explain import explain, widest_element
    from normcheck._jobs.implementations import OWN_KERNELS, is_self_test
    from normcheck._reports.commands import print_explanation
    from normcheck._reports.console import make_console

    settings = with_defaults(flags).without("require_all", "known_failures")
    if has_no_kernel := is_self_test(settings):
        settings = replace(settings, impl=(OWN_KERNELS,))  # a run needs one, but it is not started
    console = make_console()
    with _run_of_one_case(settings, name) as run:
        [entry] = run.selection.entries
        data, model = entry.load(), run.model.for_case(entry.case)
        if has_no_kernel:
            print_explanation(console, explain(data, model, *widest_element(data, model)), None)
            return
        for target in run.targets:
            with run.verifying(target) as verification:
                result = verification.results[entry]
            if (worst := result.worst) is None:
                raise NormcheckError(
                    f"{target.impl} gave nothing to compare ({result.status}: {result.reason}). "
                    "Leave out the implementation to see the bound alone."
                )
            if target is not run.targets[0]:
                console.line()
            found = explain(replace(data, case=result.case), model, worst.output, worst.index)
            print_explanation(console, found, result)


@contextmanager
def _run_of_one_case(settings: Settings, first: str | None) -> "Iterator[Run]":
    """Prepare a run of the case that the first argument names.

    A rerun command should work with `show` in place of `verify`, so -k or --case may name the case
    instead. A team's defaults for `verify` must not hide the case, have files written, or ask for
    more passes than one.
    """
    from normcheck._jobs.implementations import make_targets
    from normcheck._jobs.verify import prepare

    filters_of_the_file = settings.from_file.intersection(names_of(FILTERS))
    settings = settings.without(*filters_of_the_file, REPORTS, "min_passed")
    if first and (settings.k or settings.case) and Path(first).exists():
        # A filter names the case, so the first argument is a target, as it is for `verify`.
        given = settings.without(*settings.from_file & {"targets", "suite"})
        settings, first = replace(given, targets=(Path(first), *given.targets)), None
    if not (first or settings.k or settings.case):
        raise NormcheckError("name a case: by its id or a part of it, or with -k or --case.")
    with prepare(settings) as run:
        run.selection.entries = [_choose(first or "", run.selection)]
        yield replace(run, targets=list(make_targets(settings, run.selection.entries)))


def _choose(name: str, selection: "Selection") -> "CaseEntry":
    """Choose the case with this id, or else the only one that has `name` in its id."""
    by_id = {entry.id: entry for entry in selection.entries}
    ids = [name] if name in by_id else list(filter(Pattern.containing(name).matches, by_id))
    if len(ids) == 1:
        return by_id[ids[0]]
    if not name:
        problem = f"{len(ids):,} cases are selected. Name one"
    elif ids:
        problem = f"'{name}' is part of {len(ids):,} ids in {selection.source}. Give more of one"
    else:
        nearest = get_close_matches(name, by_id, n=3)
        ids = nearest or list(by_id)[:3]
        problem = (
            f"no case of {selection.source} has '{name}' in its id. If it is elsewhere, add its "
            "spec, its golden file or its --suite. "
            f"{'The nearest ids' if nearest else 'Ids look like'}"
        )
    lines = [*ids[:_LISTED_IDS], "..."] if len(ids) > _LISTED_IDS else ids
    raise NormcheckError(f"{problem}:" + "".join(f"\n  {printable(line)}" for line in lines))
