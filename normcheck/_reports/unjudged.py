"""The outputs and elements that a verdict says nothing about, in words."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from normcheck._judge.ranking import grouped
from normcheck._judge.results import CaseResult
from normcheck._ops import op_for
from normcheck._reports.text import count
from normcheck._runners.signatures import intended_name


class LeftOut(NamedTuple):
    how_many: str
    why: str = "sound kernels differ beside a NaN or an infinity, and after 0 / 0 or an overflow"

    def __str__(self) -> str:
        return f"{self.how_many}: {self.why}."


def left_out(results: Iterable[CaseResult]) -> Iterator[LeftOut]:
    """The elements of these cases that have no finite bound, if there are any."""
    if affected := [result for result in results if result.left_out_elements]:
        number = sum(result.left_out_elements for result in affected)
        elements = count(sum(result.elements for result in affected), "element")
        yield LeftOut(f"{number:,} of the {elements} in {count(len(affected), 'case')}")


def not_judged(results: Iterable[CaseResult]) -> Iterator[str]:
    """A sentence for each output that was not judged, to follow "Not judged:" in a report."""
    partial = (result for result in results if result.unjudged or result.unknown)
    for own in grouped(partial, lambda result: result.case.op).values():
        op = op_for(own[0].case)
        lacking = {name for result in own for name in result.unjudged}
        if names := [tensor.name for tensor in op.outputs if tensor.name in lacking]:
            yield f"{', '.join(names)} of {op.name}, which the kernel does not give."
        if names := [tensor.name for tensor in op.saved if tensor.name in lacking]:
            yield (
                f"{', '.join(names)} of {op.name}, for which nc_output gives NULL until "
                f'nc_gives(call, "{" ".join([*(t.name for t in op.outputs), *names])}").'
            )
        for name in dict.fromkeys(name for result in own for name in result.unknown):
            meant = intended_name(name, op.possible_outputs)
            hint = (
                f"Did you mean '{meant}'?" if meant else f"It has {', '.join(op.possible_outputs)}."
            )
            yield f"'{name}', which the kernel gives, is no output of {op.name}. {hint}"
