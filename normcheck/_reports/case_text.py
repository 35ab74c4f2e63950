"""A case and a finding in words, which every report, assertion and test shares."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import reduce
from typing import TypeAlias

import numpy as np

from normcheck._core.findings import Finding
from normcheck._judge.results import CaseResult, grouped, magnitude
from normcheck._ops import op_for
from normcheck._reports.text import count, figure, pair, position, printable, printable_lines, share
from normcheck._runners.signatures import intended_name
from normcheck._spec.writing import without_definition

# For each tensor of a torch reference, the letters of the axes in each of its dimensions.
Dimensions: TypeAlias = Mapping[str, tuple[str, ...]]
WHY_LEFT_OUT = "sound kernels differ beside a NaN or an infinity, and after 0 / 0 or an overflow"


def describe(result: CaseResult, where: str = "") -> list[str]:
    """The lines that explain a case's status. `where` may replace its worst element's place."""
    lines = printable_lines(result.reason) if result.reason else []
    worst = result.worst
    if worst is None or (result.status == "fail" and lines and not result.wrong_elements):
        return lines
    where = where or f"{worst.output} at {position(worst.index)}, offset {worst.offset}"
    if result.wrong_elements:
        where += f"; {result.wrong_elements:,} of {count(result.elements, 'element')} wrong"
    actual, expected = pair(worst.actual, worst.expected)
    limit = f"allowed error {figure(worst.allowed)}"
    if result.rule == "exact":
        limit = "and the bits must be equal"
    elif result.rule == "spec":
        limit += f" (spec: {result.case.tolerance})"
    return [*lines, where, f"actual {actual}, expected {expected}, {limit}"]


def disagreement(result: CaseResult) -> str:
    spec, derived = share(result.max_ratio), share(result.derived_ratio)
    if magnitude(result.max_ratio) > 1:
        return f"fails the spec's tolerance ({spec}) but meets the derived bound ({derived})"
    return f"meets the spec's tolerance ({spec}) but exceeds the derived bound ({derived})"


def finding_lines(finding: Finding) -> list[str]:
    case = finding.spec and without_definition(finding.spec)
    labelled = {"When": finding.trigger, "Smallest case": case, "Fix": finding.fix}
    return [finding.message, *(f"{label}: {text}" for label, text in labelled.items() if text)]


def left_out(results: Iterable[CaseResult]) -> str:
    """How many elements of these cases have no finite bound; empty if all have one."""
    affected = [result for result in results if result.left_out_elements]
    number = sum(result.left_out_elements for result in affected)
    elements = count(sum(result.elements for result in affected), "element")
    return f"{number:,} of the {elements} in {count(len(affected), 'case')}" if affected else ""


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


def unjudged(results: Sequence[CaseResult]) -> Iterator[str]:
    """The sentences of `not_judged`, and then one for the elements that were left out."""
    yield from not_judged(results)
    if how_many := left_out(results):
        yield f"{how_many}: {WHY_LEFT_OUT}."


def explain_failure(
    result: CaseResult, indexed: bool = False, dimensions: Dimensions | None = None
) -> str:
    """The status and findings of a case. If `indexed`, the worst element gets its subscript."""
    from normcheck._diagnose.causes import conclude  # a passing run needs neither
    from normcheck._runners.fetches import with_unfetched

    found = with_unfetched(conclude([result]), [result])
    lines = [result.status + "".join(f" ({f.code})" for f in found[:1])]
    lines += describe(result, subscript(result, dimensions) if indexed else "")
    for finding in found:
        lines += [f"{finding.code}: {finding.message}", *finding_lines(finding)[1:]]
    lines += [f"not judged: {text}" for text in unjudged([result])]
    return "\n  ".join(map(printable, lines))


def subscript(result: CaseResult, dimensions: Dimensions | None = None) -> str:
    """The worst element as Python indexes it, and by the letters that findings use."""
    worst = result.worst
    if worst is None:
        return ""
    slot = op_for(result.case).output_slots(result.case)[worst.output]
    places: Iterable[object] = np.unravel_index(worst.offset, slot.physical_shape)
    if dimensions:
        sizes = dict(zip(slot.layout.axes, slot.shape, strict=True))
        places = (
            reduce(lambda place, axis: place * sizes[axis] + worst.index[axis], axes, 0)
            for axes in dimensions[worst.output]
        )
    index = ", ".join(map(str, places)) or "()"
    letters = position({axis: worst.index[axis] for axis in slot.layout.order})
    return f"{worst.output}[{index}] ({letters})"
