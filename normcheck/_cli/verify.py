"""normcheck verify"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from typing import TYPE_CHECKING

import typer

from normcheck._cli import options
from normcheck._core.atomic import OverlapError, write_text
from normcheck._core.errors import NormcheckError
from normcheck._jobs.config import with_defaults
from normcheck._jobs.settings import (
    CASES,
    ERROR_MODEL,
    FILTERS,
    FLAGS,
    KERNEL,
    REQUEST,
    Settings,
    as_words,
    names_of,
)
from normcheck._reports.rerun import Rerun
from normcheck._reports.text import count, printable

if TYPE_CHECKING:
    from normcheck._jobs.verify import Run
    from normcheck._judge.results import Report


# What a rerun of one case has to repeat, besides its implementation.
_REPEATED = names_of(CASES, KERNEL, REQUEST, ERROR_MODEL, "require_all", but=["impl"])


@options.takes(*FLAGS)
def command(flags: Settings) -> None:
    """Run an implementation over cases, and judge each element against its allowed error.

    Defaults come from normcheck.toml, or from [tool.normcheck] in pyproject.toml.

    Example:

        normcheck verify --suite standard --impl kernels.py --op layer_norm
    """
    from normcheck._jobs.verify import prepare

    settings = with_defaults(flags)
    try:
        with prepare(settings) as run:
            reports = _verify(run)
            ids = [entry.id for entry in run.selection.available]
    except OverlapError:
        raise
    except NormcheckError as error:
        with suppress(NormcheckError):
            _write_refusal(settings, str(error))
        raise
    reruns = [
        replace(_rerun(settings, target.impl, ids), findings=report.findings)
        for target, report in zip(run.targets, reports, strict=True)
    ]
    _publish(settings, reports, reruns)


def _verify(run: "Run") -> "list[Report]":
    from normcheck._jobs.verify import verify_target
    from normcheck._judge.pictures import WorstPictures
    from normcheck._reports.sections import headline
    from normcheck._reports.terminal.console import make_console, print_line
    from normcheck._reports.terminal.progress import progress

    names = [target.impl or f"answers in {target.answers_from}" for target in run.targets]
    source, cases = run.selection.source, len(run.selection.entries)
    print_line(make_console(), f"Verifying {headline(source, names, cases, run.model)}")
    with progress("verify", cases * len(names)) as advance:
        return [
            verify_target(run, target, advance, WorstPictures() if run.settings.html else None)
            for target in run.targets
        ]


def _publish(settings: Settings, reports: "list[Report]", reruns: list[Rerun]) -> None:
    from normcheck._jobs.known import add_known_failures
    from normcheck._reports.files import json_report
    from normcheck._reports.terminal.console import make_console
    from normcheck._reports.terminal.verify import print_reports

    print_reports(make_console(), reports, reruns, settings.verbose)
    _write_reports(settings, reports, reruns)
    if path := settings.write_known_failures:
        added = count(add_known_failures(path, reports), "case")
        print(printable(f"Added {added} to {path}, for use with --known-failures."))
    raise typer.Exit(json_report.exit_status(reports))


def _write_reports(settings: Settings, reports: "list[Report]", reruns: list[Rerun]) -> None:
    from normcheck._reports.files import json_report

    if settings.json:
        write_text(settings.json, json_report.render(reports))
    for name in ("junit", "markdown", "html"):
        if path := getattr(settings, name):
            writer = import_module(f"normcheck._reports.files.{name}")
            write_text(path, writer.render(reports, reruns))


def _write_refusal(settings: Settings, message: str) -> None:
    """Report a run that was refused, lest an earlier run's report be taken for this one's."""
    from normcheck._jobs.verify import check_files
    from normcheck._judge.results import Implementation, Report

    # Which files the cases would have read is not known, so all that could be one are spared.
    reports = filter(None, [settings.json, settings.junit, settings.markdown, settings.html])
    suffixes = (".h5", ".hdf5", ".yaml", ".yml", ".npy")
    spared = [path for path in reports if path.suffix.lower() in suffixes]
    check_files(settings, [*settings.targets, *spared])
    implementation = Implementation(", ".join(settings.impl))
    report = Report(implementation, "nothing", (), problems=(message,))
    _write_reports(settings, [report], [Rerun((), ())])


def _rerun(settings: Settings, impl: str, ids: Sequence[str]) -> Rerun:
    if settings.impl:
        settings = replace(settings, impl=(impl,))
    # Left out, a filter might give way to the file's own, which need not select the case.
    filters = names_of(FILTERS, but=("k", "case")) if settings.config else ["op"]
    return Rerun(as_words(settings, [*_REPEATED, *filters, "impl", "no_config"]), ids)
