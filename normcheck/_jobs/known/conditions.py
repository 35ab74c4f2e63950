"""Which cases a known failure is limited to, in terms that hold for any ids and any data."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from normcheck._core.case import Case
from normcheck._jobs.known.describing import group_axes
from normcheck._ops import op_for

Traits: TypeAlias = Mapping[str, str | int]

_SIZES = ("length", "rows", "innermost")
_VECTOR_WIDTHS = (2, 4, 8, 16, 32, 64, 128)
# A layout, a size or an attribute counts as spared by a fault only if so many cases with it passed
# that this many would have failed by chance. Cases of one family fail together, hence so many.
_EXPECTED_FAILURES = 6
_LEAST_SPARED_SHARE = 0.1  # fewer are often one family, which its data has spared
# Conditions describe a fault if this share of the cases that meet them fail. With less, the data
# decide, and what the failures have in common today is an accident of the suite.
_DESCRIBED_SHARE = 0.7


def traits_of(case: Case) -> Traits:
    """What conditions can ask of a case. x has `rows` groups of `length` elements.

    `innermost` is the size of its last axis in memory.
    """
    length = math.prod(case.sizes[axis] for axis in group_axes(case))
    inputs = (tensor.name for tensor in op_for(case).inputs if tensor.optional)
    return {
        **{name: re.sub(r"[\s|]", "", str(value)) or "none" for name, value in case.attrs.items()},
        **{name: "given" if name in case.inputs else "absent" for name in inputs},
        "dtype": case.dtype.name,
        "layout": case.layout.name,
        "length": length,
        "innermost": case.layout.physical_shape(case.shape)[-1],
        "rows": math.prod(case.shape) // max(length, 1),
    }


@dataclass(frozen=True)
class Condition:
    """One of `dtype=float16|bfloat16`, `gamma!=absent`, `length>1024`, `rows<8`, `length%8!=0`."""

    trait: str
    relation: str
    value: str

    @classmethod
    def parse(cls, text: str) -> "Condition":
        """Raises ValueError for text of no such form."""
        size = f"({'|'.join(_SIZES)})"
        forms = (size + r"(%)([1-9]\d{0,8})!=0", size + r"([<>])(\d{1,18})", r"(\w+)(!?=)(.+)")
        for form in forms:
            if found := re.fullmatch(form, text):
                return cls(*found.groups())
        raise ValueError(text)

    def __str__(self) -> str:
        return f"{self.trait}{self.relation}{self.value}" + ("!=0" if self.relation == "%" else "")

    def holds(self, traits: Traits) -> bool:
        own = traits.get(self.trait, "default")
        match self.relation:
            case "%":
                return int(own) % int(self.value) != 0
            case ">":
                return int(own) > int(self.value)
            case "<":
                return int(own) < int(self.value)
        return (str(own) in self.value.split("|")) == (self.relation == "=")


def conditions_for(failed: Sequence[Traits], passed: Sequence[Traits]) -> list[Condition]:
    """Conditions that every failed case meets, and that leave out many cases which passed.

    The dtypes are always named. Further conditions are added one by one, the one that leaves out
    the most passes first, and are kept only if together they describe the fault.
    """
    dtypes = Condition("dtype", "=", "|".join(dict.fromkeys(str(t["dtype"]) for t in failed)))
    passed = [traits for traits in passed if dtypes.holds(traits)]
    further: list[Condition] = []
    while passed:
        left = {c: list(filter(c.holds, passed)) for c in _shared_conditions(failed, passed)}
        best = min(left, key=lambda condition: len(left[condition]), default=None)
        if best is None or not _is_telling(len(passed) - len(left[best]), len(failed), len(passed)):
            break
        further.append(best)
        passed = left[best]
    is_described = len(failed) >= _DESCRIBED_SHARE * (len(failed) + len(passed))
    return [dtypes, *further] if is_described else [dtypes]


def _is_telling(spared: int, failures: int, passes: int) -> bool:
    """Whether chance is unlikely to have put none of the failures among `spared` cases."""
    cases = failures + passes
    return spared >= _LEAST_SPARED_SHARE * cases and spared * failures >= _EXPECTED_FAILURES * cases


def _shared_conditions(failed: Sequence[Traits], passed: Sequence[Traits]) -> Iterator[Condition]:
    """Each is as wide as it can be: it leaves out only values with which a case has passed."""
    for trait in dict.fromkeys(name for traits in (*failed, *passed) for name in traits):
        failing = {traits.get(trait, "default") for traits in failed}
        spared = {traits.get(trait, "default") for traits in passed} - failing
        if trait not in _SIZES:
            if spared:
                yield Condition(trait, "!=", "|".join(sorted(map(str, spared))))
            continue
        sizes = sorted(map(int, failing))
        if smaller := [int(size) for size in spared if int(size) < sizes[0]]:
            yield Condition(trait, ">", str(max(smaller)))
        if larger := [int(size) for size in spared if int(size) > sizes[-1]]:
            yield Condition(trait, "<", str(min(larger)))
        for width in _VECTOR_WIDTHS:
            if all(size % width for size in sizes):
                yield Condition(trait, "%", str(width))
