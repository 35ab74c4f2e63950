"""The command that runs one case again."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from normcheck._core.patterns import Pattern

_SEARCHED_IDS = 20_000  # searching all ids for every failure takes quadratic time


@dataclass(frozen=True)
class Rerun:
    arguments: Sequence[str]  # of `verify`: the targets, one implementation, the model
    ids: Collection[str]  # of all the cases that these arguments select

    def command(self, case_id: str) -> list[str]:
        """With -k if that selects this case alone; but it matches any part of any id."""
        # A star stands in for control characters, which not every shell can spell.
        pattern = "".join(c if c.isprintable() and c != "\\" else "*" for c in case_id)
        alone = len(self.ids) <= _SEARCHED_IDS and self._matches(pattern) == 1
        choice = ["-k", pattern] if alone else ["--case", case_id]
        return ["normcheck", "verify", *self.arguments, *choice]

    def _matches(self, pattern: str) -> int:
        if "*" not in pattern:
            return self._listing.count(pattern)
        return sum(map(Pattern.containing(pattern).matches, self.ids))

    @cached_property
    def _listing(self) -> str:
        return "\0".join(self.ids)
