"""Mistakes with scales, zero points and the rounding to codes."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from normcheck._core.dtypes import Array
from normcheck._core.findings import Code
from normcheck._diagnose.mistakes.scene import Scene
from normcheck._ops.base.op import Mistake, Outputs

QUANTIZATION_FIX = (
    "Read real = scale * (code - zero_point); write round(real / scale) + zero_point, saturated."
)


def mistakes(scene: Scene) -> Iterator[Mistake]:
    if scene.op.exact:
        return
    given = scene.op.input_slots(scene.case)["x"].quantization
    steps = scene.steps
    # A measured mean takes a zero point away with it.
    cancels = steps and steps.measures and steps.op.centred and scene.slots.keys() <= {"y", "rstd"}
    if given and given.zero_point and not cancels:
        for name, times in {"x's zero point is ignored": 1, "x's zero point is added": 2}.items():
            x = scene.tensors["x"] + times * given.scale * given.zero_point
            compute = partial(
                scene.op.evaluate, scene.case, {**scene.tensors, "x": x}, scene.arithmetic
            )
            yield Mistake(Code.QUANTIZATION, name, QUANTIZATION_FIX, compute)
    slot = scene.slots[scene.op.outputs[0].name]
    if slot.quantization is None:
        return
    scale, zero_point = slot.quantization.scale, slot.quantization.zero_point
    y = scene.right[slot.name]

    def giving(value: Array) -> Outputs:
        return {**scene.right, slot.name: replace(y, value=value)}

    wrong = {"y is multiplied by its scale, not divided": y.value * scale**2}
    if zero_point:
        wrong["y's zero point is not added"] = y.value - scale * zero_point
        wrong["y's zero point is subtracted"] = y.value - 2 * scale * zero_point
        clipped = np.clip(y.value, scale * slot.dtype.lowest, scale * slot.dtype.highest)
        wrong["y is saturated before its zero point is added"] = clipped
    if not slot.dtype.is_integer:
        subnormal = np.abs(y.value) < scale * slot.dtype.smallest_normal
        wrong["subnormal codes of y are flushed to zero"] = np.where(subnormal, 0.0, y.value)
    else:
        wrong["y is rounded down"] = y.value - scale / 2
        wrong["y is rounded towards zero"] = y.value - np.sign(y.value) * scale / 2
    for name, value in wrong.items():
        yield Mistake(Code.QUANTIZATION, name, QUANTIZATION_FIX, partial(giving, value))
