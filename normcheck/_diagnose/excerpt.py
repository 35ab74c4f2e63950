"""A part of a case as a case of its own, on which the op can be recomputed with changes.

That part is usually some whole groups. If one group is too large for that, the part is a *window*:
one box of the group. A norm in a window is given the statistics of the whole group, and what a sum
over the batch lacks is added to it afterwards. So a wrong formula can be tried there, unless it
changes the sums over the group.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from normcheck._bounds.arithmetic import Arithmetic
from normcheck._bounds.error_model import STANDARD, ErrorModel
from normcheck._bounds.estimate import Amount, Estimate
from normcheck._bounds.output import stored
from normcheck._bounds.reduction import Reduction
from normcheck._core.boxes import Box, box_shape, holds, overlap
from normcheck._core.case import Case, CaseData, Slot
from normcheck._core.compare import Tally
from normcheck._core.dtypes import Array
from normcheck._formula.evaluation import (
    WHOLE_MEAN,
    WHOLE_VARIANCE,
    Computation,
    Outputs,
    Site,
    Tensors,
)
from normcheck._formula.primitives.norm_mistakes import NormSite
from normcheck._judge import reference
from normcheck._judge.comparison import checked
from normcheck._judge.passes import boxes_of, over_boxes
from normcheck._judge.reference import Piece
from normcheck._judge.results import Worst
from normcheck._ops import op_for
from normcheck._ops.base.op import Op

_MOST_ELEMENTS = 600_000  # room for every block of the standard suite, at about 450 bytes each
_LONGEST_KEPT_SUM = 1 << 18  # a window on a parameter's gradient holds its whole sum up to this


@dataclass(frozen=True)
class Excerpt:
    """A case with its inputs. Wrong formulas divide by zero, so use it under `np.errstate`."""

    case: Case
    tensors: Tensors
    model: ErrorModel = STANDARD
    # The remaining fields are for a window. This is what each output lacks of the true one.
    rest: Mapping[str, Array] = field(default_factory=dict)
    tries_sums: bool = True  # whether mistakes in the sums over a group are to be tried
    has_right_formula: bool = True  # if not, even that misses the reference, so nothing is tried

    @cached_property
    def op(self) -> Op:
        return op_for(self.case)

    @cached_property
    def arithmetic(self) -> Arithmetic:
        return self.op.arithmetic(self.case, self.model)

    @cached_property
    def slots(self) -> Mapping[str, Slot]:
        return {name: slot.judged for name, slot in self.op.output_slots(self.case).items()}

    @cached_property
    def sites(self) -> list[Site]:
        """The inputs and the steps of the formula, each after its operands."""
        return self.op.sites(self.case, self.tensors, self.arithmetic)

    @cached_property
    def norm(self) -> NormSite | None:
        """The formula's norm, if it has exactly one."""
        norms = [site for site in self.sites if site.part.is_of("norm")]
        return NormSite(norms[0]) if len(norms) == 1 else None

    @cached_property
    def right(self) -> Outputs:
        return self.op.evaluate(self.case, self.tensors, self.arithmetic)

    def with_inputs(self, changed: Tensors) -> Outputs:
        return self.op.evaluate(self.case, {**self.tensors, **changed}, self.arithmetic)

    def with_attrs(self, **changed: Any) -> Computation:
        return self.op.with_attrs(self.case, self.tensors, self.arithmetic, **changed)

    def completed(self, outputs: Outputs) -> Outputs:
        """The outputs of a window, made comparable with those of the whole case."""
        rests = self.rest.items()
        return outputs | {n: replace(outputs[n], value=outputs[n].value + r) for n, r in rests}

    def stored(self, name: str, computed: Estimate) -> Estimate:
        """An output as it lands in its dtype: in codes, if that is quantized."""
        return computed if self.op.exact else stored(computed, self.slots[name], self.arithmetic)


@dataclass(frozen=True)
class Window:
    excerpt: Excerpt
    pieces: list[Piece]  # the true reference of each output within the window
    has_whole_groups: bool


def is_vast(case: Case, block: Box) -> bool:
    """Whether a block of whole groups is so large that only a window of it can be held."""
    return math.prod(box_shape(block)) > _MOST_ELEMENTS and bool(op_for(case).reductions(case))


def window_on_error(
    data: CaseData, outputs: Mapping[str, Array], worst: Worst, model: ErrorModel, block: Box
) -> Window:
    """A box around a wrong element: of the first output if that has one, or else around `worst`.

    Summed outputs, such as dgamma, are in the window only if it is on one of them.
    """
    case, op = data.case, op_for(data.case)
    slots = {name: slot for name, slot in op.output_slots(case).items() if name in outputs}
    main = next(iter(slots.values()))
    if worst.output != main.name:
        worst = _worst_if_wrong(data, outputs, main, model, block) or worst
    summed = worst.output not in op.like_x
    own_axes = slots[worst.output].layout.axes
    own_sum = Reduction(case, "".join(a for a in case.layout.axes if a not in own_axes))
    kept = own_sum if summed and own_sum.count <= _LONGEST_KEPT_SUM else None
    at = [worst.index.get(letter, 0) for letter in case.layout.axes]
    box = next(box for box in boxes_of(case, block, kept) if holds(box, at))
    return _window(data, model, block, box, [n for n in slots if summed or n in op.like_x])


