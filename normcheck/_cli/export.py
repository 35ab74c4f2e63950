"""normcheck export"""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from normcheck._cli import options
from normcheck._cli.notes import print_notes
from normcheck._jobs.config import with_defaults
from normcheck._jobs.settings import CASES, FILTERS, REQUEST, Settings, as_words, names_of
from normcheck._reports.terminal.progress import progress

if TYPE_CHECKING:
    from normcheck._core.case import CaseData
    from normcheck._jobs.selection import Selection

Out = Annotated[Path, typer.Option("--out", metavar="DIR", help="The folder of the bundle.")]

# `verify --from` has to be told all of these again, in order to ask the same questions.
_QUESTIONS = (CASES, FILTERS, REQUEST, "no_config")


@options.takes(*_QUESTIONS)
def command(flags: Settings, out: Out = Path("bundle")) -> None:
    """Write cases as a bundle, for a machine that normcheck cannot drive.

    The kernel answers the bundle there, and `verify --from` judges what comes back.

    Example:

        normcheck export --suite standard --op layer_norm --out bundle
    """
    from normcheck._jobs.implementations import make_targets
    from normcheck._jobs.selection import select
    from normcheck._reports.text import count, printable, shell_command
    from normcheck._runners import bundle

    # The very settings that `verify --from` will have, so that both ask the same questions.
    flags = replace(flags, answers_from=out)
    settings = with_defaults(flags)
    repeated = as_words(flags, names_of(*_QUESTIONS, "answers_from"))
    verify = shell_command(["normcheck", "verify", *repeated])
    with select(settings) as selection:
        (target,) = make_targets(settings, selection.entries)
        cases = f"{count(len(selection.entries), 'case')} of {selection.source}"
        size, earlier = bundle.write_bundle(out, _load(selection), target, printable(cases), verify)
    print_notes([*settings.notes, *selection.notes])
    if earlier:
        print(printable(f"Moved the earlier answers to {earlier}"))
    print(printable(f"Wrote {out / bundle.CASES_FILE}: {cases}, {size / 1e6:,.2f} MB"))
    print(printable(f"Answer it as {out / bundle.GUIDE_FILE} says, then run:"))
    print(f"  {verify}")


def _load(selection: "Selection") -> "Iterator[CaseData]":
    with progress("export", len(selection.entries)) as advance:
        for entry in selection.entries:
            yield entry.load()
            advance()
