"""Error models: which arithmetic a kernel may use. docs/internals/bound.md derives them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from normcheck._core.errors import NormcheckError, squash, suggest
from normcheck._core.lazy import lazy

# Golden files record this. Raise it when the standard bound changes, so that theirs is not used.
REVISION = 4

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
    "steps=N": "an integer output up to N steps from the rounded answer",
}
ASSUMPTIONS = {
    "one-rounding": "the kernel computes in float32 and rounds once, at the output",
    "depth=N": "no addend goes through more than N additions",
}
# What needs a rounding to a half type before the output's.
ROUNDING_EARLY = frozenset({"half-statistics", "half-arithmetic"})
_RANGES = {"rsqrt-bits": (1, 52), "steps": (0, 255), "depth": (1, 10**18)}


@dataclass(frozen=True)
class ErrorModel:
    allow: frozenset[str] = frozenset()  # of the relaxations
    tight: bool = False
    rsqrt_bits: int | None = None
    steps: int = 0
    one_rounding: bool = False
    depth: int | None = None

    def __hash__(self) -> int:
        return hash(self.name)

    @property
    def allowances(self) -> list[str]:
        """As `--allow` takes them."""
        numbers = {"rsqrt-bits": self.rsqrt_bits, "steps": self.steps}
        named = [name for name in RELAXATIONS if name in self.allow]
        return named + [f"{name}={number}" for name, number in numbers.items() if number]

    @property
    def assumptions(self) -> list[str]:
        """As `--assume` takes them."""
        rounding = ["one-rounding"] if self.one_rounding else []
        return [*rounding, f"depth={self.depth}"] if self.depth else rounding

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


def parse_model(
    allow: str | Iterable[str] = (), tight: bool = False, assume: str | Iterable[str] = ()
) -> ErrorModel:
    allowed, assumed = _parse("--allow", allow), _parse("--assume", assume)
    if "one-rounding" in assumed and (early := sorted(ROUNDING_EARLY & allowed.keys())):
        raise NormcheckError(
            f"--assume one-rounding contradicts --allow {early[0]}, which rounds to a half type "
            "before the output. Drop one of them."
        )
    return ErrorModel(
        frozenset(allowed.keys() & RELAXATIONS.keys()),
        tight,
        rsqrt_bits=allowed.get("rsqrt-bits"),
        steps=allowed.get("steps") or 0,
        one_rounding="one-rounding" in assumed,
        depth=assumed.get("depth"),
    )


def _parse(flag: str, entries: str | Iterable[str]) -> dict[str, int | None]:
    """Each name that was given, with its number if it takes one."""
    listed = [entries] if isinstance(entries, str) else entries
    found: dict[str, int | None] = {}
    for text in (part for entry in listed for part in str(entry).split(",")):
        spelling, equals, digits = text.partition("=")
        name = _known_name(flag, spelling)
        if equals and name not in _RANGES:
            raise NormcheckError(f"{flag}: {name} takes no value. Write {flag} {name}.")
        number = _number(flag, name, digits.strip()) if name in _RANGES else None
        if found.setdefault(name, number) != number:
            raise NormcheckError(
                f"{flag}: {name}={found[name]} contradicts {name}={number}. Give one of them."
            )
    return found


def _known_name(flag: str, spelling: str) -> str:
    tables = {"--allow": ALLOWANCES, "--assume": ASSUMPTIONS}
    if name := _look_up(tables[flag], spelling):
        return name
    for other, table in tables.items():
        if name := _look_up(table, spelling):
            raise NormcheckError(f"{flag}: {name} belongs to {other}. Give it there.")
    raise NormcheckError(f"{flag}: unknown name '{spelling}'. {suggest(spelling, tables[flag])}")


def _look_up(table: Mapping[str, str], spelling: str) -> str | None:
    names = (entry.removesuffix("=N") for entry in table)
    return next((name for name in names if squash(name) == squash(spelling)), None)


def _number(flag: str, name: str, digits: str) -> int:
    least, most = _RANGES[name]
    if digits.isdecimal() and len(digits) < 20 and least <= int(digits) <= most:
        return int(digits)
    limits = f"from {least} up" if name == "depth" else f"from {least} to {most}"
    given = f", not '{digits}'" if digits else ""
    raise NormcheckError(f"{flag}: {name}=N takes a whole number {limits}{given}.")
