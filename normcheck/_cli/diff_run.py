"""The work of `normcheck diff`, and a way to it that does not load typer."""

import gc
import importlib
import os
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from normcheck._core.atomic import check_outputs, write_text
from normcheck._diff.hdf5.crash_guard import Guard
from normcheck._diff.options import Options

if TYPE_CHECKING:
    from normcheck._diff.results import DiffReport


def run_if_plain(arguments: list[str]) -> int | None:
    """Compare two files under at most a tolerance and --json. For anything else, return None.

    Loading typer takes as long as comparing 200 MiB.
    """
    files: list[Path] = []
    flags: dict[str, Any] = {}
    words, json_file = iter(arguments), None
    for word in words:
        if word in ("--atol", "--rtol", "--ulp"):
            try:
                flags[word[2:]] = float(next(words, ""))
            except ValueError:
                return None
        elif word == "--exact":
            flags["exact"] = True
        elif word == "--json" and (name := next(words, "")):
            json_file = Path(name)
        elif word.startswith("-"):
            return None
        else:
            files.append(Path(word))
    if len(files) != 2:
        return None
    return run(files[0], files[1], Options(**flags), json_file=json_file)


def run(
    a: Path,
    b: Path,
    wanted: Options,
    verbose: bool = False,
    json_file: Path | None = None,
    html_file: Path | None = None,
) -> int:
    check_outputs({"--json": json_file, "--html": html_file}, [a, b])
    result = Guard(_load).start(partial(_compare, a, b, wanted, pictures=html_file is not None))
    # Only now, so that Rich loads while the other process works.
    from normcheck._diff.reports.terminal import print_report

    gc.freeze()  # or else the collector goes through every module again on the way out
    report = result()
    print_report(report, verbose)
    if json_file:
        from normcheck._diff.reports import json_report as diff_json

        write_text(json_file, diff_json.render(report))
    if html_file:
        from normcheck._diff.reports import html as diff_html

        write_text(html_file, diff_html.render(report))
    return report.exit_status


def _load() -> None:
    # Nothing here multiplies matrices, and OpenBLAS's idle threads would spin on every core.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    gc.disable()
    importlib.import_module("normcheck._diff.files")
    gc.freeze()
    gc.enable()


def _compare(a: Path, b: Path, wanted: Options, pictures: bool) -> "DiffReport":
    from normcheck._diff.files import compare_files
    from normcheck._reports.terminal.progress import progress

    meter = partial(progress, "Comparing", unit="element")
    if not pictures:
        return compare_files(a, b, wanted, meter)
    from normcheck._diff.pictures import draw

    return compare_files(a, b, wanted, meter, draw)
