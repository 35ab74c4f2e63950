"""Wrong formulas to try on a case. Those about its layouts, attributes and scales are here."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain

from normcheck._diagnose.mistakes import attributes, layouts, quantization
from normcheck._diagnose.mistakes.scene import Scene
from normcheck._formula.evaluation import Mistake

__all__ = ["Scene", "known_mistakes"]


def known_mistakes(scene: Scene) -> Iterator[Mistake]:
    """Every mistake that could be made in this case, the more specific ones first."""
    if not scene.has_right_formula:
        return
    of_case = (family.mistakes(scene) for family in (layouts, attributes, quantization))
    for mistake in chain(*of_case, scene.op.mistakes(scene.case, scene.tensors, scene.arithmetic)):
        if scene.tries_sums or not mistake.in_sums:
            completed = partial(scene.with_rest, mistake.compute)
            yield replace(mistake, compute=completed) if scene.rest else mistake
