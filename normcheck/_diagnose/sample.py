"""The part of a failed case that hypotheses are tried on."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from normcheck._bounds.error_model import STANDARD, ErrorModel
from normcheck._bounds.output import allowed_error
from normcheck._core.boxes import box_shape
from normcheck._core.case import CaseData
from normcheck._core.dtypes import Array
from normcheck._diagnose.mistakes import Scene
from normcheck._judge import reference
from normcheck._judge.comparison import Checked
from normcheck._judge.passes import block_around
from normcheck._judge.reference import Piece
from normcheck._judge.results import Worst
from normcheck._ops import op_for
from normcheck._ops.base.op import WrongOutput

_SAMPLE_ELEMENTS = 1 << 14


@dataclass(frozen=True)
class Sample:
    scene: Scene
    outputs: dict[str, WrongOutput]

    @property
    def main(self) -> str:
        """The name of the first output that the kernel gave."""
        return next(iter(self.outputs))

    @cached_property
    def wrong_names(self) -> list[str]:
        return [name for name, output in self.outputs.items() if output.wrong.any()]


def take_sample(
    data: CaseData, outputs: Mapping[str, Array], worst: Worst, model: ErrorModel = STANDARD
) -> Sample:
    """Whole groups around the worst element, as a case of their own."""
    case = data.case
    box = block_around(case, worst.index, _SAMPLE_ELEMENTS)
    scene = Scene(
        op_for(case).cut_down(case, box_shape(box)),
        reference.real_values(case, data.inputs, box),
        model,
    )
    found = {}
    for name, slot in scene.op.output_slots(case).items():
        if name not in outputs:
            continue
        estimate = scene.stored(name, scene.right[name])
        allowed = allowed_error(estimate, slot, scene.arithmetic)
        part = reference.slot_box(case, slot, box)
        actual = slot.layout.unpack(outputs[name], slot.shape, part).astype(np.float64)
        actual = actual.reshape(estimate.value.shape)
        ratio = Checked(
            data, slot, Piece(name, part, estimate.value, allowed), actual
        ).derived.ratio
        found[name] = WrongOutput(actual, estimate.value, allowed, ratio)
    return Sample(scene, found)
