"""For the commands that take a single case by name."""

import difflib

from normcheck._core.errors import NormcheckError
from normcheck._core.patterns import Pattern
from normcheck._jobs.config import with_defaults
from normcheck._jobs.entries import CaseEntry
from normcheck._jobs.selection import Selection
from normcheck._jobs.settings import FILTERS, REPORTS, Settings
from normcheck._reports.text import printable

_LISTED = 8


def one_case_settings(flags: Settings) -> Settings:
    """A team's defaults for `verify` must neither hide the case nor have files written."""
    return with_defaults(flags).without(FILTERS, REPORTS)


def choose(name: str, selection: Selection) -> CaseEntry:
    """The case with this id, or else the only one that `-k` would select."""
    by_id = {entry.id: entry for entry in selection.available}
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
