"""normcheck diff"""

from pathlib import Path
from typing import Annotated, Any

import typer

from normcheck._cli import options
from normcheck._cli.diff_run import run
from normcheck._diff.options import Options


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
    patterns = tuple(include or ()), tuple(exclude or ())
    wanted = Options(atol, rtol, ulp, exact, *patterns, as_stored, allow_unwritten)
    raise typer.Exit(run(a, b, wanted, verbose, json_file, html_file))
