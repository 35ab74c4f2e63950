"""What a run of a model yields, whether it is torch's or ONNX's."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from normcheck._core.boxes import Shape
from normcheck._core.case import CaseData
from normcheck._core.dtypes import Array
from normcheck._core.layouts import AXES_BY_RANK
from normcheck._judge.ranking import grouped
from normcheck._judge.verdict import judge
from normcheck._ops import op_for


@dataclass(frozen=True)
class Layer:
    """One call of a norm layer, as a case with the model's outputs. The case's id is its name."""

    kind: str  # the name of its class, function or node type
    data: CaseData
    outputs: Mapping[str, Array] = field(default_factory=dict)
    reading: str = ""  # what a hand-written class was taken to compute, in words


class Missed(NamedTuple):
    """A part of the model that normalizes something, and did not become a case."""

    name: str
    kind: str
    reason: str


def proven(layer: Layer) -> Layer | Missed:
    """Return the layer if the model's own output passes as its case, or else say why not.

    Only such a layer is written as a spec. So no misreading of a model, be it of the axes, the
    epsilon or a dtype, can lead to a spec that the model itself would fail.
    """
    case = layer.data.case
    not_given = op_for(case).possible_outputs.keys() - layer.outputs.keys()
    result = judge(layer.data, layer.outputs, may_lack=not_given, ranks=False)
    if result.status == "pass":
        return layer
    if result.status == "inconclusive":
        reason = f"these data cannot show that it is {case.op}: {result.reason}"
    else:
        detail = result.reason or f"its error is {result.max_ratio:.3g} times the allowed one"
        reason = f"its output is not that of {case.op}: {detail}"
    return Missed(case.id, layer.kind, reason.rstrip("."))


def within_rank_limit(shape: Shape, axes: Sequence[int]) -> tuple[Shape, list[int]]:
    """Return a shape that a case can have, and the places of the normalized `axes` in it.

    If there are too many axes, neighbours are merged where both or neither are normalized.
    """
    sizes, is_normalized = (
        list(shape),
        [a in axes or a - len(shape) in axes for a in range(len(shape))],
    )
    at = 0
    while len(sizes) > max(AXES_BY_RANK) and at + 1 < len(sizes):
        if is_normalized[at] == is_normalized[at + 1]:
            sizes[at : at + 2] = [sizes[at] * sizes[at + 1]]
            del is_normalized[at]
        else:
            at += 1
    return tuple(sizes), [axis for axis, chosen in enumerate(is_normalized) if chosen]


def in_words(missed: Sequence[Missed]) -> Iterator[str]:
    """Give one sentence for each kind and reason, with the names of all layers that share them."""
    for (kind, reason), alike in grouped(missed, lambda each: (each.kind, each.reason)).items():
        yield f"{', '.join(dict.fromkeys(each.name for each in alike))} ({kind}): {reason}."
