"""The command `generate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from normcheck._cli import options
from normcheck._cli.failures import print_notes
from normcheck._core.errors import NormcheckError
from normcheck._jobs.config import with_defaults
from normcheck._jobs.project import find_project
from normcheck._jobs.settings import Settings
from normcheck._reports.terminal.progress import progress
from normcheck._reports.text import count, printable

if TYPE_CHECKING:
    from normcheck._jobs.generate import GoldenTask

Specs = Annotated[
    list[Path] | None,
    typer.Argument(
        metavar="[SPEC]...",
        help="Specs, or folders of them. Default: specs/, or else the upstream suite.",
    ),
]
Out = Annotated[
    Path | None,
    typer.Option("--out", metavar="DIR", help="The folder of the golden files. Default: golden."),
]
Check = Annotated[
    bool, typer.Option("--check", help="Write nothing; fail if a golden file is missing or stale.")
]


@options.takes("suite", "jobs", "limit", "no_config")
def generate_command(
    flags: Settings, specs: Specs = None, out: Out = None, check: Check = False
) -> None:
    """Write a golden file for each spec: inputs, expected outputs and allowed errors.

    Example:

        normcheck generate specs/layer_norm.yaml --out golden
    """
    from normcheck._core.limits import Limits
    from normcheck._jobs.case_files import left_in_subfolders
    from normcheck._jobs.generate import plan_tasks

    settings = with_defaults(flags)
    # The suite in the configuration file is for `verify`, so only the flag counts here.
    tasks = plan_tasks(specs or (), flags.suite, out, Limits.parse(settings.limit))
    if check:
        _check(tasks)
    else:
        _write(tasks, settings.jobs)
    folders = specs or ([] if flags.suite else [find_project().specs])
    print_notes(note for task in tasks if not task.in_package for note in task.spec.notes)
    print_notes(left_in_subfolders(folders, [task.spec.path for task in tasks]))


def _write(tasks: "list[GoldenTask]", jobs: int | None) -> None:
    from normcheck._jobs.generate import write_golden_files

    written = []
    try:
        with progress("generate", sum(len(task.spec.cases) for task in tasks)) as advance:
            for file in write_golden_files(tasks, jobs, advance):
                written.append(file)
    finally:
        for file in written:
            weak = f", {file.inconclusive:,} inconclusive" if file.inconclusive else ""
            size = f"{file.path.stat().st_size / 1e6:,.2f} MB"
            done = "Wrote" if file.is_new else "Unchanged"
            print(printable(f"{done} {file.path}: {count(file.cases, 'case')}{weak}, {size}"))


def _check(tasks: "list[GoldenTask]") -> None:
    from normcheck._jobs.generate import why_stale

    stale = [f"{task.golden} is stale: {why}." for task in tasks if (why := why_stale(task))]
    if stale:
        raise NormcheckError("\n".join([*stale, "Run the same command without --check."]))
    print(f"{count(len(tasks), 'golden file')} up to date.")
