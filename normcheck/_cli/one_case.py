"""The commands `show` and `explain`, which take a single case by name."""

import difflib
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from normcheck._cli import options
from normcheck._core.errors import NormcheckError
from normcheck._core.patterns import Pattern
from normcheck._jobs.config import with_defaults
from normcheck._jobs.settings import FILTERS, REPORTS, Settings, names_of
from normcheck._reports.text import printable

if TYPE_CHECKING:
    from normcheck._jobs.entries import CaseEntry
    from normcheck._jobs.selection import Selection

_LISTED = 8  # the most ids that an error message lists


Axes = Annotated[
    str | None,
    typer.Option("--axes", metavar="AXES", help="The axis down and the one across, such as HW."),
]
Output = Annotated[
    str | None,
    typer.Option("--output", metavar="NAME", help="The output to draw. Default: the worst."),
]


@options.takes(*options.ONE_CASE)
def show_command(
    flags: Settings, name: options.CaseName = None, axes: Axes = None, output: Output = None
) -> None:
    """Run one case and draw where its errors lie, and how large they are.

    The targets, the defaults and the exit status are those of verify.

    Example:

        normcheck show 'tail/group_norm[C=19]' specs/tail.yaml --impl kernels.py
    """
    from normcheck._jobs.verify import prepare, verify_target
    from normcheck._judge.pictures import WorstPictures
    from normcheck._judge.results import Report
    from normcheck._reports.files import json_report
    from normcheck._reports.heatmap import drawing
    from normcheck._reports.terminal.console import make_console
    from normcheck._reports.terminal.show import print_case

    console = make_console()
    reports: list[Report] = []
    name, settings = _name_and_settings(flags, name)
    with prepare(settings) as run:
        run.selection.entries = [_choose(name, run.selection)]
        for target in run.targets:
            pictures = WorstPictures(output=output, axes=axes, limits=drawing.limits(console))
            report = verify_target(run, target, observe=pictures, advises=False)
            if reports:
                console.line()
            print_case(console, report)
            reports.append(report)
    raise typer.Exit(json_report.exit_status(reports))


@options.takes(*options.ONE_CASE)
def explain_command(flags: Settings, name: options.CaseName = None) -> None:
    """Show one case's allowed error at its worst element, term by term.

    With an implementation that is its worst element; without one, the element with the largest
    allowed error. The targets and the defaults are those of verify.

    Example:

        normcheck explain 'layer_norm/offset[dtype=float32,layout=NHWC,gamma+beta=null,C=19]'
    """
    from normcheck._jobs.checker import Checker
    from normcheck._jobs.explain import explain, widest_element
    from normcheck._jobs.implementations import is_self_test, make_targets
    from normcheck._jobs.selection import select
    from normcheck._jobs.verification import error_model
    from normcheck._reports.terminal.console import make_console
    from normcheck._reports.terminal.explain import print_explanation

    name, settings = _name_and_settings(flags, name)
    console = make_console()
    with select(settings) as selection:
        entry = _choose(name, selection)
        data, model = entry.load(), error_model(settings, selection).for_case(entry.case)
        if is_self_test(settings):
            print_explanation(console, explain(data, model, *widest_element(data, model)), None)
            return
        for number, target in enumerate(make_targets(settings, [entry])):
            with Checker(model, on_slow=settings.on_slow).start(target) as check:
                [(result, _)] = check([entry])
            if result.worst is None:
                raise NormcheckError(
                    f"{target.impl} gave nothing to compare ({result.status}: {result.reason}). "
                    "Leave out the implementation to see the bound alone."
                )
            if number > 0:
                console.line()
            found = explain(
                replace(data, case=result.case), model, result.worst.output, result.worst.index
            )
            print_explanation(console, found, result)


def _name_and_settings(flags: Settings, first: str | None) -> tuple[str | None, Settings]:
    """Return the name of the case, if the first argument is one, and the settings.

    A rerun command should work with `show` in place of `verify`, so -k or --case may name the case
    instead. A team's defaults for `verify` must neither hide the case nor have files written.
    """
    if first and (flags.k or flags.case) and Path(first).exists():
        flags = replace(flags, targets=(Path(first), *flags.targets))
        first = None
    if not (first or flags.k or flags.case):
        raise NormcheckError("name a case: by its id or a part of it, or with -k or --case.")
    settings = with_defaults(flags)
    hiding = settings.from_file.intersection(names_of(FILTERS))
    return first, settings.without(*hiding, REPORTS)


def _choose(name: str | None, selection: "Selection") -> "CaseEntry":
    """Choose the case with this id, or else the only one that has `name` in its id."""
    by_id = {entry.id: entry for entry in selection.entries}
    if name is None and len(by_id) > 1:
        raise NormcheckError(f"{len(by_id):,} cases are selected. Name one:{_listing([*by_id])}")
    if name is None:
        return selection.entries[0]
    if name in by_id:
        return by_id[name]
    pattern = Pattern.containing(name)
    matching = [case_id for case_id in by_id if pattern.matches(case_id)]
    if len(matching) == 1:
        return by_id[matching[0]]
    if matching:
        raise NormcheckError(
            f"'{name}' is part of {len(matching):,} ids in {selection.source}. "
            f"Give more of one:{_listing(matching)}"
        )
    nearest = difflib.get_close_matches(name, by_id, n=3)
    raise NormcheckError(
        f"no case of {selection.source} has '{name}' in its id. If it is elsewhere, add its spec, "
        f"its golden file or its --suite. {'The nearest ids' if nearest else 'Ids look like'}:"
        f"{_listing(nearest or list(by_id)[:3])}"
    )


def _listing(ids: list[str]) -> str:
    lines = [*ids[:_LISTED], "..."] if len(ids) > _LISTED else ids
    return "".join(f"\n  {printable(line)}" for line in lines)
