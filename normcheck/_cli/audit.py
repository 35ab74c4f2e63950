"""The command `audit`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from normcheck._cli import options
from normcheck._cli.failures import print_notes
from normcheck._jobs.settings import Settings

Specs = Annotated[
    list[Path],
    typer.Argument(metavar="SPEC...", help="Specs, golden files, or folders of either."),
]


@options.takes("op", "dtype", "layout", "limit")
def audit_command(flags: Settings, specs: Specs) -> None:
    """List the known wrong formulas that a spec would let through, and the cases to add.

    The exit status is 1 if any would pass. Filters audit the part that your kernel supports.

    Example:

        normcheck audit specs/paddle_lite_batch_norm.yaml
    """
    from normcheck._jobs.audit import audit
    from normcheck._jobs.selection import select
    from normcheck._reports.terminal.audit import print_audit
    from normcheck._reports.terminal.console import make_console

    with select(replace(flags, targets=tuple(specs))) as selection:
        audits = audit(selection.entries)
    print_audit(make_console(), selection.source, audits)
    print_notes(selection.notes)
    raise typer.Exit(1 if any(found.slips for found in audits) else 0)
