"""Error models: which arithmetic a kernel may use. docs/internals/bound.md derives them."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import permutations
from typing import TYPE_CHECKING, Any, NamedTuple

from normcheck._core.errors import NormcheckError, squash, suggest
from normcheck._core.lazy import lazy

if TYPE_CHECKING:
    from normcheck._core.case import Case

# Golden files record this. Raise it when the standard bound changes, so that theirs is not used.
REVISION = 5

# From the mildest to the widest.
RELAXATIONS = {
    "flush-to-zero": "subnormal inputs, intermediates and outputs may become zero",
    "one-pass-variance": "variance as E[x^2] - E[x]^2, with or without a shift",
    "relaxed-math": "division, roots, exp and pow as OpenCL, Vulkan and WGSL permit",
    "approximate-rsqrt": "a hardware estimate of the reciprocal square root, good to 8 bits",
    "half-statistics": "mean, variance and reciprocal root rounded to a half type",
    "truncation": "stores to a narrower type round toward zero",
    "half-arithmetic": "every operation, sums included, in a half type",
}
ALLOWANCES = {
    **RELAXATIONS,
    "rsqrt-bits=N": "a reciprocal square root that is good to N bits",
    "exp-bits=N": "an exponential that is good to N bits",
    "steps=N": "an integer output up to N steps from the rounded answer",
    "floor=X": "any error up to X, for a kernel that clamps or cuts off a tail",
}
ASSUMPTIONS = {
    "one-rounding": "the kernel computes in float32 and rounds once, at the output",
    "depth=N": "no addend goes through more than N additions",
}
# What needs a rounding to a half type before the output's.
ROUNDING_EARLY = frozenset({"half-statistics", "half-arithmetic"})
# The least and the most for each name that takes a whole number.
_RANGES = {"rsqrt-bits": (1, 52), "exp-bits": (1, 52), "steps": (0, 65535), "depth": (1, 10**18)}


class Entry(NamedTuple):
    """One value of --allow or --assume, such as softmax:int16:steps=90."""

    name: str
    number: float | None = None
    op: str = ""  # empty for every op
    dtype: str = ""  # of x; empty for every dtype

    def __str__(self) -> str:
        setting = self.name if self.number is None else f"{self.name}={self.number}"
        return ":".join(filter(None, [self.op, self.dtype, setting]))

    def covers(self, op: str, dtype: str) -> bool:
        return self.op in ("", op) and self.dtype in ("", dtype)


@dataclass(frozen=True)
class ErrorModel:
    """A run's model may have `scoped` entries. A bound is derived under `for_case` of it."""

    allow: frozenset[str] = frozenset()  # of the relaxations
    tight: bool = False
    rsqrt_bits: int | None = None
    exp_bits: int | None = None
    steps: int = 0
    floor: float = 0.0
    one_rounding: bool = False
    depth: int | None = None
    scoped: tuple[Entry, ...] = ()  # those for one op or dtype, the narrowest last

    def __hash__(self) -> int:
        return hash(self.name)

    def for_case(self, case: "Case") -> "ErrorModel":
        return _narrowed_to(self, case.op, case.dtype.name) if self.scoped else self

    def adding(self, *entries: Entry) -> "ErrorModel":
        """The model with these entries in force, whatever they are scoped to."""
        model = self
        for name, number, _, _ in entries:
            change: dict[str, Any] = {name.replace("-", "_"): True if number is None else number}
            if name in RELAXATIONS:
                change = {"allow": model.allow | {name}}
            model = replace(model, **change)
        return model

    @property
    def allowances(self) -> list[str]:
        return self._written(ALLOWANCES)

    @property
    def assumptions(self) -> list[str]:
        return self._written(ASSUMPTIONS)

    def _written(self, table: Mapping[str, str]) -> list[str]:
        """The model's entries from one table, as its flag takes them."""
        names, entries = [key.partition("=")[0] for key in table], []
        for name in names:
            if setting := name in self.allow or getattr(self, name.replace("-", "_"), None):
                entries.append(Entry(name, None if setting is True else setting))
        return [str(entry) for entry in (*entries, *self.scoped) if entry.name in names]

    @lazy
    def name(self) -> str:
        parts = [*self.allowances, *self.assumptions]
        return "+".join(["tight", *parts] if self.tight else parts) or "standard"

    @property
    def truncates(self) -> bool:
        return "truncation" in self.allow


STANDARD = ErrorModel()
TIGHT = ErrorModel(tight=True)
# From the strictest to the widest.
LADDER = (TIGHT, STANDARD, *(ErrorModel(frozenset({name})) for name in RELAXATIONS))