def first_window(data: CaseData, model: ErrorModel, block: Box, limit: int) -> Window:
    """The block's first box, with the outputs that have x's shape.

    Mistakes in the sums are tried too, though they then cover only the box.
    """
    op, box = op_for(data.case), boxes_of(data.case, block, limit=limit)[0]
    names = [name for name in op.output_slots(data.case) if name in op.like_x]
    return _window(data, model, block, box, names, tries_sums=True)


def _window(
    data: CaseData,
    model: ErrorModel,
    block: Box,
    box: Box,
    names: list[str],
    tries_sums: bool = False,
) -> Window:
    case, op = data.case, op_for(data.case)
    slots, sums = op.output_slots(case), op.reductions(case)
    groups, summed = _widened(box, sums[:1] if op.forward else sums), set(names) - op.like_x
    found = reference.estimates_by_box(data, model, block if summed else groups, names)
    parts = {name: reference.slot_box(case, slots[name], box) for name in names}
    gathered = _gather(parts, ((p.output, p.box, (p.expected, p.allowed)) for p, _ in found))
    pieces = [Piece(name, parts[name], *gathered[name]) for name in names]
    tensors = reference.real_values(case, data.inputs, box)
    excerpt = Excerpt(op.cut_down(case, box), tensors, model)
    if groups == box and not summed:
        return Window(excerpt, pieces, True)
    if norm := excerpt.norm:
        mean, variance = _statistics(data, box, groups, norm.norm.group)
        whole = {WHOLE_VARIANCE: variance} | ({WHOLE_MEAN: mean} if norm.norm.centred else {})
        excerpt = replace(excerpt, tensors=tensors | whole)
    # Without a norm, the box has no stand-in for the sums that it holds only a part of.
    is_right = bool(norm) or tries_sums or groups == box
    rest = _rest(excerpt, pieces)
    excerpt = replace(excerpt, rest=rest, tries_sums=tries_sums, has_right_formula=is_right)
    return Window(excerpt, pieces, groups == box)


def _rest(excerpt: Excerpt, pieces: list[Piece]) -> dict[str, Array]:
    """For each output that is not in codes, its true value less the window's own."""
    real = (piece for piece in pieces if excerpt.slots[piece.output].quantization is None)
    own = ((piece, excerpt.right[piece.output].value) for piece in real)
    return {p.output: np.nan_to_num(p.expected.reshape(value.shape) - value) for p, value in own}


def _worst_if_wrong(
    data: CaseData, outputs: Mapping[str, Array], slot: Slot, model: ErrorModel, block: Box
) -> Worst | None:
    """The worst element of the first piece that has a wrong one."""
    for piece, _ in reference.estimates_by_box(data, model, block, [slot.name]):
        tally, found = Tally[Worst](), checked(data, outputs, slot, piece)
        tally.add(found.derived, found.element_at)
        if tally.ratio > 1:
            return tally.worst
    return None


def _widened(window: Box, sums: Iterable[Reduction]) -> Box:
    """The smallest box that holds every sum of which the window has a part."""
    box = list(window)
    for reduction in sums:
        for axis, size in zip(reduction.positions, reduction.sizes.values(), strict=True):
            cut = box[axis]
            box[axis] = slice(cut.start // size * size, math.ceil(cut.stop / size) * size)
    return tuple(box)


def _statistics(
    data: CaseData, window: Box, groups: Box, in_window: Reduction
) -> tuple[Array, Array]:
    """The mean and the variance of the groups that the window has a part of."""
    case = data.case

    def compute(box: Box) -> dict[str, tuple[Amount, Array]]:
        norm = Excerpt(case, reference.real_values(case, data.inputs, box)).norm
        assert norm is not None
        return {"x": (norm.moments.mean, norm.moments.variance)}

    def finish(box: Box, x: Slot, found: Iterable[Amount]) -> tuple[str, Box, list[Array]]:
        return x.name, box, [np.broadcast_to(values, box_shape(box)) for values in found]

    x = next(iter(op_for(case).input_slots(case).values()))
    mean, variance = _gather({"x": window}, over_boxes(case, [x], compute, finish, groups))["x"]
    first = tuple(map(slice, in_window.shape_of_sums(box_shape(window))))
    return mean[first], variance[first]


def _gather(
    wanted: Mapping[str, Box], found: Iterable[tuple[str, Box, Iterable[Array]]]
) -> dict[str, tuple[Array, Array]]:
    """The wanted box of each named pair of tensors, from boxes that cover it."""
    gathered = {n: (np.empty(box_shape(b)), np.empty(box_shape(b))) for n, b in wanted.items()}
    for name, box, pair in found:
        there, here = overlap(wanted[name], box), overlap(box, wanted[name])
        for whole, values in zip(gathered[name], pair, strict=True):
            whole[there] = values[here]
    return gathered
