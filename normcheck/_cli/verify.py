"""The command `verify`."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

import typer

from normcheck._cli import options
from normcheck._cli.report_files import (
    Render,
    Reporting,
    reporting,
    with_reports_of_broken_settings,
)
from normcheck._core.errors import NormcheckError
from normcheck._core.outputs import REPORT_KINDS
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
    from_flags,
    names_of,
)
from normcheck._reports.rerun import Rerun
from normcheck._reports.text import count, printable

if TYPE_CHECKING:
    from normcheck._jobs.verification import Run
    from normcheck._judge.results import Report


# What a rerun of one case has to repeat, besides its implementation.
_REPEATED = names_of(CASES, KERNEL, REQUEST, ERROR_MODEL, "require_all", but=["impl"])


@options.takes(*FLAGS)
def verify_command(flags: Settings) -> None:
    """Run an implementation over cases, and judge each element against its allowed error.

    Defaults come from normcheck.toml, or from [tool.normcheck] in pyproject.toml. Without a
    target or a suite, the cases are those in golden/, or else the standard suite.

    Example:

        normcheck verify --suite standard --impl kernels.py --op layer_norm
    """
    with reports_of(vars(flags)) as publish:
        from normcheck._jobs.verify import prepare
        from normcheck._reports.files import json_report

        settings = with_defaults(flags)
        with prepare(settings, greet=True) as run:
            reports = _verify(run)
            ids = [entry.id for entry in run.selection.available]
        reruns = [
            replace(_rerun(settings.for_impl(target.impl), ids), findings=report.findings)
            for target, report in zip(run.targets, reports, strict=True)
        ]
        _print(settings, reports, reruns)
        publish(partial(_render, reports, reruns))
    raise typer.Exit(json_report.exit_status(reports))


def reports_of(flags: Mapping[str, Any]) -> Reporting:
    """Open the reports that the flags name, or else the TOML file, whatever else is wrong."""
    given = from_flags({name: flags.get(name) for name in ("no_config", "impl", *REPORT_KINDS)})
    for names in (REPORT_KINDS, ["impl"]):
        with suppress(NormcheckError):
            given = with_defaults(given, only=names)
    return reporting(with_reports_of_broken_settings(given), partial(_refusal, given.impl))


def _verify(run: "Run") -> "list[Report]":
    from normcheck._jobs.verify import verify_target
    from normcheck._judge.pictures import WorstPictures
    from normcheck._reports.summary import headline
    from normcheck._reports.terminal.console import make_console, print_line
    from normcheck._reports.terminal.progress import progress

    settings, names = run.settings, [target.name for target in run.targets]
    print_line(make_console(), f"Verifying {headline(run.selection.source, names, run.model)}")
    advises = settings.verbose or settings.json is not None  # no other report has the advice
    with progress("verify", len(run.selection.entries) * len(names)) as advance:
        return [
            verify_target(run, target, advance, WorstPictures() if settings.html else None, advises)
            for target in run.targets
        ]


def _print(settings: Settings, reports: "list[Report]", reruns: list[Rerun]) -> None:
    from normcheck._jobs.known import add_known_failures
    from normcheck._reports.terminal.console import make_console
    from normcheck._reports.terminal.verify import print_reports

    print_reports(make_console(), reports, reruns, settings.verbose)
    if path := settings.write_known_failures:
        added = count(add_known_failures(path, reports), "case")
        print(printable(f"Added {added} to {path}, for use with --known-failures."))


def _render(reports: "list[Report]", reruns: list[Rerun], name: str) -> str:
    from normcheck._reports.files import json_report

    if name == "json":
        return json_report.render(reports)
    return str(import_module(f"normcheck._reports.files.{name}").render(reports, reruns))


def _refusal(impls: Sequence[str], message: str) -> Render:
    from normcheck._judge.results import Implementation, Report

    report = Report(Implementation(", ".join(impls)), "nothing", (), problems=(message,))
    return partial(_render, [report], [Rerun((), ())])


def _rerun(settings: Settings, ids: Sequence[str]) -> Rerun:
    # Left out, a filter might give way to the file's own, which need not select the case.
    filters = names_of(FILTERS, but=("k", "case")) if settings.config else ["op"]
    return Rerun(as_words(settings, [*_REPEATED, *filters, "impl", "no_config"]), ids)
