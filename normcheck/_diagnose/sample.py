"""The part of a failed case that hypotheses are tried on."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from normcheck._bounds.error_model import STANDARD, ErrorModel
from normcheck._core.case import CaseData
from normcheck._core.dtypes import Array
from normcheck._diagnose.mistakes import Scene
from normcheck._diagnose.window import is_vast, window_on_error
from normcheck._judge import reference
from normcheck._judge.comparison import checked
from normcheck._judge.passes import block_around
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
    """Whole groups around the worst element, as a case of their own; or a window on vast ones."""
    case, op = data.case, op_for(data.case)
    block = block_around(case, worst.index, _SAMPLE_ELEMENTS)
    if is_vast(case, block):
        window = window_on_error(data, outputs, worst, model, block)
        scene, pieces = window.scene, window.pieces
    else:
        tensors = reference.real_values(case, data.inputs, block)
        scene = Scene(op.cut_down(case, block), tensors, model)
        pieces = [
            reference.as_piece(case, scene.arithmetic, block, slot, scene.stored(n, scene.right[n]))
            for n, slot in op.output_slots(case).items()
            if n in outputs
        ]
    found = {}
    for piece in pieces:
        slot = op.output_slots(case)[piece.output]
        against = checked(data, outputs, slot, piece).derived
        arrays = (against.actual, piece.expected, piece.allowed, against.ratio)
        found[slot.name] = WrongOutput(*(reference.with_rank_of_x(case, slot, a) for a in arrays))
    return Sample(scene, found)
