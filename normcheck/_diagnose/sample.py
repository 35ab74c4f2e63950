"""The part of a failed case that is examined, and the test of whether a formula reproduces it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from normcheck._bounds.error_model import STANDARD, ErrorModel
from normcheck._bounds.values import Estimate
from normcheck._core.boxes import Box
from normcheck._core.case import CaseData, Slot
from normcheck._core.dtypes import Array
from normcheck._core.findings import Code
from normcheck._diagnose.excerpt import Excerpt, box_around, is_vast, window
from normcheck._formula.evaluation import Outputs
from normcheck._judge import reference
from normcheck._judge.comparison import check_piece
from normcheck._judge.passes import block_around
from normcheck._judge.results import Worst
from normcheck._ops import op_for
from normcheck._ops.base.op import WrongOutput

_SAMPLE_ELEMENTS = 1 << 14  # up to here, recomputing the op takes about a millisecond
_SLACK = 2.0  # on a wrong formula's bound, as its own roundings are known only roughly
# A formula *foresees* a wrong element if it leaves at most three quarters of the element's error,
# and if its own bound there is at most four times that error, as a wider one would fit anything.
_LEFT_OVER, _VAGUEST = 0.75, 4


@dataclass(frozen=True)
class Sample:
    """An excerpt of a failed case, with what the kernel gave for it."""

    excerpt: Excerpt
    outputs: dict[str, WrongOutput]  # all that the kernel gave, right ones too
    # Whether the costly test with this topic is to be run. Later cases run only the useful ones.
    wants: Callable[[str], bool] = lambda topic: True

    @cached_property
    def wrong_names(self) -> list[str]:
        return [name for name, output in self.outputs.items() if output.wrong.any()]

    @property
    def name(self) -> str:
        """The name of the first wrong output, which the clues speak of."""
        return self.wrong_names[0]

    @property
    def output(self) -> WrongOutput:
        return self.outputs[self.name]

    @property
    def wrong_values(self) -> Array:
        """What the kernel gave for the wrong elements of that output."""
        return self.output.actual[self.output.wrong]

    @property
    def code(self) -> Code:
        """The finding for a fault in that output, if nothing more is known of it."""
        is_in_codes = self.excerpt.slots[self.name].quantization is not None
        own = self.excerpt.op.possible_outputs[self.name].fault_code
        return own or (Code.QUANTIZATION if is_in_codes else Code.FORMULA)

    @cached_property
    def worst(self) -> int:
        """The flat position of that output's worst element."""
        return int(self.output.ratio.argmax())

    def at_worst(self, values: Array | float) -> float:
        return float(np.broadcast_to(values, self.output.ratio.shape).flat[self.worst])

    def predicted(self, computed: Outputs, name: str) -> Estimate:
        """What a kernel that computes these outputs would store in one of them."""
        return self.excerpt.stored(name, self.excerpt.completed(computed)[name])

    def has_shapes_of(self, computed: Outputs) -> bool:
        """Whether these outputs can be compared. Statistics over other axes have another shape."""
        return all(computed[n].value.shape == o.actual.shape for n, o in self.outputs.items())

    def would_be_wrong(self, computed: Outputs) -> bool:
        """Whether a kernel that computes these outputs is wrong where this one is at its worst."""
        value, output = self.predicted(computed, self.name).value, self.output
        error = self.at_worst(value) - self.at_worst(output.expected)
        return not abs(error) <= self.at_worst(output.allowed)

    def reproduced(self, computed: Outputs) -> set[str]:
        """The names of the kernel's outputs that are these, to within rounding."""
        return {name for name in self.outputs if self._agrees(name, self.predicted(computed, name))}

    def _agrees(self, name: str, predicted: Estimate) -> bool:
        """All elements must be close to the prediction, and half of the wrong ones foreseen.

        Closeness alone would say nothing where the formula's bound is wide. Where the formula
        overflows or gives NaN any value is close, but only one that is not finite is foreseen.
        """
        output, slot = self.outputs[name], self.excerpt.slots[name]
        slack = predicted.error if slot.quantization else _SLACK * predicted.error
        gap, error = (np.abs(each - output.actual) for each in (predicted.value, output.expected))
        breaks_down = ~(np.abs(predicted.value) <= slot.dtype.highest)
        is_unjudged = np.isnan(output.allowed) | ~np.asarray(predicted.judged) | ~np.isfinite(slack)
        if not np.all((gap <= slack) | breaks_down | is_unjudged):
            return False
        is_foreseen = (gap <= slack) & (gap < _LEFT_OVER * error)
        is_foreseen &= slack < _VAGUEST * (error + output.allowed)
        is_foreseen |= breaks_down & ~np.isfinite(output.actual)
        return bool(2 * np.count_nonzero(is_foreseen & output.wrong) >= output.wrong.sum())


def errors_of(output: WrongOutput) -> Array:
    return np.asarray(np.abs(output.actual - output.expected))


def largest_finite(values: Array) -> float:
    return float(np.max(np.abs(values), where=np.isfinite(values), initial=0))


def take_sample(
    data: CaseData, outputs: Mapping[str, Array], worst: Worst, model: ErrorModel = STANDARD
) -> Sample:
    """Whole groups around the worst element, as a case of their own; or a window on vast ones."""
    case, op = data.case, op_for(data.case)
    slots = {name: slot for name, slot in op.output_slots(case).items() if name in outputs}
    block = block_around(case, worst.index, _SAMPLE_ELEMENTS)
    if is_vast(case, block):
        # The first output tells the most. Summed ones, such as dgamma, are examined if it is right.
        main = next(iter(slots.values()))
        if worst.output != main.name:
            worst = _first_wrong(data, outputs, main, model, block) or worst
        names = [name for name in slots if name in op.like_x or worst.output not in op.like_x]
        box = box_around(case, block, worst.output, worst.index)
        excerpt, pieces = window(data, model, block, box, names)
    else:
        excerpt = Excerpt.of(data, block, model)
        as_piece = partial(reference.as_piece, case, excerpt.arithmetic, block)
        pieces = [
            as_piece(slots[name], excerpt.stored(name, excerpt.right[name])) for name in slots
        ]
    found = {}
    for piece in pieces:
        slot = slots[piece.output]
        against = check_piece(data, outputs, slot, piece).derived
        arrays = (against.actual, piece.expected, piece.allowed, against.ratio)
        found[slot.name] = WrongOutput(*(reference.with_rank_of_x(case, slot, a) for a in arrays))
    return Sample(excerpt, found)


def _first_wrong(
    data: CaseData, outputs: Mapping[str, Array], slot: Slot, model: ErrorModel, block: Box
) -> Worst | None:
    """The worst element of the first piece of this output that has a wrong one."""
    for piece, _ in reference.estimates_by_box(data, model, block, [slot.name]):
        found = check_piece(data, outputs, slot, piece)
        if found.derived.largest_ratio > 1:
            return found.element_at(found.derived.worst())
    return None
