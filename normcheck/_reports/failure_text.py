"""A case that did not pass, in words, for an assertion or a test."""

import json
import re
from collections.abc import Iterable, Mapping
from functools import reduce
from typing import TypeAlias

import numpy as np

from normcheck._diagnose import conclude
from normcheck._judge.results import CaseResult
from normcheck._ops import op_for
from normcheck._reports.sections import describe
from normcheck._reports.text import position, printable
from normcheck._reports.unjudged import left_out, not_judged
from normcheck._runners.fetches import with_unfetched

# For each tensor of a torch reference, the letters of the axes in each of its dimensions.
Dimensions: TypeAlias = Mapping[str, tuple[str, ...]]
_MODEL_FLAGS = re.compile(r"--(allow|assume) [\w=:.-]*\w(?: --\1 [\w=:.-]*\w)*")


def explain_failure(
    result: CaseResult, indexed: bool = False, dimensions: Dimensions | None = None
) -> str:
    """The status and findings of a case. If `indexed`, the worst element gets its subscript."""
    found = with_unfetched(conclude([result]), [result])
    lines = [result.status + "".join(f" ({f.code})" for f in found[:1])]
    lines += describe(result, subscript(result, dimensions) if indexed else "")
    for finding in found:
        lines += [f"{finding.code}: {finding.message}"]
        lines += [f"Fix: {finding.fix}"] if finding.fix else []
    lines += [f"not judged: {text}" for text in (*not_judged([result]), *left_out([result]))]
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


def with_keywords(text: str) -> str:
    """Advice on flags, as the keywords that the Python API has for them."""

    def keyword(flags: re.Match[str]) -> str:
        values = flags[0].split()[1::2]
        return f"{flags[1]}={json.dumps(values if len(values) > 1 else values[0])}"

    text = _MODEL_FLAGS.sub(keyword, text).replace("--tight", "tight=True")
    return re.sub(r"--allow-(unsupported|inconclusive)", r"allow_\1=True", text)
