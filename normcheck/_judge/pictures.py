"""Heat maps of the worst cases, made while their tensors are still in memory."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from normcheck._bounds.error_model import ErrorModel
from normcheck._core.case import Case, CaseData, Slot
from normcheck._core.dtypes import Array
from normcheck._core.errors import NormcheckError, suggest
from normcheck._core.picture import (
    MOST_CELLS,
    HeatMapBuilder,
    Picture,
    Scale,
    candidates,
    picture_of,
)
from normcheck._judge.comparison import check_pieces
from normcheck._judge.results import CaseResult, worst_first
from normcheck._ops import op_for

_WORST_FEW = 6  # of each op, which is enough for the few pictures that a report has room for


@dataclass
class WorstPictures:
    """Adds a picture to a result if it is among the worst few of its op so far.

    A picture costs a second pass over the outputs, and in a long run few cases get one.
    """

    output: str | None = None  # by default, the one with the worst element
    axes: str | None = None  # the letters down and across; by default, the most telling
    limits: tuple[int, int] = MOST_CELLS
    _worst: dict[str, list[CaseResult]] = field(default_factory=dict, init=False)

    def __call__(
        self, data: CaseData, outputs: Mapping[str, Array], result: CaseResult, model: ErrorModel
    ) -> CaseResult:
        if result.worst is None or not self._is_among_worst(result):
            return result
        slots = op_for(data.case).output_slots(data.case)
        name = self.output or result.worst.output
        if name in result.unjudged:
            raise NormcheckError(f"--output: the kernel does not give {name}.")
        if name not in slots:
            raise NormcheckError(f"--output: the case has no '{name}'. {suggest(name, slots)}")
        return replace(result, picture=self._take(data, outputs, model, slots[name]))

    def _is_among_worst(self, result: CaseResult) -> bool:
        worst = self._worst.setdefault(result.case.op, [])
        worst[:] = worst_first([*worst, result])[:_WORST_FEW]
        return any(kept is result for kept in worst)

    def _take(
        self, data: CaseData, outputs: Mapping[str, Array], model: ErrorModel, slot: Slot
    ) -> Picture:
        heat_maps = self._heat_maps(_scales(data.case, slot), slot.name)
        checks = check_pieces(data, outputs, model)
        parts = ((c.piece.box, c.in_force) for c in checks if c.slot.name == slot.name)
        return picture_of(slot.name, slot.dtype, heat_maps, parts)

    def _heat_maps(self, scales: Sequence[Scale], name: str) -> list[HeatMapBuilder]:
        if self.axes is None:
            return candidates(scales, self.limits)
        letters = "".join(scale.name for scale in scales)
        chosen = [letters.find(letter) for letter in self.axes.upper().replace(",", "")]
        if -1 in chosen or len(chosen) not in (1, 2) or len(set(chosen)) < len(chosen):
            raise NormcheckError(
                f"--axes: '{self.axes}' is not one or two of the axes of {name}, which are "
                f"{', '.join(letters)}. Give the one down and then the one across: {letters[-2:]}."
            )
        down = chosen[0] if len(chosen) == 2 else None
        return [HeatMapBuilder(scales, down, chosen[-1], self.limits)]


def _scales(case: Case, slot: Slot) -> list[Scale]:
    """Describe an output's axes. C is marked at its blocks, or else x's, or else at the groups."""
    block = case.output_layout.block or case.layout.block
    group = op_for(case).group_width(case)
    edge, edge_name = (block, "block") if block else (group, "group")
    return [
        Scale(letter, size, 1, edge, edge_name)
        if letter == "C" and (block or 1 < group < size)
        else Scale(letter, size)
        for letter, size in zip(slot.layout.axes, slot.shape, strict=True)
    ]
