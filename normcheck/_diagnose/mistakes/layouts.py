"""Mistakes in which a tensor's memory is taken for another layout's."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from normcheck._bounds.estimate import Estimate, Term
from normcheck._bounds.reduction import Reduction
from normcheck._core.boxes import Shape
from normcheck._core.dtypes import Array
from normcheck._core.findings import Code
from normcheck._core.layouts import Layout
from normcheck._diagnose.mistakes.scene import Scene
from normcheck._formula.evaluation import Mistake, Outputs

LAYOUT_FIX = "Address x by `layout` and y by `output_layout`, or leave these out of `supports`."


def mistakes(scene: Scene) -> Iterator[Mistake]:
    given, wanted = scene.case.layout, scene.case.output_layout
    whole = [t.name for t in scene.op.inputs if t.over == "all" and not t.offered]
    for other in _rivals(given, scene.case.shape):
        name = f"{given} is read and written as {other}"
        if given == wanted:
            yield Mistake(
                Code.LAYOUT, name, LAYOUT_FIX, partial(_confused, scene, other, other, whole)
            )
        name = f"x is read as {other}, but it is {given}"
        yield Mistake(
            Code.LAYOUT, name, LAYOUT_FIX, partial(_confused, scene, other, wanted, whole)
        )
        for tensor in whole[1:]:
            name = f"{tensor} is read as {other}, but it is {given}"
            yield Mistake(
                Code.LAYOUT, name, LAYOUT_FIX, partial(_confused, scene, other, wanted, [tensor])
            )
    for other in _rivals(wanted, scene.op.output_shape(scene.case)):
        name = f"the output is right if read as {other}, but {wanted} is asked for"
        yield Mistake(Code.LAYOUT, name, LAYOUT_FIX, partial(_confused, scene, given, other, []))
    at = scene.norm
    if at and at.norm.measures and not given.blocks and not given.is_default:
        letters = {given.order[position] for position in at.norm.group.positions}
        misplaced = Reduction(scene.case, "".join(a for a in given.axes if a in letters))
        if misplaced.letters != at.norm.group.letters:
            name = f"the axes of {given} are taken to be those of {given.axes}"
            compute = at.outputs(at.with_group, misplaced)
            yield Mistake(Code.LAYOUT, name, LAYOUT_FIX, compute, in_sums=True)


def _rivals(own: Layout, shape: Shape) -> list[Layout]:
    """The usual layouts that put this tensor's elements elsewhere than `own` does."""
    axes = own.axes
    rivals = [Layout(axes, axes), Layout(axes, axes.replace("C", "") + "C")]
    if own.is_channel_blocks:
        rivals += [replace(own, blocks=(("C", width),)) for width in (4, 8, 16)]
        rivals.append(replace(own, compact=not own.compact))
    elif own.blocks:
        return [*dict.fromkeys([replace(own, blocks=()), *rivals])]
    if math.prod(shape[2:]) == 1 or shape[1] == 1:
        return [] if not own.blocks else [r for r in dict.fromkeys(rivals) if r != own][:1]
    return [rival for rival in dict.fromkeys(rivals) if rival != own]


def _confused(scene: Scene, read_as: Layout, written_as: Layout, misread: list[str]) -> Outputs:
    case, outputs = scene.case, scene.right
    if misread:
        tensors = {
            name: _reread(values, case.layout, read_as) if name in misread else values
            for name, values in scene.tensors.items()
        }
        outputs = scene.op.evaluate(case, tensors, scene.arithmetic)

    def rewritten(name: str, estimate: Estimate) -> Estimate:
        layout = scene.slots[name].layout
        if layout != case.output_layout or written_as == layout:
            return estimate
        error = np.where(estimate.judged, estimate.error, np.inf)
        moved = partial(_reread, written=written_as, read=layout)
        return Estimate(moved(estimate.value), (Term("moved", moved(error)),))

    return {name: rewritten(name, estimate) for name, estimate in outputs.items()}


def _reread(values: Array, written: Layout, read: Layout) -> Array:
    """What is found by reading memory as one layout after writing it as another."""
    shape = read.physical_shape(values.shape)
    memory, stored = np.zeros(math.prod(shape)), written.pack(values).ravel()
    common = min(memory.size, stored.size)
    memory[:common] = stored[:common]
    return read.unpack(memory.reshape(shape), values.shape)
