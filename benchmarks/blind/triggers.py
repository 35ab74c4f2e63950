"""Hold the words of each trigger against the cases of its finding.

A clause such as "only where C is above 512" says what every case with the fault has. It is read
here as a user would read it, without the code that wrote it. A clause that is not known is reported
too, so that a new wording cannot slip past the check.
"""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any

from normcheck._core.case import Case
from normcheck._ops import op_for
from normcheck._spec.loader import load_shipped
from normcheck._spec.suites import shipped_specs

_CLAIMS_NOTHING = ("not tied to any", "only on some data", "the search was", "on the data")


def contradictions(op: str, findings: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    """`findings` are those of a run of the standard suite, as its JSON report has them."""
    for finding in (each for each in findings if each["code"] != "state"):
        for clause in filter(None, finding["trigger"].split("; ")):
            if breaking := [id for id in finding["cases"] if not holds(clause, _cases(op)[id])]:
                yield f'"{clause}", but {breaking[0]} fails'


@cache
def _cases(op: str) -> dict[str, Case]:
    specs = (load_shipped(spec) for spec in shipped_specs("standard") if spec.op == op)
    return {plan.case.id: plan.case for spec in specs for plan in spec.cases}


def holds(clause: str, case: Case) -> bool:
    if found := re.fullmatch("only where (.+?) is (.+)", clause):
        return all(_size_is(words, _size(found[1], case)) for words in found[2].split(" and "))
    if found := re.fullmatch("only in (.+), not in .+", clause):
        own = {case.dtype.name, case.layout.name, case.output_layout.name}
        return not own.isdisjoint(found[1].split(" or "))
    if found := re.fullmatch(r"only in cases that set `(\w+)`", clause):
        return bool(getattr(case, found[1]) != getattr(Case, found[1], {}))
    if found := re.fullmatch(r"only with a non-default (\w+)", clause):
        return found[1] in op_for(case).decisive_attributes(case)
    if clause == "only with other axes than the last":
        return bool(case.attrs["axes"] != case.layout.order[-1])
    if found := re.fullmatch(r"only (with|without) (\w+)", clause):
        return (found[2] in case.inputs) == (found[1] == "with")
    if found := re.fullmatch(r"only with (\w+) (.+)", clause):
        return str(case.attrs.get(found[1]) or getattr(case, found[1], "")) in found[2].split(
            " or "
        )
    return clause.startswith(_CLAIMS_NOTHING)


def _size(quantity: str, case: Case) -> int:
    if quantity == "C / groups":
        return int(case.sizes["C"] // case.attrs["groups"])
    if "group" not in quantity:
        return math.prod(case.sizes.get(letter, 1) for letter in quantity.split(" * "))
    group = op_for(case).data_group(case)
    length = group.count if group else 1
    return length if quantity == "the length of a group" else math.prod(case.shape) // length


def _size_is(words: str, size: int) -> bool:
    if words == "not a power of two":
        return size & (size - 1) != 0
    relation, _, digits = words.rpartition(" ")
    number = int(digits.replace(",", ""))
    return {
        "": size == number,
        "above": size > number,
        "below": size < number,
        "a multiple of": size % number == 0,
        "not a multiple of": size % number != 0,
    }[relation]
