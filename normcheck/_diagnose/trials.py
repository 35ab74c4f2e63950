"""Whether a case would show a known mistake. No kernel is involved."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np

from normcheck._bounds.error_model import STANDARD, ErrorModel
from normcheck._core.case import CaseData
from normcheck._core.findings import Code
from normcheck._diagnose.mistakes import Scene, known_mistakes
from normcheck._diagnose.window import Window, first_window, is_vast
from normcheck._formula.evaluation import Mistake, Outputs
from normcheck._judge import reference
from normcheck._judge.comparison import Checked
from normcheck._judge.passes import block_around
from normcheck._ops import op_for

_TRIED_ELEMENTS = 1 << 19  # room for every kind of group that `data: hard` has, at any rung
_AFTER_THE_SUMS = (Code.EPSILON, Code.AFFINE, Code.ACTIVATION, Code.QUANTIZATION)
_CLEARLY = 4


@dataclass(frozen=True)
class Trial:
    """The largest share of the allowed error that a kernel with one mistake uses in one case."""

    mistake: Mistake
    ratio: float
    derived_ratio: float


def trials(
    data: CaseData,
    settled: Collection[str],
    model: ErrorModel = STANDARD,
    unjudged: Collection[str] = (),
) -> list[Trial]:
    """Try each mistake that is not settled yet, but for those in `unjudged` outputs alone."""
    return _trials(data, lambda name: name not in settled, model, unjudged)


def _trials(
    data: CaseData, wanted: Callable[[str], bool], model: ErrorModel, unjudged: Collection[str]
) -> list[Trial]:
    """A large case is tried on its first box."""
    case, box = data.case, block_around(data.case, {}, _TRIED_ELEMENTS)
    model = model.for_case(case)
    with np.errstate(all="ignore"):
        if is_vast(case, box):
            window = first_window(data, model, box, _TRIED_ELEMENTS)
        else:
            tensors = reference.real_values(case, data.inputs, box)
            scene = Scene(op_for(case).cut_down(case, box), tensors)
            window = Window(scene, reference.evaluate(case, data.inputs, box, model), True)
        mistakes = (each for each in known_mistakes(window.scene) if wanted(each.name))
        tried = (_try(window, mistake, data, unjudged) for mistake in mistakes)
        return [trial for trial in tried if trial]


def _lies_in(names: Collection[str], computed: Outputs, scene: Scene) -> bool:
    right = scene.with_rest(lambda: scene.right)
    changed = [
        name
        for name in scene.slots
        if not np.array_equal(computed[name].value, right[name].value, equal_nan=True)
    ]
    return bool(changed) and all(name in names for name in changed)


def would_fail(data: CaseData, formula: str, model: ErrorModel, unjudged: Collection[str]) -> bool:
    """Whether every mistake of that name fails the case, by more than its own roundings could."""
    found = _trials(data, lambda name: name == formula, model, unjudged)
    return bool(found) and all(trial.derived_ratio > _CLEARLY for trial in found)


def _try(
    window: Window, mistake: Mistake, data: CaseData, unjudged: Collection[str]
) -> Trial | None:
    """A part of a group would show a wrong sum, such as a lost tail, that the whole may hide."""
    if not (window.has_whole_groups or mistake.basic or mistake.code in _AFTER_THE_SUMS):
        return Trial(mistake, 0.0, 0.0)
    scene, computed, checks = window.scene, mistake.compute(), []
    if unjudged and _lies_in(unjudged, computed, scene):
        return None
    pieces = [piece for piece in window.pieces if piece.output not in unjudged]
    # Statistics over other axes have another shape than the output that would hold them.
    for piece in (p for p in pieces if computed[p.output].value.size == p.expected.size):
        slot = scene.slots[piece.output]
        returned = slot.dtype.round(scene.stored(slot.name, computed[slot.name]).value)
        actual = returned.astype(np.float64).reshape(piece.expected.shape)
        checks.append(Checked(data, slot, piece, actual))
    unseen = math.inf if pieces else 0.0
    return Trial(
        mistake,
        ratio=max((checked.in_force.largest_ratio for checked in checks), default=unseen),
        derived_ratio=max((checked.derived.largest_ratio for checked in checks), default=unseen),
    )
