"""The command `diff`."""

import gc
import os
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

from normcheck._arrays.damage import guarded
from normcheck._cli.options import HtmlFile, JsonFile, Verbose, argument, option
from normcheck._cli.report_files import Reporting, reporting
from normcheck._core.machine import usable_cores
from normcheck._diff.options import DiffOptions, FilePart

if TYPE_CHECKING:
    from normcheck._reports.document import Document


def diff_command(
    a: Annotated[str, argument("A", "A file, or FILE:/path for one object.")],
    b: Annotated[str, argument("B", "The expected side.")],
    atol: Annotated[float | None, option("--atol", "X", "Allow an error of X.")] = None,
    rtol: Annotated[float | None, option("--rtol", "X", "Allow X times |B| more.")] = None,
    ulp: Annotated[float | None, option("--ulp", "N", "Allow N ulps of B more.")] = None,
    exact: Annotated[
        bool, option("--exact", None, "Demand equal bits; any NaN equals any NaN.")
    ] = False,
    fail_worse: Annotated[
        float | None,
        option("--fail-worse", "X", "Fail a case whose error in B is over X times that in A."),
    ] = None,
    include: Annotated[
        list[str] | None,
        option("--include", "PATTERN", "Only these paths or cases; * is the only wildcard."),
    ] = None,
    exclude: Annotated[
        list[str] | None, option("--exclude", "PATTERN", "Not these. Patterns repeat.")
    ] = None,
    attrs: Annotated[
        bool, option("--attrs", None, "Count unequal attributes as differences.")
    ] = False,
    follow_links: Annotated[
        bool, option("--follow-links", None, "Read external links and virtual datasets.")
    ] = False,
    as_stored: Annotated[
        bool, option("--as-stored", None, "Ignore the datasets' layout attributes.")
    ] = False,
    allow_unwritten: Annotated[
        bool, option("--allow-unwritten", None, "Take what was never written for zeros.")
    ] = False,
    verbose: Verbose = False,
    json: JsonFile = None,
    html: HtmlFile = None,
) -> int:
    """Compare two runs, or any two HDF5, .npy, .npz or .safetensors files.

    Datasets pair by path, cases by id. Without --atol, --rtol or --ulp, the tolerance is the
    allowed error that the files hold, or else zero.

    Example:

        normcheck diff before.h5 after.h5 --fail-worse 4
        normcheck diff device.h5 host.h5 --ulp 4 --exclude timings
        normcheck diff y.npy model.h5:/block1/y --rtol 1e-3
    """
    flags = dict(locals())
    with reports_of(flags) as publish:
        wanted = DiffOptions.from_arguments(flags)
        with guarded(partial(_compare, wanted, flags)) as result:
            # Imported here, so that Rich loads while the other process compares.
            from normcheck._reports.console import make_console, print_document

            status, document, files = result()
            print_document(make_console(), document)
        publish(files.__getitem__)
    return status


def reports_of(flags: Mapping[str, Any]) -> Reporting:
    return reporting({"json": flags.get("json"), "html": flags.get("html")})


def _compare(
    wanted: DiffOptions, flags: Mapping[str, Any]
) -> tuple[int, "Document", dict[str, str]]:
    """Give the exit status and the finished reports, which pass sooner than all the entries."""
    from normcheck._diff.files import compare_files
    from normcheck._diff.report import as_json, as_page, for_terminal
    from normcheck._reports.progress import progress

    # Each tensor makes some twenty objects that all stay alive. At its usual pace, the collector
    # would spend a third of a run on small tensors in searching them for cycles.
    gc.set_threshold(100_000)
    report = compare_files(
        FilePart.parse(flags["a"]),
        FilePart.parse(flags["b"]),
        wanted,
        partial(progress, "Comparing", unit="object"),
        pictures=flags["html"] is not None,
        may_fork=hasattr(os, "fork") and usable_cores() > 1,
    )
    writers = {"json": as_json, "html": as_page}
    files = {name: write(report) for name, write in writers.items() if flags[name] is not None}
    return report.exit_status, for_terminal(report, flags["verbose"]), files
