"""Ceilings that turn a slip or a hostile file into a quick refusal."""

import math
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from normcheck._core.errors import NormcheckError, squash, suggest

_AMOUNT = re.compile(r"(?P<digits>[0-9]{1,30})(?:e(?P<zeros>[0-9]{1,2}))?(?P<unit>[kmgt]i?|)b?")
_UNITS = {"": 1} | {
    prefix + binary: base**power
    for power, prefix in enumerate("kmgt", start=1)
    for binary, base in (("", 1000), ("i", 1024))
}
_LONGEST_TIMER = 1e8  # seconds; some systems refuse to set a timer for longer
_SPEC_LIMITS = ("spec_bytes", "spec_values", "cases", "tensor_bytes", "flash_bytes")


@dataclass(frozen=True)
class Limits:
    """The limits, with their defaults. The variable NORMCHECK_MAX_<NAME> moves each.

    `Limits()` has the bare defaults. Each job calls `Limits.parse`, which applies the environment
    and `--limit` to the five limits on specs. The last three are on files of arrays, and have no
    flag. They are never set on an instance: their users call `read_limit`.
    """

    spec_bytes: int = 8 << 20  # of one spec file
    spec_values: int = 5_000_000  # YAML nodes in one spec, with its aliases expanded
    cases: int = 100_000  # in one spec
    tensor_bytes: int = 8 << 30  # of one tensor, as a spec or a file declares it
    flash_bytes: int = 32 << 20  # of the data that `export --format c` writes
    unwritten_bytes: int = 1 << 30  # that the datasets of one file declare, and do not hold
    repeated_paths: int = 5_000  # through groups that other links lead to as well
    stall_seconds: float = 10  # of processor time in one call of HDF5; a slow disk takes none

    @classmethod
    def parse(cls, settings: Iterable[str]) -> "Limits":
        """Read settings such as `cases=200000` or `tensor_bytes=32GiB`."""
        names = {squash(name): name for name in _SPEC_LIMITS}
        amounts = {name: int(read_limit(name)) for name in _SPEC_LIMITS}
        for setting in settings:
            name, _, text = setting.partition("=")
            if squash(name) not in names:
                hint = suggest(name, _SPEC_LIMITS)
                raise NormcheckError(f"--limit {setting}: there is no limit '{name}'. {hint}")
            if not (amount := _whole_amount(text)):
                raise NormcheckError(
                    f"--limit {setting}: write NAME=VALUE with a positive whole number, "
                    "such as cases=200000 or tensor_bytes=32GiB."
                )
            amounts[names[squash(name)]] = amount
        return cls(**amounts)

    def check(self, name: str, amount: int, subject: str) -> None:
        """Refuse an `amount` above the limit `name`. `subject` reads like "the spec has"."""
        limit = getattr(self, name)
        if amount > limit:
            raise NormcheckError(
                f"{subject} {amount:,} {name.rpartition('_')[2]}, above the limit of {limit:,}. "
                f"If that is meant, raise it with --limit {name}={amount}"
            )


def variable_of(name: str) -> str:
    return f"NORMCHECK_MAX_{name.upper()}"


def read_limit(name: str) -> float:
    """Return the limit `name` as the environment sets it, or else its default."""
    text = os.environ.get(variable_of(name)) or str(getattr(Limits, name))
    is_time = name.endswith("_seconds")
    with suppress(ValueError):
        amount = _whole_amount(text) or float(text)
        if (0 < amount < _LONGEST_TIMER) if is_time else math.isfinite(amount):
            return amount
    wanted = "a number of seconds" if is_time else "a number"
    raise NormcheckError(f"{variable_of(name)} must be {wanted}, not '{text}'.")


def limit_error(name: str, cause: str) -> NormcheckError:
    """Make the error for a file beyond a limit. It names the variable, as `diff` has no --limit."""
    return NormcheckError(
        f"{cause}; the limit is {int(read_limit(name)):,}. If the file is meant to be so, "
        f"raise the limit with the environment variable {variable_of(name)}."
    )


def count_unwritten(path: Path, name: str, declared: int, written: int, others: int = 0) -> int:
    """Add the bytes that a dataset declares and does not hold to `others`, within the limit."""
    unwritten = others + max(0, declared - written)
    if unwritten > read_limit("unwritten_bytes"):
        cause = f"{path}: '{name}' declares {declared:,} bytes, of which {written:,} were written"
        if others:
            cause += f", and other datasets leave {others:,} unwritten"
        raise limit_error("unwritten_bytes", cause)
    return unwritten


def _whole_amount(text: str) -> int | None:
    match = _AMOUNT.fullmatch(text.replace("_", "").replace(" ", "").lower())
    if not match:
        return None
    return int(int(match["digits"]) * 10 ** int(match["zeros"] or 0) * _UNITS[match["unit"]])
