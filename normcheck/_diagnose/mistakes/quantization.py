"""Mistakes with scales, zero points and the rounding to codes."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from normcheck._core.dtypes import Array
from normcheck._core.findings import Code
from normcheck._core.quantization import Quantization
from normcheck._diagnose.mistakes.scene import Scene
from normcheck._formula.evaluation import Mistake, Outputs

QUANTIZATION_FIX = (
    "Read real = scale * (code - zero_point); write round(real / scale) + zero_point, saturated."
)


def mistakes(scene: Scene) -> Iterator[Mistake]:
    if scene.op.exact:
        return
    given = scene.op.input_slots(scene.case)[scene.op.main].quantization
    at = scene.norm
    # A measured mean takes a zero point away with it.
    cancels = at and at.norm.measures and at.norm.centred and scene.slots.keys() <= {"y", "rstd"}
    axes = scene.case.layout.axes
    yield from _with_one_scale(scene)
    if given and given.origin and (given.axis or not cancels):
        scale, zero_point = given.over(axes, scene.case.shape)
        for name, times in {"x's zero point is ignored": 1, "x's zero point is added": 2}.items():
            x = scene.tensors[scene.op.main] + times * scale * zero_point
            compute = partial(
                scene.op.evaluate, scene.case, {**scene.tensors, scene.op.main: x}, scene.arithmetic
            )
            yield Mistake(Code.QUANTIZATION, name, QUANTIZATION_FIX, compute)
    slot = scene.slots[scene.op.outputs[0].name]
    if slot.quantization is None:
        return
    y = scene.right[slot.name]
    scale, zero_point = slot.quantization.over(axes, y.value.shape)

    def giving(value: Array) -> Outputs:
        return {**scene.right, slot.name: replace(y, value=value)}

    wrong = {"y is multiplied by its scale, not divided": y.value * scale**2}
    if np.any(zero_point):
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


def _with_one_scale(scene: Scene) -> Iterator[Mistake]:
    """Where scales vary along an axis."""

    def computed(name: str, scaled: Quantization, one: float) -> Outputs:
        values = scene.tensors[name] if name in scene.tensors else scene.right[name].value
        share = one / scaled.over(scene.case.layout.axes, values.shape)[0]
        if name in scene.right:
            return {**scene.right, name: scene.right[name].mapped(values / share, 1 / share)}
        tensors = {**scene.tensors, name: values * share}
        return scene.op.evaluate(scene.case, tensors, scene.arithmetic)

    for name, scaled in scene.case.quantization.items():
        if len(set(scaled.scales)) > 1:
            what = f"one scale of {name} is used all along {scaled.axis}"
            fix = f"Take the scale of {name} at each element's own {scaled.axis}."
            yield Mistake(
                Code.QUANTIZATION, what, fix, partial(computed, name, scaled, scaled.scales[0])
            )
