"""normcheck audit"""

from pathlib import Path
from typing import Annotated

import typer

from normcheck._cli import options

Specs = Annotated[
    list[Path],
    typer.Argument(metavar="SPEC...", help="Specs, golden files, or folders of either."),
]


def command(
    specs: Specs,
    op: options.Ops = None,
    dtype: options.DTypes = None,
    layout: options.Layouts = None,
    limit: options.Limit = None,
) -> None:
    """List the known wrong formulas that a spec would let through, and the cases to add.

    The exit status is 1 if any would pass. Filters audit the part that your kernel supports.

    Example:

        normcheck audit specs/paddle_lite_batch_norm.yaml
    """
    from normcheck._jobs.audit import audit
    from normcheck._jobs.selection import Query, select
    from normcheck._reports.terminal.audit import print_audit
    from normcheck._reports.terminal.console import make_console

    query = Query(specs, ops=op or (), dtypes=dtype or (), layouts=layout or (), limits=limit or ())
    with select(query) as selection:
        audits = audit(selection.entries)
    print_audit(make_console(), selection.source, audits)
    raise typer.Exit(int(any(found.slips for found in audits)))
