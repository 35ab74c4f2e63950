"""The part of a failed case that hypotheses are tried on."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from normcheck._core.case import CaseData
from normcheck._core.dtypes import Array
from normcheck._diagnose.mistakes import Scene
from normcheck._judge import measure, reference
from normcheck._judge.reference import Piece
from normcheck._judge.results import Worst

_SAMPLE_ELEMENTS = 1 << 14


@dataclass(frozen=True)
class Output:
    """Arrays with x's rank, in codes if the output is quantized."""

    actual: Array
    expected: Array
    allowed: Array  # under the standard model
    ratio: Array

    @cached_property
    def wrong(self) -> Array:
        return self.ratio > 1

    @cached_property
    def is_gross(self) -> bool:
        expected = self.expected[self.wrong]
        return not np.abs(self.actual[self.wrong] - expected).max() < np.abs(expected).max() / 10


@dataclass(frozen=True)
class Sample:
    scene: Scene
    outputs: dict[str, Output]

    @cached_property
    def wrong_names(self) -> list[str]:
        return [name for name, output in self.outputs.items() if output.wrong.any()]


def take_sample(data: CaseData, outputs: Mapping[str, Array], worst: Worst) -> Sample:
    """Whole groups around the worst element, as a case of their own."""
    case = data.case
    box = reference.box_around(case, worst.index, _SAMPLE_ELEMENTS)
    scene = Scene(reference.cut_down(case, box), reference.real_values(case, data.inputs, box))
    found = {}
    for name, slot in scene.op.output_slots(case).items():
        estimate = scene.stored(name, scene.right[name])
        allowed = reference.allowed_error(estimate, slot, scene.arithmetic)
        part = reference.slot_box(case, slot, box)
        actual = slot.layout.unpack(outputs[name], slot.shape, part).astype(np.float64)
        actual = actual.reshape(estimate.value.shape)
        piece = Piece(name, part, estimate.value, allowed)
        found[name] = Output(
            actual, estimate.value, allowed, measure(actual, piece, slot, scene.op.exact)[1]
        )
    return Sample(scene, found)
