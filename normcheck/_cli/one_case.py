"""For the commands that take a single case by name."""

import difflib
from dataclasses import replace
from pathlib import Path

from normcheck._core.errors import NormcheckError
from normcheck._core.patterns import Pattern
from normcheck._jobs.config import with_defaults
from normcheck._jobs.entries import CaseEntry
from normcheck._jobs.selection import Selection
from normcheck._jobs.settings import FILTERS, REPORTS, Settings, names_of
from normcheck._reports.text import printable

_LISTED = 8


def one_case(flags: Settings, first: str | None) -> tuple[str | None, Settings]:
    """The name of the case, if the first argument is one, and the settings.

    So that a rerun command works with `show` in place of `verify`, -k or --case may name the case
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


def choose(name: str | None, selection: Selection) -> CaseEntry:
    """The case with this id, or else the only one that has `name` in its id."""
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