@lru_cache(maxsize=1024)
def _narrowed_to(model: ErrorModel, op: str, dtype: str) -> ErrorModel:
    return replace(model, scoped=()).adding(*(e for e in model.scoped if e.covers(op, dtype)))


def parse_model(
    allow: str | Iterable[str] = (),
    tight: bool = False,
    assume: str | Iterable[str] = (),
    op_name: Callable[[str], str] = str,
) -> ErrorModel:
    """`op_name` gives the name of the op that an entry spells, or raises NormcheckError.

    Where several entries give one case a number, the one for its op beats that for its dtype.
    """
    given = [*_entries("--allow", allow), *_entries("--assume", assume)]
    entries = dict.fromkeys(entry._replace(op=entry.op and op_name(entry.op)) for entry in given)
    for first, second in permutations(entries, 2):
        _refuse_contradiction(first, second)
    scoped = [entry for entry in entries if entry.op or entry.dtype]
    scoped.sort(key=lambda entry: (bool(entry.op), bool(entry.dtype), str(entry)))
    everywhere = (entry for entry in entries if entry not in scoped)
    return ErrorModel(tight=tight, scoped=tuple(scoped)).adding(*everywhere)


def _refuse_contradiction(first: Entry, second: Entry) -> None:
    if first._replace(number=None) == second._replace(number=None):
        flag = "--assume" if _look_up(ASSUMPTIONS, first.name) else "--allow"
        raise NormcheckError(f"{flag}: {first} contradicts {second}. Give one of them.")
    op, dtype = first.op or second.op, first.dtype or second.dtype
    share_a_case = first.covers(op, dtype) and second.covers(op, dtype)
    if first.name == "one-rounding" and second.name in ROUNDING_EARLY and share_a_case:
        raise NormcheckError(
            f"--assume {first} contradicts --allow {second}, which rounds to a half type "
            "before the output. Drop one of them."
        )


def _entries(flag: str, given: str | Iterable[str]) -> Iterator[Entry]:
    from normcheck._core.dtypes import find_dtype  # here, so that --help need not load NumPy

    listed = [given] if isinstance(given, str) else given
    for text in (part for entry in listed for part in str(entry).split(",")):
        scope_and_name, equals, digits = text.partition("=")
        *scope, spelling = (word.strip() for word in scope_and_name.split(":"))
        name = _known_name(flag, spelling)
        takes_number = name == "floor" or name in _RANGES
        if equals and not takes_number:
            raise NormcheckError(f"{flag}: {name} takes no value. Write {flag} {name}.")
        number = _number(flag, name, digits.strip()) if takes_number else None
        dtypes = [dtype.name for dtype in map(find_dtype, scope) if dtype]
        ops = [word for word in scope if not find_dtype(word)]
        if len(ops) > 1 or len(dtypes) > 1 or "" in ops:
            raise NormcheckError(
                f"{flag}: '{text}' may start with one op, one dtype or one of each, "
                f"as in softmax:int16:{name}{equals}{digits}."
            )
        yield Entry(name, number, "".join(ops), "".join(dtypes))


def _known_name(flag: str, spelling: str) -> str:
    tables = {"--allow": ALLOWANCES, "--assume": ASSUMPTIONS}
    if name := _look_up(tables[flag], spelling):
        return name
    for other, table in tables.items():
        if name := _look_up(table, spelling):
            raise NormcheckError(f"{flag}: {name} belongs to {other}. Give it there.")
    raise NormcheckError(f"{flag}: unknown name '{spelling}'. {suggest(spelling, tables[flag])}")


def _look_up(table: Mapping[str, str], spelling: str) -> str | None:
    names = (entry.partition("=")[0] for entry in table)
    return next((name for name in names if squash(name) == squash(spelling)), None)


def _number(flag: str, name: str, digits: str) -> float:
    given = f", not '{digits}'" if digits else ""
    if name == "floor":
        try:
            floor = float(digits)
        except ValueError:
            floor = math.nan
        if 0 <= floor < math.inf:
            return floor
        raise NormcheckError(f"{flag}: floor=X takes a number from 0 up, such as 1e-30{given}.")
    least, most = _RANGES[name]
    if digits.isdecimal() and len(digits) < 20 and least <= int(digits) <= most:
        return int(digits)
    limits = f"from {least} up" if name == "depth" else f"from {least} to {most}"
    raise NormcheckError(f"{flag}: {name}=N takes a whole number {limits}{given}.")
