"""The part of a failed case that hypotheses are tried on."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from normcheck import reference
from normcheck.boxes import Box, box_shape, split
from normcheck.case import Case, CaseData
from normcheck.dtypes import Array
from normcheck.judge import measure
from normcheck.mistakes import Scene
from normcheck.ops import get_op
from normcheck.reference import Piece
from normcheck.results import Worst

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


@dataclass(frozen=True)
class Sample:
    scene: Scene
    outputs: dict[str, Output]

    @cached_property
    def wrong_names(self) -> list[str]:
        return [name for name, output in self.outputs.items() if output.wrong.any()]


def take_sample(data: CaseData, outputs: Mapping[str, Array], worst: Worst) -> Sample | None:
    """Whole groups around the worst element, as a case of their own; None if they are sound."""
    case = data.case
    box = _box_around(case, worst)
    scene = Scene(_cut_down(case, box), reference.real_values(case, data.inputs, box))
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
    sample = Sample(scene, found)
    return sample if sample.wrong_names else None


def _box_around(case: Case, worst: Worst) -> Box:
    steps = get_op(case.op).independent_axes(case)
    granules = [steps.get(letter, size) for letter, size in case.sizes.items()]
    first = next(split(case.shape, granules, _SAMPLE_ELEMENTS))
    box = []
    for (letter, size), step in zip(case.sizes.items(), box_shape(first), strict=True):
        start = worst.index.get(letter, 0) // step * step if step < size else 0
        box.append(slice(start, min(start + step, size)))
    return tuple(box)


def _cut_down(case: Case, box: Box) -> Case:
    shape, attrs = box_shape(box), dict(case.attrs)
    if math.prod(shape) == math.prod(case.shape):
        return case
    if "groups" in attrs:
        attrs["groups"] = attrs["groups"] * shape[1] // case.shape[1]
    return replace(case, shape=shape, attrs=attrs)
