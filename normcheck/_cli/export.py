"""normcheck export"""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from normcheck._cli import options

if TYPE_CHECKING:
    from normcheck._core.case import CaseData
    from normcheck._jobs.selection import Selection

Out = Annotated[Path, typer.Option("--out", metavar="DIR", help="The folder of the bundle.")]

# What `verify --from` has to be told again, in order to ask the same questions.
_REPEATED = (
    *("suite", "op", "dtype", "layout", "k", "case", "seed", "limit"),
    *("impl_option", "device", "provider", "repeat", "answers_from"),
)


def command(
    targets: options.Targets = None,
    out: Out = Path("bundle"),
    suite: options.Suites = None,
    op: options.Ops = None,
    dtype: options.DTypes = None,
    layout: options.Layouts = None,
    k: options.Patterns = None,
    case: options.CaseIds = None,
    seed: options.Seed = None,
    impl_option: options.ImplOptions = None,
    device: options.Device = None,
    provider: options.Provider = None,
    repeat: options.Repeat = None,
    limit: options.Limit = None,
    no_config: options.NoConfig = False,
) -> None:
    """Write cases as a bundle, for a machine that normcheck cannot drive.

    The kernel answers the bundle there, and `verify --from` judges what comes back.

    Example:

        normcheck export --suite standard --op layer_norm --out bundle
    """
    flags = dict(locals())
    from normcheck._jobs import settings as config
    from normcheck._jobs.implementations import make_targets
    from normcheck._jobs.selection import Query, select
    from normcheck._reports.text import count, printable, shell_command
    from normcheck._runners import bundle

    # The very settings that `verify --from` will have, so that both ask the same questions.
    given = config.from_flags({**flags, "answers_from": out})
    settings = given if no_config else config.with_defaults(given)
    (target,) = make_targets(settings, ())
    repeated = config.as_words(given, _REPEATED)
    verify = shell_command(["normcheck", "verify", *repeated, *["--no-config"] * no_config])
    with select(Query.of(settings)) as selection:
        cases = f"{count(len(selection.entries), 'case')} of {selection.source}"
        size = bundle.write_bundle(out, _load(selection), target, printable(cases), verify)
    print(printable(f"Wrote {out / bundle.CASES_FILE}: {cases}, {size / 1e6:,.2f} MB"))
    print(printable(f"Answer it as {out / bundle.GUIDE_FILE} says, then run:"))
    print(f"  {verify}")


def _load(selection: "Selection") -> "Iterator[CaseData]":
    from normcheck._reports.terminal.progress import progress

    with progress("export", len(selection.entries)) as advance:
        for entry in selection.entries:
            yield entry.load()
            advance()
