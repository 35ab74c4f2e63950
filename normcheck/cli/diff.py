"""normcheck diff"""

import gc
import importlib
import os
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from normcheck.cli import options
from normcheck.store.plain_guard import Guard

if TYPE_CHECKING:
    from normcheck.difference.options import Options
    from normcheck.difference.report import DiffReport


def _value(name: str, metavar: str, text: str) -> Any:
    return typer.Option(name, metavar=metavar, help=text, show_default=False)


def _file(metavar: str, text: str) -> Any:
    return typer.Argument(metavar=metavar, help=text, show_default=False)


def command(
    a: Annotated[Path, _file("A.h5", "Any HDF5 file.")],
    b: Annotated[Path, _file("B.h5", "The expected side.")],
    atol: Annotated[float | None, _value("--atol", "X", "Allow an error of X.")] = None,
    rtol: Annotated[float | None, _value("--rtol", "X", "Allow X times |B| more.")] = None,
    ulp: Annotated[float | None, _value("--ulp", "N", "Allow N ulps of B more.")] = None,
    exact: Annotated[
        bool, typer.Option("--exact", help="Demand equal bits; any NaN equals any NaN.")
    ] = False,
    include: Annotated[
        list[str] | None,
        _value("--include", "PATTERN", "Only these paths or cases; * is the only wildcard."),
    ] = None,
    exclude: Annotated[
        list[str] | None, _value("--exclude", "PATTERN", "Not these. Patterns repeat.")
    ] = None,
    as_stored: Annotated[
        bool, typer.Option("--as-stored", help="Ignore the datasets' layout attributes.")
    ] = False,
    allow_unwritten: Annotated[
        bool, typer.Option("--allow-unwritten", help="Take what was never written for zeros.")
    ] = False,
    verbose: options.Verbose = False,
    json_file: options.JsonFile = None,
    html_file: options.HtmlFile = None,
) -> None:
    """Compare two HDF5 files: golden files, result files, or anybody's.

    Datasets pair by path, cases by id. Without --atol, --rtol or --ulp, the tolerance is the
    allowed error that the files hold, or else zero.

    Example:

        normcheck diff before.h5 after.h5
        normcheck diff device.h5 host.h5 --ulp 4 --exclude timings
    """
    from normcheck.difference.options import Options
    from normcheck.store.atomic import check_outputs, write_text

    patterns = tuple(include or ()), tuple(exclude or ())
    wanted = Options(atol, rtol, ulp, exact, *patterns, as_stored, allow_unwritten)
    check_outputs({"--json": json_file, "--html": html_file}, [a, b])
    result = _guard().start(partial(_compare, a, b, wanted, pictures=html_file is not None))
    _guard.cache_clear()
    # Only now, so that Rich loads while the other process works.
    from normcheck.reports.diff_terminal import print_report

    gc.freeze()  # or else the collector goes through every module again on the way out
    report = result()
    print_report(report, verbose)
    if json_file:
        from normcheck.reports import diff_json

        write_text(json_file, diff_json.render(report))
    if html_file:
        from normcheck.reports import diff_html

        write_text(html_file, diff_html.render(report))
    raise typer.Exit(report.exit_status)


def warm_up(arguments: list[str]) -> None:
    """Load NumPy and h5py on another core while typer reads the command line."""
    if arguments and not {"-h", "--help"} & set(arguments):
        _guard()


@cache
def _guard() -> Guard:
    return Guard(_load)


def _load() -> None:
    # Nothing here multiplies matrices, and OpenBLAS's idle threads would spin on every core.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    gc.disable()
    importlib.import_module("normcheck.difference.files")
    gc.freeze()
    gc.enable()


def _compare(a: Path, b: Path, wanted: "Options", pictures: bool) -> "DiffReport":
    from normcheck.difference.files import compare_files
    from normcheck.reports.progress import progress

    meter = partial(progress, "Comparing", unit="element")
    if not pictures:
        return compare_files(a, b, wanted, meter)
    from normcheck.reports.diff_pictures import draw

    return compare_files(a, b, wanted, meter, draw)
