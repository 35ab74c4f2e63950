"""Ceilings that turn a slip or a hostile file into a quick refusal."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, fields

from normcheck._core.errors import NormcheckError, squash, suggest

_AMOUNT = re.compile(r"(?P<digits>[0-9]{1,30})(?:e(?P<zeros>[0-9]{1,2}))?(?P<unit>[kmgt]i?|)b?")
_UNITS = {"": 1} | {
    prefix + binary: base**power
    for power, prefix in enumerate("kmgt", start=1)
    for binary, base in (("", 1000), ("i", 1024))
}


@dataclass(frozen=True)
class Limits:
    spec_bytes: int = 8 << 20  # of one spec file
    spec_values: int = 5_000_000  # YAML nodes in one spec, with its aliases expanded
    cases: int = 100_000  # in one spec
    tensor_bytes: int = 8 << 30  # of one tensor, as a spec or a file declares it

    @classmethod
    def parse(cls, settings: Iterable[str]) -> "Limits":
        """The defaults, changed by settings such as `cases=200000` or `tensor_bytes=32GiB`."""
        names = {squash(field.name): field.name for field in fields(cls)}
        changes = {}
        for setting in settings:
            name, _, amount = setting.partition("=")
            if squash(name) not in names:
                hint = suggest(name, names.values())
                raise NormcheckError(f"--limit {setting}: there is no limit '{name}'. {hint}")
            match = _AMOUNT.fullmatch(amount.replace("_", "").replace(" ", "").lower())
            if not match or not int(match["digits"]):
                raise NormcheckError(
                    f"--limit {setting}: write NAME=VALUE with a positive whole number, "
                    "such as cases=200000 or tensor_bytes=32GiB."
                )
            factor = 10 ** int(match["zeros"] or 0) * _UNITS[match["unit"]]
            changes[names[squash(name)]] = int(match["digits"]) * factor
        return cls(**changes)

    def check(self, name: str, amount: int, subject: str) -> None:
        """Refuse an `amount` above the limit `name`. `subject` reads like "the spec has"."""
        limit = getattr(self, name)
        if amount > limit:
            raise NormcheckError(
                f"{subject} {amount:,} {name.rpartition('_')[2]}, above the limit of {limit:,}. "
                f"If that is meant, raise it with --limit {name}={amount}"
            )
