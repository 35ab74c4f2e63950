"""The command `fuzz`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from normcheck._cli import options
from normcheck._cli.failures import print_notes
from normcheck._core.errors import NormcheckError
from normcheck._jobs.config import with_defaults
from normcheck._jobs.settings import (
    ERROR_MODEL,
    FILTERS,
    KERNEL,
    REQUEST,
    Settings,
    as_words,
    names_of,
)

if TYPE_CHECKING:
    from normcheck._jobs.fuzz import Fault

_REPEATED = names_of(KERNEL, REQUEST, ERROR_MODEL, "no_config", but=["answers_from", "in_process"])

Seconds = Annotated[float, typer.Option("--time", metavar="SECONDS", help="How long to search.")]
Seed = Annotated[int, typer.Option("--seed", metavar="N", help="Another seed tries other cases.")]
Folder = Annotated[Path, typer.Option("--out", metavar="DIR", help="Where to write the specs.")]


@options.takes("targets", FILTERS, *_REPEATED, "allow_unsupported", "allow_inconclusive")
def fuzz_command(
    flags: Settings, time: Seconds = 60, seed: Seed = 0, out: Folder = Path("fuzz")
) -> None:
    """Search for cases that a kernel gets wrong, and write a small spec for each fault.

    The exit status is 1 if a fault is found, and 2 if too little ran. The search draws cases
    by the rule of the standard suite, with other seeds. For a target, and for an op that the
    project defines, it varies the sizes, the data and epsilon of the cases that the filters
    choose. Your own cases are first checked as they are, as in verify.

    Example:

        normcheck fuzz --impl kernel.c --time 600
    """
    from normcheck._jobs.fuzz import Fuzzer, defining_specs
    from normcheck._jobs.project import find_project
    from normcheck._jobs.verification import KernelVerification
    from normcheck._jobs.verify import prepare
    from normcheck._reports.terminal.console import make_console, print_line
    from normcheck._reports.terminal.fuzz import print_fault, print_outcome
    from normcheck._runners.launch import open_adapter

    if not 0 < time < float("inf"):
        raise NormcheckError(f"--time takes seconds above 0, not {time:g}.")
    if out.exists() and not out.is_dir():
        raise NormcheckError(f"--out: {out} is a file. Name a folder.")
    given = with_defaults(flags)
    targets = flags.targets or defining_specs(find_project())
    suites = () if flags.targets else ("standard",)
    settings = replace(given, targets=targets, suite=suites, results=None, in_process=False)
    if len(settings.impl) != 1:
        raise NormcheckError("fuzz takes one implementation. Name it with --impl.")
    console = make_console()
    with prepare(settings) as run, open_adapter(run.targets[0]) as adapter:
        print_line(console, f"Fuzzing {settings.impl[0]} for {time:g} s, with seed {seed}")
        verification = KernelVerification(run, run.targets[0], adapter)
        print_notes(list(verification.notes_on_settings()))
        fuzzer = Fuzzer(verification, seed)
        for fault in fuzzer.faults(time):
            print_fault(console, fault, _rerun(fault, settings, out))
        report = fuzzer.report()
    print_outcome(console, fuzzer.statuses, report)
    raise typer.Exit(report.exit_status)


def _rerun(fault: "Fault", settings: Settings, folder: Path) -> list[str]:
    """Make the command that shows a fault: on a spec that this writes, or on the user's case."""
    if fault.calls:
        cases = [str(_write(fault, folder))]
    else:
        cases = [*as_words(settings, ["targets"]), "--case", fault.result.case.id]
    settings = replace(settings, timeout=fault.timeout or settings.timeout)
    return ["normcheck", "verify", *cases, *as_words(settings, _REPEATED)]


def _write(fault: "Fault", folder: Path) -> Path:
    """Write the fault's spec under a free name, unless the very same spec is there already."""
    from itertools import count

    from normcheck._core.atomic import write_text

    stem, text = f"{fault.finding.op}_{fault.finding.code.replace('-', '_')}", fault.spec
    paths = (folder / (f"{stem}_{n}.yaml" if n > 1 else f"{stem}.yaml") for n in count(1))
    path = next(p for p in paths if not p.exists() or p.read_bytes() == text.encode())
    write_text(path, text)
    return path
