"""The command that runs one case again."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

_SEARCHED_IDS = 10_000  # searching all ids for every failure takes quadratic time


@dataclass(frozen=True)
class Rerun:
    arguments: Sequence[str]  # of `verify`: the targets, one implementation, the model
    ids: Collection[str]  # of all the cases that these arguments select

    def command(self, case_id: str) -> list[str]:
        """With -k if that selects this case alone; but it matches any part of any id."""
        searchable = len(self.ids) <= _SEARCHED_IDS and not set(case_id) & set("*\\")
        alone = searchable and self._listing.count(case_id) == 1
        return ["normcheck", "verify", *self.arguments, "-k" if alone else "--case", case_id]

    @cached_property
    def _listing(self) -> str:
        return "\0".join(self.ids)
