"""The command that runs one case again."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from normcheck._core.findings import Code, Finding
from normcheck._core.spellings import Pattern

_SEARCHED_IDS = 20_000  # searching all ids for every failure takes quadratic time


@dataclass(frozen=True)
class Rerun:
    """Makes the command for any case of one run."""

    arguments: Sequence[str]  # of `verify`: the targets, one implementation, the model
    ids: Collection[str]  # of all the cases that these arguments select
    findings: Sequence[Finding] = ()

    def command(self, case_id: str) -> list[str]:
        return ["normcheck", "verify", *self.arguments, *self._choice(case_id)]

    def _choice(self, case_id: str) -> list[str]:
        """The flags that select the case. -k is shorter, but may match a part of another id too."""
        if case_id in self._after_others:
            return [*self._after_others[case_id], "--jobs", "1"]
        # A star stands in for control characters, which not every shell can spell.
        pattern = "".join(c if c.isprintable() and c != "\\" else "*" for c in case_id)
        alone = len(self.ids) <= _SEARCHED_IDS and self._matches(pattern) == 1
        return ["-k", pattern] if alone else ["--case", case_id]

    @cached_property
    def _after_others(self) -> dict[str, list[str]]:
        """The filters, by id, for the cases of an op whose kernel keeps state between calls.

        Such a case may pass alone. So it runs after the case that was seen to make it fail, or if
        none is known, with the whole op.
        """
        filters: dict[str, list[str]] = {}
        for state in (finding for finding in self.findings if finding.code == Code.STATE):
            whole_op = [] if state.op in self.arguments else ["--op", state.op]
            of_op = (finding for finding in self.findings if finding.op == state.op)
            filters |= {id: whole_op for finding in of_op for id in finding.cases}
            filters |= {last: ["--case", first, "--case", last] for first, last in state.calls}
        return filters

    def _matches(self, pattern: str) -> int:
        if "*" not in pattern:
            return self._listing.count(pattern)
        return sum(map(Pattern.containing(pattern).matches, self.ids))

    @cached_property
    def _listing(self) -> str:
        return "\0".join(self.ids)
