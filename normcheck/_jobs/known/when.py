"""The `when` of a listed failure: its clauses, and how they are chosen for a run's failures.

These are not the triggers of a finding (`_diagnose/triggers.py`), and have the opposite aim. A
trigger is as narrow as the evidence allows, in any words that help. A clause is kept in the user's
file and must hold for the cases of later suites, so it has a fixed spelling, and is as wide as it
can be.
"""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from normcheck._core.case import Case
from normcheck._ops import op_for

Facts: TypeAlias = Mapping[str, str | int]
_SIZES = ("length", "rows", "innermost")  # the facts that are numbers


_VECTOR_WIDTHS = (2, 4, 8, 16, 32, 64, 128)
# A layout, a size or an attribute counts as spared by a fault only if so many cases with it passed
# that this many would have failed by chance. Cases of one family fail together, hence so many.
_EXPECTED_FAILURES = 6
_LEAST_SPARED_SHARE = 0.1  # fewer are often one family, which its data has spared
# Clauses describe a fault if this share of the cases that meet them fail. With less, the data
# decide, and what the failures have in common today is an accident of the suite.
_DESCRIBED_SHARE = 0.7


def group_axes(case: Case) -> str:
    """The letters of the op's `axes`, or else of the spatial ones: near enough to its groups."""
    return str(case.attrs.get("axes") or case.layout.axes[2:] or case.layout.axes[-1:])


def facts_of(case: Case) -> Facts:
    """What clauses can ask of a case. x has `rows` groups of `length` elements.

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


class Clause(NamedTuple):
    """One of `dtype=float16|bfloat16`, `gamma!=absent`, `length>1024`, `rows<8`, `length%8!=0`."""

    fact: str
    relation: str
    value: str

    @classmethod
    def parse(cls, text: str) -> "Clause":
        size = f"({'|'.join(_SIZES)})"
        forms = (size + r"(%)([1-9]\d{0,8})!=0", size + r"([<>])(\d{1,18})", r"(\w+)(!?=)(.+)")
        for form in forms:
            if found := re.fullmatch(form, text):
                return cls(*found.groups())
        raise ValueError(
            f"has the condition '{text}'. Write it as in dtype=float16|bfloat16, "
            "gamma!=absent, length>1024, rows<8 or length%8!=0."
        )

    def __str__(self) -> str:
        return f"{self.fact}{self.relation}{self.value}" + ("!=0" if self.relation == "%" else "")

    def holds(self, facts: Facts) -> bool:
        own = facts.get(self.fact, "default")
        match self.relation:
            case "%":
                return int(own) % int(self.value) != 0
            case ">":
                return int(own) > int(self.value)
            case "<":
                return int(own) < int(self.value)
        is_listed = str(own) in self.value.split("|")
        return is_listed if self.relation == "=" else not is_listed


def clauses_for(failed: Sequence[Facts], passed: Sequence[Facts]) -> list[Clause]:
    """Clauses that every failed case meets, and that leave out many cases which passed.

    The dtypes are always named. Further clauses are added one by one, the one that leaves out
    the most passes first, and are kept only if together they describe the fault.
    """
    dtypes = Clause("dtype", "=", "|".join(dict.fromkeys(str(t["dtype"]) for t in failed)))
    passed = [facts for facts in passed if dtypes.holds(facts)]
    further: list[Clause] = []
    while passed:
        left = {c: list(filter(c.holds, passed)) for c in _shared_clauses(failed, passed)}
        best = min(left, key=lambda clause: len(left[clause]), default=None)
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


def _shared_clauses(failed: Sequence[Facts], passed: Sequence[Facts]) -> Iterator[Clause]:
    """The clauses that all failures meet. Each leaves out only values with which a case passed."""
    for fact in dict.fromkeys(name for facts in (*failed, *passed) for name in facts):
        failing = {facts.get(fact, "default") for facts in failed}
        spared = {facts.get(fact, "default") for facts in passed} - failing
        if fact not in _SIZES:
            if spared:
                yield Clause(fact, "!=", "|".join(sorted(map(str, spared))))
            continue
        sizes = sorted(map(int, failing))
        if smaller := [int(size) for size in spared if int(size) < sizes[0]]:
            yield Clause(fact, ">", str(max(smaller)))
        if larger := [int(size) for size in spared if int(size) > sizes[-1]]:
            yield Clause(fact, "<", str(min(larger)))
        for width in _VECTOR_WIDTHS:
            if all(size % width for size in sizes):
                yield Clause(fact, "%", str(width))
