"""Error models: which arithmetic a kernel may use. docs/internals/bound.md derives them."""

from collections.abc import Iterable
from dataclasses import dataclass

from normcheck._core.errors import NormcheckError, squash, suggest

# From the mildest to the widest.
RELAXATIONS = {
    "flush-to-zero": "subnormal inputs, intermediates and outputs may become zero",
    "one-pass-variance": "variance as E[x^2] - E[x]^2, with or without a shift",
    "approximate-rsqrt": "a hardware estimate of the reciprocal square root, good to 8 bits",
    "half-statistics": "mean, variance and reciprocal root rounded to a half type",
    "half-arithmetic": "every operation, sums included, in a half type",
}


@dataclass(frozen=True)
class ErrorModel:
    allow: frozenset[str] = frozenset()
    tight: bool = False

    @property
    def name(self) -> str:
        relaxations = [name for name in RELAXATIONS if name in self.allow]
        return "+".join(["tight", *relaxations] if self.tight else relaxations) or "standard"


STANDARD = ErrorModel()
TIGHT = ErrorModel(tight=True)
# From the strictest to the widest.
LADDER = (TIGHT, STANDARD, *(ErrorModel(frozenset({name})) for name in RELAXATIONS))


def parse_model(allow: Iterable[str] = (), tight: bool = False) -> ErrorModel:
    by_spelling = {squash(name): name for name in RELAXATIONS}
    names = set()
    for text in (part for entry in allow for part in entry.split(",")):
        if squash(text) not in by_spelling:
            raise NormcheckError(f"--allow: unknown name '{text}'. {suggest(text, RELAXATIONS)}")
        names.add(by_spelling[squash(text)])
    return ErrorModel(frozenset(names), tight)
