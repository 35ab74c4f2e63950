"""A part of a case as a case of its own, on which the op can be recomputed with changes.

That part is usually some whole groups. If one group is too large for that, the part is a *window*:
one box of the group. A norm in a window is given the statistics of the whole group, and what a sum
over the batch lacks is added to it afterwards. So a wrong formula can be tried there, unless it
changes the sums over the group.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from normcheck._bounds.arithmetic import Arithmetic
from normcheck._bounds.error_model import STANDARD, ErrorModel
from normcheck._bounds.output import stored
from normcheck._bounds.reduction import Amount, Reduction
from normcheck._bounds.values import Estimate
from normcheck._core.boxes import Box, box_shape, holds, overlap_in
from normcheck._core.case import Case, CaseData, Slot
from normcheck._core.dtypes import Array
from normcheck._formula.evaluation import (
    WHOLE_MEAN,
    WHOLE_VARIANCE,
    Computation,
    Evaluation,
    Outputs,
    Site,
    Tensors,
)
from normcheck._formula.primitives.norm_mistakes import NormSite
from normcheck._judge import reference
from normcheck._judge.passes import boxes_of, over_boxes
from normcheck._judge.reference import Piece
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
    has_whole_sums: bool = True  # or else a mistake in the sums does not act as in the whole case
    has_whole_groups: bool = True

    @classmethod
    def of(cls, data: CaseData, box: Box, model: ErrorModel = STANDARD) -> "Excerpt":
        tensors = reference.real_values(data.case, data.inputs, box)
        return cls(op_for(data.case).cut_down(data.case, box), tensors, model)

    @property
    def has_right_formula(self) -> bool:
        """Whether it can give the reference. Only a norm has a stand-in for a part of its sums."""
        return self.has_whole_groups or self.norm_site is not None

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
    def evaluation(self) -> Evaluation:
        return self.op.evaluation(self.case, self.tensors, self.arithmetic)

    @cached_property
    def sites(self) -> list[Site]:
        """The inputs and the steps of the formula, each after its operands."""
        program = self.op.program(self.case)
        parts = (part for part in program.parts if not part.names.isdisjoint(self.tensors))
        return [Site(self.evaluation, part, part.text(program.short_names)) for part in parts]

    @cached_property
    def norm_site(self) -> NormSite | None:
        """The formula's norm, if it has exactly one."""
        norms = [site for site in self.sites if site.part.is_of("norm")]
        return NormSite(norms[0]) if len(norms) == 1 else None

    @cached_property
    def right(self) -> Outputs:
        return self.op.evaluate(self.case, self.tensors, self.arithmetic)

    @cached_property
    def group(self) -> Reduction | None:
        return group_of(self.case)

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


def group_of(case: Case) -> Reduction | None:
    """The elements that the op takes together; None if its formula takes each by itself."""
    op = op_for(case)
    is_elementwise = op.definition and not op.program(case).group_axes
    return None if is_elementwise else op.data_group(case)


def is_vast(case: Case, block: Box) -> bool:
    """Whether a block of whole groups is so large that only a window of it can be held."""
    return math.prod(box_shape(block)) > _MOST_ELEMENTS and bool(op_for(case).reductions(case))


def box_around(case: Case, block: Box, output: str, index: Mapping[str, int]) -> Box:
    """The box of a vast block that holds this element, and if possible all that adds up to it."""
    op = op_for(case)
    own_axes = op.output_slots(case)[output].layout.axes
    own_sum = Reduction(case, "".join(a for a in case.layout.axes if a not in own_axes))
    kept = own_sum if output not in op.like_x and own_sum.count <= _LONGEST_KEPT_SUM else None
    at = [index.get(letter, 0) for letter in case.layout.axes]
    return next(box for box in boxes_of(case, block, kept) if holds(box, at))


def window(
    data: CaseData, model: ErrorModel, block: Box, box: Box, names: Sequence[str]
) -> tuple[Excerpt, list[Piece]]:
    """A box of a vast block, with the true reference of the named outputs within it."""
    case, op = data.case, op_for(data.case)
    slots, sums = op.output_slots(case), op.reductions(case)
    groups, summed = _widened(box, sums[:1] if op.forward else sums), set(names) - op.like_x
    found = reference.estimates_by_box(data, model, block if summed else groups, names)
    parts = {name: reference.slot_box(case, slots[name], box) for name in names}
    gathered = _gather(parts, ((p.output, p.box, (p.expected, p.allowed)) for p, _ in found))
    pieces = [Piece(name, parts[name], *gathered[name]) for name in names]
    excerpt = Excerpt.of(data, box, model)
    if groups == box and not summed:
        return excerpt, pieces
    if site := excerpt.norm_site:
        mean, variance = _statistics(data, box, groups, site.norm.group)
        whole = {WHOLE_VARIANCE: variance} | ({WHOLE_MEAN: mean} if site.norm.centred else {})
        excerpt = replace(excerpt, tensors={**excerpt.tensors, **whole})
    rest = {}
    for piece in (piece for piece in pieces if excerpt.slots[piece.output].quantization is None):
        own = excerpt.right[piece.output].value
        rest[piece.output] = np.nan_to_num(piece.expected.reshape(own.shape) - own)
    return replace(excerpt, rest=rest, has_whole_sums=False, has_whole_groups=groups == box), pieces


def _widened(box: Box, sums: Iterable[Reduction]) -> Box:
    """The smallest box that holds every sum of which this one has a part."""
    cuts = list(box)
    for reduction in sums:
        for axis, size in zip(reduction.positions, reduction.sizes.values(), strict=True):
            cuts[axis] = slice(
                cuts[axis].start // size * size, math.ceil(cuts[axis].stop / size) * size
            )
    return tuple(cuts)


def _statistics(
    data: CaseData, window: Box, groups: Box, in_window: Reduction
) -> tuple[Array, Array]:
    """The mean and the variance of the groups that the window has a part of."""
    case = data.case

    def compute(box: Box) -> dict[str, tuple[Amount, Array]]:
        site = Excerpt(case, reference.real_values(case, data.inputs, box)).norm_site
        assert site is not None
        return {"x": (site.moments.mean, site.moments.variance)}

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
        there, here = overlap_in(wanted[name], box), overlap_in(box, wanted[name])
        for whole, values in zip(gathered[name], pair, strict=True):
            whole[there] = values[here]
    return gathered
