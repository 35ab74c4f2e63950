"""The command `export`."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from normcheck._cli import options
from normcheck._cli.failures import print_notes
from normcheck._jobs.config import with_defaults
from normcheck._jobs.settings import (
    CASES,
    ERROR_MODEL,
    FILTERS,
    REQUEST,
    Settings,
    as_words,
    names_of,
)
from normcheck._reports.terminal.progress import progress
from normcheck._reports.text import count, printable, shell_command

if TYPE_CHECKING:
    from normcheck._core.case import CaseData
    from normcheck._jobs.selection import Selection
    from normcheck._runners.target import Target

Out = Annotated[Path, typer.Option("--out", metavar="DIR", help="The folder to write to.")]
Format = Annotated[
    Literal["wire", "c"],
    typer.Option("--format", help="A bundle to answer, or C with which a kernel judges itself."),
]

# `verify --from` has to be told all of these again, in order to ask the same questions.
_QUESTIONS = (CASES, FILTERS, REQUEST, "no_config")
_VERDICT = (ERROR_MODEL, "allow_unsupported", "allow_inconclusive", "min_passed")


@options.takes(*_QUESTIONS, *_VERDICT)
def export_command(flags: Settings, out: Out = Path("bundle"), form: Format = "wire") -> None:
    """Write cases for a machine that normcheck cannot drive.

    The kernel answers a bundle there, and `verify --from` judges what comes back. With --format c
    the allowed errors go along, and a C kernel built with -DNORMCHECK_EMBEDDED judges itself.
    The default targets are those of verify.

    Example:

        normcheck export --suite standard --op layer_norm --out bundle
    """
    from normcheck._jobs.implementations import make_targets
    from normcheck._jobs.selection import select

    # The very settings that `verify --from` will have, so that both ask the same questions.
    flags = replace(flags, answers_from=out)
    settings = with_defaults(flags)
    with select(settings) as selection, progress("export", len(selection.entries)) as advance:
        (target,) = make_targets(settings, selection.entries)
        cases = printable(f"{count(len(selection.entries), 'case')} of {selection.source}")
        if form == "c":
            lines = _as_c(settings, selection, target, cases, out, advance)
        else:
            lines = _as_bundle(flags, _load(selection, advance), target, cases, out)
    print_notes([*settings.notes, *selection.notes])
    print("\n".join(map(printable, lines)))


def _as_bundle(
    flags: Settings, loaded: "Iterator[CaseData]", target: "Target", cases: str, out: Path
) -> list[str]:
    from normcheck._runners import bundle

    repeated = as_words(flags, names_of(*_QUESTIONS, *_VERDICT, "answers_from"))
    verify = shell_command(["normcheck", "verify", *repeated])
    size, earlier = bundle.write_bundle(out, loaded, target, cases, verify)
    return [
        *([f"Moved the earlier answers to {earlier}"] if earlier else []),
        f"Wrote {out / bundle.CASES_FILE}: {cases}, {size / 1e6:,.2f} MB",
        f"Answer it as {out / bundle.GUIDE_FILE} says, then run:",
        f"  {verify}",
    ]


def _as_c(
    settings: Settings,
    selection: "Selection",
    target: "Target",
    cases: str,
    out: Path,
    advance: Callable[[], None],
) -> list[str]:
    from normcheck._jobs.embed import CASES_HEADER, embed

    image = embed(settings, selection, target.options, cases, out, advance)
    flash, ram = (-(-size // 1024) for size in (image.flash, image.ram))
    unused = as_words(settings, ["known_failures", "require_all"])
    return [
        *([f"Note: the kernel's own verdict goes without {' '.join(unused)}."] if unused else []),
        f"Wrote {out / CASES_HEADER}: {cases}",
        f"On a 32-bit board they take about {flash:,} KiB of flash and {ram:,} KiB of RAM.",
        f"Build your kernel with: {shell_command(['-DNORMCHECK_EMBEDDED', '-I', str(out)])}",
    ]


def _load(selection: "Selection", advance: Callable[[], None]) -> "Iterator[CaseData]":
    for entry in selection.entries:
        yield entry.load()
        advance()
