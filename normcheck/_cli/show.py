"""normcheck show"""

from typing import Annotated

import typer

from normcheck._cli import options

Axes = Annotated[
    str | None,
    typer.Option("--axes", metavar="AXES", help="The axis down and the one across, such as HW."),
]
Output = Annotated[
    str | None,
    typer.Option("--output", metavar="NAME", help="The output to draw. Default: the worst."),
]


def command(
    name: options.CaseName,
    targets: options.Targets = None,
    suite: options.Suites = None,
    axes: Axes = None,
    output: Output = None,
    seed: options.Seed = None,
    impl: options.Impls = None,
    impl_option: options.ImplOptions = None,
    device: options.Device = None,
    provider: options.Provider = None,
    python: options.Python = None,
    in_process: options.InProcess = False,
    timeout: options.Timeout = None,
    repeat: options.Repeat = None,
    answers_from: options.AnswersFrom = None,
    allow: options.Allow = None,
    tight: options.Tight = False,
    limit: options.Limit = None,
    no_config: options.NoConfig = False,
) -> None:
    """Run one case and draw where its errors lie, and how large they are.

    The targets, the defaults and the exit status are those of verify.

    Example:

        normcheck show 'tail/group_norm[C=19]' specs/tail.yaml --impl kernels.py
    """
    flags = dict(locals())
    from normcheck._cli.one_case import choose, without_filters_or_files
    from normcheck._jobs import settings as config
    from normcheck._jobs.verify import prepare, verify_target
    from normcheck._judge.pictures import WorstPictures
    from normcheck._judge.results import Report
    from normcheck._reports.files import json_report
    from normcheck._reports.heatmap import drawing
    from normcheck._reports.terminal.console import make_console
    from normcheck._reports.terminal.show import print_case

    settings = config.from_flags(flags)
    if not no_config:
        settings = config.with_defaults(settings)
    console = make_console()
    reports: list[Report] = []
    with prepare(without_filters_or_files(settings)) as run:
        run.selection.entries = [choose(name, run.selection)]
        for target in run.targets:
            pictures = WorstPictures(output=output, axes=axes, limits=drawing.limits(console))
            report = verify_target(run, target, observe=pictures)
            if reports:
                console.line()
            print_case(console, report)
            reports.append(report)
    raise typer.Exit(json_report.exit_status(reports))
