"""The answers of a case, with the error that is allowed to each.

For each box of x we take the inputs' `real_values`, have the op evaluate its formula on them, add
the rounding to the output's dtype, and give one `Piece` for each output. `derive` does just that.
`pieces` is the usual way in, which spares the work where it can: a golden file holds the pieces of
the standard model, and cases that differ only in layout share theirs.

The diagnosis needs less than a whole case, and more than a bound. `evaluate` gives the pieces of
one small block, and `estimates_by_box` gives the named terms that each bound is made of.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from normcheck._bounds.arithmetic import Arithmetic
from normcheck._bounds.error_model import STANDARD, ErrorModel
from normcheck._bounds.output import allowed_error, count_informative, stored
from normcheck._bounds.values import Estimate
from normcheck._core.boxes import Box, Sliceable, box_shape, split, starts_of
from normcheck._core.case import Case, CaseData, Slot
from normcheck._core.dtypes import Array
from normcheck._core.machine import keep_freed_memory
from normcheck._formula.evaluation import Tensors
from normcheck._judge.passes import Computed, Result, over_boxes
from normcheck._ops import op_for


class AdmittedRange(NamedTuple):
    """The least and the most finite value that a sound kernel gives. NaN admits anything."""

    low: Array
    high: Array
    may_fall: Array  # where an overflow to -inf is sound
    may_rise: Array  # and where one to +inf is


@dataclass(frozen=True)
class Piece:
    """The answers and allowed errors of one box of one output."""

    output: str
    box: Box
    expected: Array  # float64; codes for a quantized output
    allowed: Array  # NaN where nothing is judged; infinite where any finite value passes
    informative: int = 0  # how many of its elements have a meaningful bound
    limits: AdmittedRange | None = None  # only if they were asked for

    @cached_property
    def comparable(self) -> int:
        """How many elements are not simply required to be NaN or infinite."""
        finite = np.isfinite(self.expected)
        if finite.all():
            return finite.size
        return int(np.count_nonzero(finite | np.isnan(self.allowed)))

    @property
    def decisive(self) -> int:
        """How many of the comparable elements have a meaningful bound."""
        return max(self.informative - (self.expected.size - self.comparable), 0)

    def toward(self, actual: Array) -> "Piece":
        """Return the piece with each allowed error cut to the limit on the side of `actual`.

        An element that has no bound gets one only if `actual` lies beyond its limits.
        """
        if self.limits is None:
            return self
        low, high, may_fall, may_rise = self.limits
        is_within = (low <= actual) & (actual <= high)
        is_within |= may_fall & (actual == -np.inf) | may_rise & (actual == np.inf)
        is_caught = np.isnan(self.allowed) & ~(is_within | np.isnan(low) | np.isnan(high))
        with np.errstate(invalid="ignore"):
            expected = np.where(
                is_caught, np.fmin(np.fmax(self.expected, low), high), self.expected
            )
            room = np.abs(np.where(actual < expected, low, high) - expected)
            # Beside a huge answer, the step from the limit to `actual` may be lost in rounding.
            room = np.where(is_caught, np.fmin(room, 0.999 * np.abs(actual - expected)), room)
        allowed = np.where(is_caught | (room < self.allowed), room, self.allowed)
        return replace(self, expected=expected, allowed=allowed)


class Conclusiveness:
    """Whether it means anything that a kernel's outputs lie within their bounds.

    It does if, in each output, at least half of the elements have a meaningful bound. Elements
    that must be NaN or infinite count neither way, since almost any formula gets them right. So
    an output that has no other elements decides nothing.
    """

    def __init__(self) -> None:
        self._comparable: Counter[str] = Counter()
        self._decisive: Counter[str] = Counter()

    def add(self, piece: Piece) -> None:
        self._comparable[piece.output] += piece.comparable
        self._decisive[piece.output] += piece.decisive

    @property
    def undecided(self) -> list[str]:
        """The names of the outputs that make the case inconclusive."""
        totals = self._comparable.items()
        return [name for name, total in totals if 2 * self._decisive[name] < max(total, 1)]

    @property
    def holds(self) -> bool:
        return not self.undecided


def pieces(
    data: CaseData, model: ErrorModel = STANDARD, with_limits: bool = False
) -> Iterator[Piece]:
    """Give the pieces of all of a case's outputs, from its golden file if that has them.

    `with_limits` adds each piece's one-sided `limits`, which take several times as long.
    """
    if data.stored is None or model != STANDARD or with_limits:
        yield from _shared(data, model, (), with_limits)
        return
    keep_freed_memory()
    for name, expected in data.stored.expected.items():
        for box in split(expected.shape):
            values = expected[box]
            informative = values.size if data.stored.conclusive else 0
            yield Piece(name, box, values, data.stored.allowed[name][box], informative)
    if data.case.saved:  # a golden file does not hold the statistics that a kernel saves
        yield from _shared(data, model, tuple(dict(data.case.saved)), False)


def _shared(
    data: CaseData, model: ErrorModel, names: tuple[str, ...], with_limits: bool
) -> Iterator[Piece]:
    """Derive pieces, or reuse those of a case with the same data in another layout."""
    if data.memo is None:
        return derive(data, model, names, with_limits)
    layout = data.case.layout if model.tight else None  # only that model depends on it
    key = (model, names, with_limits, data.case.saved, layout)
    if key not in data.memo:
        data.memo[key] = list(derive(data, model, names, with_limits))
    kept: list[Piece] = data.memo[key]
    return iter(kept)


def derive(
    data: CaseData,
    model: ErrorModel = STANDARD,
    names: Collection[str] = (),
    with_limits: bool = False,
) -> Iterator[Piece]:
    """Compute the pieces of all outputs, or of those in `names`, from the inputs."""
    case, op = data.case, op_for(data.case)
    arithmetic = op.arithmetic(case, model)

    def compute(tensors: Tensors) -> dict[str, tuple[Estimate, list[Estimate]]]:
        found = op.evaluate(case, tensors, arithmetic)
        extremes = op.extremes(case, tensors, arithmetic) if with_limits else []
        return {name: (found[name], [each[name] for each in extremes]) for name in found}

    def finish(box: Box, slot: Slot, found: tuple[Estimate, list[Estimate]]) -> Piece:
        estimate, extremes = found
        piece = _piece(case, arithmetic, box, slot, estimate)
        if not extremes:
            return piece
        ends = [stored(extreme, _in_box(case, slot, box), arithmetic) for extreme in extremes]
        limits = _limits([as_piece(case, arithmetic, box, slot, end) for end in ends], slot)
        return replace(piece, limits=limits)

    return _over_outputs(data, names, compute, finish)


def evaluate(
    case: Case, inputs: Mapping[str, Sliceable], block: Box, model: ErrorModel = STANDARD
) -> list[Piece]:
    """Give the one piece of each output that a block of x decides, in whatever memory it takes."""
    op = op_for(case)
    arithmetic = op.arithmetic(case, model)
    with np.errstate(all="ignore"):
        computed = op.evaluate(case, real_values(case, inputs, block), arithmetic)
        slots = op.output_slots(case).values()
        return [_piece(case, arithmetic, block, slot, computed[slot.name]) for slot in slots]


def estimates_by_box(
    data: CaseData, model: ErrorModel, block: Box | None = None, names: Collection[str] = ()
) -> Iterator[tuple[Piece, Estimate]]:
    """Give each piece with its estimate, which has x's rank and the terms of the bound.

    `block` and `names` narrow the work to one block of x and to some outputs.
    """
    case, op = data.case, op_for(data.case)
    arithmetic = op.arithmetic(case, model)

    def compute(tensors: Tensors) -> Mapping[str, Estimate]:
        return op.evaluate(case, tensors, arithmetic)

    def finish(box: Box, slot: Slot, computed: Estimate) -> tuple[Piece, Estimate]:
        estimate = computed if op.exact else stored(computed, _in_box(case, slot, box), arithmetic)
        return as_piece(case, arithmetic, box, slot, estimate), estimate

    return _over_outputs(data, names, compute, finish, block)


def _over_outputs(
    data: CaseData,
    names: Collection[str],
    compute: Callable[[Tensors], Mapping[str, Computed]],
    finish: Callable[[Box, Slot, Computed], Result],
    block: Box | None = None,
) -> Iterator[Result]:
    """Call `over_boxes` for all outputs or those in `names`, and give `compute` its inputs."""
    keep_freed_memory()
    case, slots = data.case, op_for(data.case).output_slots(data.case)
    wanted = [slots[name] for name in names or slots]
    return over_boxes(
        case, wanted, lambda box: compute(real_values(case, data.inputs, box)), finish, block
    )


def _piece(case: Case, arithmetic: Arithmetic, box: Box, slot: Slot, computed: Estimate) -> Piece:
    """Make the piece of a formula's result, which is yet to be rounded to the output's dtype."""
    op = op_for(case)
    if op.exact:
        return as_piece(case, arithmetic, box, slot, computed, computed.value.size)
    computed = computed.summed()
    group = op.data_group(case) if slot.name in op.like_x else None
    informative = count_informative(computed, slot, arithmetic, group)
    found = stored(computed, _in_box(case, slot, box), arithmetic)
    return as_piece(case, arithmetic, box, slot, found, informative)


def as_piece(
    case: Case, arithmetic: Arithmetic, box: Box, slot: Slot, found: Estimate, informative: int = 0
) -> Piece:
    """Make the piece for a box of x. `found` has been rounded to the output's dtype already."""
    part = slot_box(case, slot, box)
    expected = found.value.reshape(box_shape(part))
    allowed = allowed_error(found, slot, arithmetic).reshape(expected.shape)
    return Piece(slot.name, part, expected, allowed, informative)


