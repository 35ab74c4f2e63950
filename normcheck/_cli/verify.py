"""normcheck verify"""

import gc
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from normcheck._cli import options
from normcheck._core.errors import NormcheckError

if TYPE_CHECKING:
    from normcheck._jobs.settings import Settings
    from normcheck._jobs.verify import Run
    from normcheck._judge.results import Report
    from normcheck._reports.rerun import Rerun


def _file(name: str, text: str) -> Any:
    return typer.Option(name, metavar="FILE", help=text, show_default=False)


Shard = Annotated[
    str | None, typer.Option("--shard", metavar="I/N", help="Only the I-th of N equal shares.")
]
AllowUnsupported = Annotated[
    bool, typer.Option("--allow-unsupported", help="Accept unsupported cases in your own specs.")
]
RequireAll = Annotated[bool, typer.Option("--require-all", help="Fail every unsupported case.")]
KnownFailures = Annotated[
    Path | None, _file("--known-failures", "Count the failures that it lists as known.")
]
WriteKnownFailures = Annotated[
    Path | None, _file("--write-known-failures", "Add this run's failures to that list.")
]
Results = Annotated[Path | None, _file("--results", "Keep the outputs in HDF5, for `diff`.")]

# What a rerun of one case has to repeat, besides its targets and its implementation.
_REPEATED = (
    *("suite", "seed", "limit", "impl_option", "device", "provider", "python", "in_process"),
    *("timeout", "repeat", "answers_from", "allow", "tight", "require_all"),
)


def command(
    targets: options.Targets = None,
    suite: options.Suites = None,
    op: options.Ops = None,
    dtype: options.DTypes = None,
    layout: options.Layouts = None,
    k: options.Patterns = None,
    case: options.CaseIds = None,
    shard: Shard = None,
    seed: options.Seed = None,
    impl: options.Impls = None,
    impl_option: options.ImplOptions = None,
    device: options.Device = None,
    provider: options.Provider = None,
    python: options.Python = None,
    in_process: options.InProcess = False,
    timeout: options.Timeout = None,
    repeat: options.Repeat = None,
    answers_from: options.AnswersFrom = None,
    allow: options.Allow = None,
    tight: options.Tight = False,
    allow_unsupported: AllowUnsupported = False,
    require_all: RequireAll = False,
    known_failures: KnownFailures = None,
    write_known_failures: WriteKnownFailures = None,
    verbose: options.Verbose = False,
    json: options.JsonFile = None,
    junit: options.JunitFile = None,
    markdown: options.MarkdownFile = None,
    html: options.HtmlFile = None,
    results: Results = None,
    jobs: options.Jobs = None,
    limit: options.Limit = None,
    no_config: options.NoConfig = False,
) -> None:
    """Run an implementation over cases, and judge each element against its allowed error.

    Defaults come from normcheck.toml, or from [tool.normcheck] in pyproject.toml.

    Example:

        normcheck verify --suite standard --impl kernels.py --op layer_norm
    """
    flags = dict(locals())
    # Modules and cases last to the end: collecting among them would take a tenth of a short run.
    gc.disable()
    from normcheck._core.atomic import OverlapError
    from normcheck._jobs import settings as config
    from normcheck._jobs.verify import prepare

    settings = config.from_flags(flags)
    if not no_config:
        settings = config.with_defaults(settings)
    try:
        with prepare(settings) as run:
            gc.freeze()
            gc.enable()
            reports = _verify(run)
            ids = [entry.id for entry in run.selection.available]
    except OverlapError:
        raise
    except NormcheckError as error:
        with suppress(NormcheckError):
            _write_refusal(settings, str(error))
        raise
    reruns = [_rerun(settings, target.impl, ids, no_config) for target in run.targets]
    _publish(settings, reports, reruns)


def _verify(run: "Run") -> "list[Report]":
    from normcheck._jobs.verify import verify_target
    from normcheck._reports.terminal.progress import progress
    from normcheck._reports.terminal.verify import print_header

    names = [target.impl or f"answers in {target.answers_from}" for target in run.targets]
    cases = len(run.selection.entries)
    print_header(run.selection.source, names, cases, run.model)
    with progress("verify", cases * len(names)) as advance:
        return [verify_target(run, target, advance, _pictures(run)) for target in run.targets]


def _pictures(run: "Run") -> Any:
    if run.settings.html is None:
        return None
    from normcheck._judge.pictures import WorstPictures

    return WorstPictures()


def _publish(settings: "Settings", reports: "list[Report]", reruns: "list[Rerun]") -> None:
    from normcheck._jobs.known import add_known_failures
    from normcheck._reports import text
    from normcheck._reports.files import json_report
    from normcheck._reports.terminal import verify as terminal

    if len(reports) == 1:
        terminal.print_report(reports[0], reruns[0], settings.verbose)
    else:
        terminal.print_side_by_side(reports, reruns, settings.verbose)
    _write_reports(settings, reports, reruns)
    if path := settings.write_known_failures:
        added = text.count(add_known_failures(path, reports), "case")
        print(text.printable(f"Added {added} to {path}, for use with --known-failures."))
    raise typer.Exit(json_report.exit_status(reports))


def _write_reports(
    settings: "Settings", reports: "Sequence[Report]", reruns: "Sequence[Rerun]"
) -> None:
    from importlib import import_module

    from normcheck._core.atomic import write_text
    from normcheck._reports.files import json_report

    if settings.json:
        write_text(settings.json, json_report.render(reports))
    for name in ("junit", "markdown", "html"):
        if path := getattr(settings, name):
            write_text(
                path, import_module(f"normcheck._reports.files.{name}").render(reports, reruns)
            )


def _write_refusal(settings: "Settings", message: str) -> None:
    """Report a run that was refused, lest an earlier run's report be taken for this one's."""
    from normcheck._jobs.verify import check_files
    from normcheck._judge.results import Implementation, Report
    from normcheck._reports.rerun import Rerun

    # Which files the cases would have read is not known, so all that could be one are spared.
    outputs = filter(None, [settings.json, settings.junit, settings.markdown, settings.html])
    suffixes = (".h5", ".hdf5", ".yaml", ".yml", ".npy")
    check_files(
        settings, [*settings.targets, *(p for p in outputs if p.suffix.lower() in suffixes)]
    )
    implementation = Implementation(", ".join(settings.impl))
    report = Report(implementation, "nothing", (), problems=(message,))
    _write_reports(settings, [report], [Rerun((), ())])


def _rerun(settings: "Settings", impl: str, ids: Sequence[str], no_config: bool) -> "Rerun":
    from normcheck._jobs.settings import as_words
    from normcheck._reports.rerun import Rerun

    named = ["--impl", impl] if settings.impl and impl else []
    # Left out, a filter might give way to the file's own, which need not select the case.
    names = [*_REPEATED, *(("op", "dtype", "layout") if settings.config else ())]
    return Rerun([*as_words(settings, names), *named, *["--no-config"] * no_config], ids)
