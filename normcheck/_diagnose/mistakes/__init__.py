"""The wrong formulas that ops share. An op's own are in its file."""

from collections.abc import Iterator

from normcheck._diagnose.mistakes import (
    attributes,
    integers,
    layouts,
    parameters,
    precision,
    quantization,
    saved,
    statistics,
    tails,
)
from normcheck._diagnose.mistakes.scene import Scene
from normcheck._ops.base.op import Mistake

__all__ = ["Scene", "known_mistakes"]


def known_mistakes(scene: Scene) -> Iterator[Mistake]:
    """Every mistake that could be made in this case, the more specific ones first."""
    if not scene.faithful:
        return
    yield from layouts.mistakes(scene)
    yield from scene.op.mistakes(scene.case, scene.tensors, scene.arithmetic)
    yield from attributes.mistakes(scene)
    yield from quantization.mistakes(scene)
    if scene.steps:
        yield from parameters.mistakes(scene, scene.steps)
        for family in (integers, statistics, tails, precision):
            yield from family.mistakes(scene.steps)
        yield from saved.mistakes(scene, scene.steps)
