"""The command `diff`."""

import gc
from collections.abc import Mapping
from functools import partial
from typing import Annotated, Any

import typer

from normcheck._arrays.crash_guard import guarded
from normcheck._cli import options
from normcheck._cli.report_files import Reporting, reporting
from normcheck._diff.options import DiffOptions, FilePart
from normcheck._diff.results import DiffReport
from normcheck._diff.sharing import has_second_core


def _value(name: str, metavar: str, text: str) -> Any:
    return typer.Option(name, metavar=metavar, help=text)


def diff_command(
    a: Annotated[str, typer.Argument(metavar="A", help="A file, or FILE:/path for one object.")],
    b: Annotated[str, typer.Argument(metavar="B", help="The expected side.")],
    atol: Annotated[float | None, _value("--atol", "X", "Allow an error of X.")] = None,
    rtol: Annotated[float | None, _value("--rtol", "X", "Allow X times |B| more.")] = None,
    ulp: Annotated[float | None, _value("--ulp", "N", "Allow N ulps of B more.")] = None,
    exact: Annotated[
        bool, typer.Option("--exact", help="Demand equal bits; any NaN equals any NaN.")
    ] = False,
    fail_worse: Annotated[
        float | None,
        _value("--fail-worse", "X", "Fail a case whose error in B is over X times that in A."),
    ] = None,
    include: Annotated[
        list[str] | None,
        _value("--include", "PATTERN", "Only these paths or cases; * is the only wildcard."),
    ] = None,
    exclude: Annotated[
        list[str] | None, _value("--exclude", "PATTERN", "Not these. Patterns repeat.")
    ] = None,
    attrs: Annotated[
        bool, typer.Option("--attrs", help="Count unequal attributes as differences.")
    ] = False,
    follow_links: Annotated[
        bool, typer.Option("--follow-links", help="Read external links and virtual datasets.")
    ] = False,
    as_stored: Annotated[
        bool, typer.Option("--as-stored", help="Ignore the datasets' layout attributes.")
    ] = False,
    allow_unwritten: Annotated[
        bool, typer.Option("--allow-unwritten", help="Take what was never written for zeros.")
    ] = False,
    verbose: options.Verbose = False,
    json: options.JsonFile = None,
    html: options.HtmlFile = None,
) -> None:
    """Compare two runs, or any two HDF5, .npy, .npz or .safetensors files.

    Datasets pair by path, cases by id. Without --atol, --rtol or --ulp, the tolerance is the
    allowed error that the files hold, or else zero.

    Example:

        normcheck diff before.h5 after.h5 --fail-worse 4
        normcheck diff device.h5 host.h5 --ulp 4 --exclude timings
        normcheck diff y.npy model.h5:/block1/y --rtol 1e-3
    """
    # Each tensor makes some twenty objects that all stay alive. At its usual pace, the collector
    # would spend a third of a run on small tensors in searching them for cycles.
    gc.set_threshold(100_000)
    with reporting({"json": json, "html": html}) as publish:
        wanted = DiffOptions(
            atol=atol,
            rtol=rtol,
            ulp=ulp,
            exact=exact,
            include=tuple(include or ()),
            exclude=tuple(exclude or ()),
            as_stored=as_stored,
            allow_unwritten=allow_unwritten,
            attrs=attrs,
            follow_links=follow_links,
            fail_worse=fail_worse,
        )
        with guarded(partial(_compare, a, b, wanted, pictures=html is not None)) as result:
            # Imported here, so that Rich loads while the other process compares.
            from normcheck._diff.report import print_report

            report = result()
            print_report(report, verbose)
        publish(partial(_render, report))
    raise typer.Exit(report.exit_status)


def reports_of(flags: Mapping[str, Any]) -> Reporting:
    return reporting({"json": flags.get("json"), "html": flags.get("html")})


def _render(report: DiffReport, name: str) -> str:
    from normcheck._diff import json_report
    from normcheck._diff.report import render_page

    return json_report.render(report) if name == "json" else render_page(report)


def _compare(a: str, b: str, wanted: DiffOptions, pictures: bool) -> DiffReport:
    from normcheck._diff.files import compare_files
    from normcheck._reports.terminal.progress import progress

    meter = partial(progress, "Comparing", unit="object")
    return compare_files(
        FilePart.parse(a), FilePart.parse(b), wanted, meter, pictures, may_fork=has_second_core()
    )
