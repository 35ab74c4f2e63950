"""Heat maps of the worst cases, made while their tensors are still in memory."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from normcheck._bounds.error_model import ErrorModel
from normcheck._core.case import Case, CaseData, Slot
from normcheck._core.dtypes import Array
from normcheck._core.errors import NormcheckError, suggest
from normcheck._core.picture import (
    MOST_CELLS,
    HeatMapBuilder,
    HistogramBuilder,
    Picture,
    Scale,
    candidates,
    most_telling,
)
from normcheck._judge.comparison import check_pieces
from normcheck._judge.results import CaseResult, worst_first
from normcheck._ops import op_for

_WORST_FEW = 6


@dataclass
class WorstPictures:
    """Pictures a case only if it is among the worst few of its op so far, which few cases are."""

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
        histogram = HistogramBuilder("steps" if slot.dtype.is_integer else "ulps")
        for checked in check_pieces(data, outputs, model):
            if checked.slot.name == slot.name:
                found = checked.in_force
                ratio = np.where(np.isnan(found.allowed), np.nan, found.ratio)
                for heat_map in heat_maps:
                    heat_map.add(checked.piece.box, ratio)
                histogram.add(found.ulps, ratio)
        return Picture(slot.name, most_telling(heat_maps), histogram.build())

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
    """C is marked at the blocks of the output, or else of the input, or else at the groups."""
    block = case.output_layout.block or case.layout.block
    group = op_for(case).group_width(case)
    edge, edge_name = (block, "block") if block else (group, "group")
    return [
        Scale(letter, size, 1, edge, edge_name)
        if letter == "C" and (block or 1 < group < size)
        else Scale(letter, size)
        for letter, size in zip(slot.layout.axes, slot.shape, strict=True)
    ]
