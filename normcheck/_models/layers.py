"""What a run of a model yields, whether it is torch's or ONNX's."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from normcheck._core.case import CaseData
from normcheck._core.dtypes import Array
from normcheck._judge.ranking import grouped


@dataclass(frozen=True)
class Layer:
    """One call of a norm layer. The case's id is the layer's name."""

    kind: str  # its class, function or node type
    data: CaseData
    outputs: Mapping[str, Array] = field(default_factory=dict)
    reading: str = ""  # what a hand-written class was taken for


class Missed(NamedTuple):
    """What looks like a norm layer, and gave no case."""

    name: str
    kind: str
    reason: str


def in_words(missed: Sequence[Missed]) -> Iterator[str]:
    """A sentence for each kind and reason. Every name is in it."""
    for (kind, reason), alike in grouped(missed, lambda each: (each.kind, each.reason)).items():
        yield f"{', '.join(dict.fromkeys(each.name for each in alike))} ({kind}): {reason}."
