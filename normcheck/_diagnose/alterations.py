"""Calls whose inputs are rearranged, so that an experiment can tell the data from their places."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np

from normcheck._core.case import Case, CaseData, Slot
from normcheck._core.dtypes import Array
from normcheck._diagnose.lab import Call
from normcheck._judge.reference import offered_inputs
from normcheck._ops import op_for


@dataclass(frozen=True)
class _Altered:
    call: Call
    how: str
    alter: Callable[[Slot, Array], Array]  # is applied to each input, in logical order
    drawn = None

    @property
    def id(self) -> str:
        return f"{self.call.id}, {self.how}"

    @property
    def case(self) -> Case:
        return replace(self.call.case, tolerance=None)

    @property
    def shipped(self) -> bool:
        return self.call.shipped

    def load(self) -> CaseData:
        case, op = self.case, op_for(self.case)
        slots, offered = op.input_slots(case), {t.name for t in op.inputs if t.offered}
        inputs = {
            name: self.alter(slots[name], values[tuple(map(slice, values.shape))]).copy()
            for name, values in self.call.load().inputs.items()
            if name not in offered
        }
        if len(inputs) < len(case.inputs):  # saved statistics have to follow the new data
            inputs |= offered_inputs(case, inputs)
        return CaseData(case, inputs)


def reversed_data(call: Call) -> Call:
    """Every input reversed along every axis. An error that the data cause moves with them."""
    return _Altered(call, "reversed", lambda _, values: np.flip(values))


def with_uniform(call: Call, names: Collection[str], index: Mapping[str, int]) -> Call:
    """The named inputs hold, throughout, the value that they have at this index of the output."""

    def alter(slot: Slot, values: Array) -> Array:
        if slot.name not in names:
            return values
        for axis, letter in enumerate(slot.layout.axes):
            values = _repeated(values, axis, index.get(letter, 0))
        return values

    return _Altered(call, f"with uniform {', '.join(names)}", alter)


def with_equal_groups(call: Call, index: Mapping[str, int]) -> Call:
    """Every group holds the data of the group at this index of the output."""
    op = op_for(call.case)
    group = op.data_group(call.case)
    assert group is not None

    def alter(slot: Slot, values: Array) -> Array:
        if slot.name not in op.like_x:
            return values
        for axis, letter in enumerate(slot.layout.axes):
            values = _repeated(values, axis, index.get(letter, 0), group.sizes.get(letter, 1))
        return values

    return _Altered(call, "with equal groups", alter)


def _repeated(values: Array, axis: int, position: int, width: int = 1) -> Array:
    """The stretch of `width` elements that holds `position`, again and again along the axis."""
    sources = position // width * width + np.arange(values.shape[axis]) % width
    return values.take(sources, axis, mode="clip")