def _limits(extremes: list[Piece], slot: Slot) -> AdmittedRange:
    """Find the range of the finite `extremes`. The others say which overflows there may be."""
    lows = (np.where(np.isinf(e.expected), np.inf, e.expected - e.allowed) for e in extremes)
    highs = (np.where(np.isinf(e.expected), -np.inf, e.expected + e.allowed) for e in extremes)
    low, high, dtype = reduce(np.minimum, lows), reduce(np.maximum, highs), slot.judged.dtype
    values = np.stack([extreme.expected for extreme in extremes])
    may_fall = (values == -np.inf).any(0) | (low < dtype.lowest)
    may_rise = (values == np.inf).any(0) | (high > dtype.highest)
    # Beyond the dtype's range, its last finite value is right too.
    return AdmittedRange(
        np.minimum(low, dtype.highest), np.maximum(high, dtype.lowest), may_fall, may_rise
    )


def slot_box(case: Case, slot: Slot, box: Box) -> Box:
    """Return the part of a tensor that belongs to a box of x."""
    # An axis of x that is not cut is taken whole, since an output may have another size there.
    axes = zip(case.sizes.items(), box, strict=True)
    cuts = {letter: cut for (letter, size), cut in axes if cut != slice(0, size)}
    if "G" in slot.layout.axes and "C" in cuts:
        width = op_for(case).group_width(case)
        cuts["G"] = slice(cuts["C"].start // width, -(-cuts["C"].stop // width))
    sizes = zip(slot.layout.axes, slot.shape, strict=True)
    return tuple(cuts.get(letter, slice(0, size)) for letter, size in sizes)


def with_rank_of_x(case: Case, slot: Slot, values: Array) -> Array:
    """Reshape a box of `slot` to have an axis of size 1 for each axis of x that it lacks."""
    sizes = dict(zip(slot.layout.axes.replace("G", "C"), values.shape, strict=True))
    return values.reshape([sizes.get(letter, 1) for letter in case.layout.axes])


def _in_box(case: Case, slot: Slot, box: Box) -> Slot:
    """Return the slot with its scales for each channel shifted to where the box starts."""
    if not (slot.quantization and slot.quantization.axis):
        return slot
    scaled = slot.quantization.starting_at(starts_of(case.layout.axes, box))
    return slot._replace(quantization=scaled)


def real_values(case: Case, inputs: Mapping[str, Sliceable], box: Box) -> dict[str, Array]:
    """Read the inputs that belong to a box of x, in float64, with codes as their real values.

    The inputs that are only offered are left out, as the reference computes those itself.
    """
    op = op_for(case)
    offered = {tensor.name for tensor in op.inputs if tensor.offered}
    tensors = {}
    for name, slot in op.input_slots(case).items():
        if name in offered:
            continue
        values = inputs[name][slot_box(case, slot, box)].astype(np.float64, order="C")
        if (scaled := _in_box(case, slot, box).quantization) and not op.exact:
            scale, zero_point = scaled.over(slot.layout.axes, values.shape)
            values = (values - zero_point) * scale
        tensors[name] = with_rank_of_x(case, slot, values)
    return tensors


def offered_inputs(case: Case, inputs: Mapping[str, Sliceable]) -> dict[str, Array]:
    """Compute the inputs that follow from the others, such as a forward pass's statistics."""
    op = op_for(case)
    slots = [op.input_slots(case)[tensor.name] for tensor in op.inputs if tensor.offered]
    if not slots:
        return {}
    offered = {slot.name: np.empty(slot.shape, slot.dtype.numpy) for slot in slots}

    def compute(box: Box) -> dict[str, Array]:
        return op.offered_inputs(case, real_values(case, inputs, box))

    def finish(box: Box, slot: Slot, values: Array) -> tuple[str, Box, Array]:
        part = slot_box(case, slot, box)
        return slot.name, part, slot.dtype.round(values).reshape(box_shape(part))

    for name, part, values in over_boxes(case, slots, compute, finish):
        offered[name][part] = values
    return offered
