"""normcheck show"""

from typing import Annotated

import typer

from normcheck._cli import options
from normcheck._jobs.settings import Settings

Axes = Annotated[
    str | None,
    typer.Option("--axes", metavar="AXES", help="The axis down and the one across, such as HW."),
]
Output = Annotated[
    str | None,
    typer.Option("--output", metavar="NAME", help="The output to draw. Default: the worst."),
]


@options.takes(*options.ONE_CASE)
def command(
    flags: Settings, name: options.CaseName = None, axes: Axes = None, output: Output = None
) -> None:
    """Run one case and draw where its errors lie, and how large they are.

    The targets, the defaults and the exit status are those of verify.

    Example:

        normcheck show 'tail/group_norm[C=19]' specs/tail.yaml --impl kernels.py
    """
    from normcheck._cli.one_case import choose, one_case
    from normcheck._jobs.verify import prepare, verify_target
    from normcheck._judge.pictures import WorstPictures
    from normcheck._judge.results import Report
    from normcheck._reports.files import json_report
    from normcheck._reports.heatmap import drawing
    from normcheck._reports.terminal.console import make_console
    from normcheck._reports.terminal.show import print_case

    console = make_console()
    reports: list[Report] = []
    name, settings = one_case(flags, name)
    with prepare(settings) as run:
        run.selection.entries = [choose(name, run.selection)]
        for target in run.targets:
            pictures = WorstPictures(output=output, axes=axes, limits=drawing.limits(console))
            report = verify_target(run, target, observe=pictures, advises=False)
            if reports:
                console.line()
            print_case(console, report)
            reports.append(report)
    raise typer.Exit(json_report.exit_status(reports))
