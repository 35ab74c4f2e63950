"""Run an op's reference and bound over a case, box by box."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from normcheck._bounds.error_model import STANDARD, ErrorModel
from normcheck._bounds.estimate import Estimate
from normcheck._bounds.output import allowed_dtype, allowed_error, count_informative, stored
from normcheck._core.boxes import BOX_ELEMENTS, Box, Sliceable, box_shape, split
from normcheck._core.case import Case, CaseData, Slot, StoredBound
from normcheck._core.dtypes import Array
from normcheck._core.threads import map_in_threads
from normcheck._ops import get_op

_RECYCLED_BYTES = 31 << 20  # it learns from none above 32 MiB


@dataclass(frozen=True)
class Piece:
    """One box of one output."""

    output: str
    box: Box
    expected: Array  # float64; codes for a quantized output
    allowed: Array  # NaN where nothing is judged; infinite where any finite value passes
    informative: int = 0  # how many of its elements have a meaningful bound
    # The least and the most that a sound kernel gives. A wide bound is far from symmetric.
    limits: tuple[Array, Array] | None = None

    def toward(self, actual: Array) -> "Piece":
        """With each allowed error cut to the limit on the side where `actual` lies."""
        if self.limits is None:
            return self
        with np.errstate(invalid="ignore"):
            room = np.abs(np.where(actual < self.expected, *self.limits) - self.expected)
        return replace(self, allowed=np.where(room < self.allowed, room, self.allowed))


class Conclusiveness:
    """A case is conclusive if at least half of each output's elements have a meaningful bound."""

    def __init__(self) -> None:
        self._surplus: dict[str, int] = {}

    def add(self, piece: Piece) -> None:
        surplus = 2 * piece.informative - piece.expected.size
        self._surplus[piece.output] = self._surplus.get(piece.output, 0) + surplus

    @property
    def holds(self) -> bool:
        return all(surplus >= 0 for surplus in self._surplus.values())


def boxes(case: Case) -> list[Box]:
    """Boxes of x that can be worked on apart."""
    return list(split(case.shape, _granules(case)))


def box_around(case: Case, index: Mapping[str, int], limit: int = BOX_ELEMENTS) -> Box:
    """The box of x, of about `limit` elements, that decides the output element at `index`."""
    steps = box_shape(next(split(case.shape, _granules(case), limit)))
    box = []
    for (letter, size), step in zip(case.sizes.items(), steps, strict=True):
        start = index.get(letter, 0) // step * step if step < size else 0
        box.append(slice(start, min(start + step, size)))
    return tuple(box)


def _granules(case: Case) -> list[int]:
    steps = get_op(case.op).independent_axes(case)
    return [steps.get(letter, size) for letter, size in case.sizes.items()]


def slot_box(case: Case, slot: Slot, box: Box) -> Box:
    """The part of a tensor that belongs to a box of x."""
    cuts = {
        a: cut for a, cut, n in zip(case.sizes, box, case.shape, strict=True) if cut != slice(0, n)
    }
    if "G" in slot.layout.axes and "C" in cuts:
        width = get_op(case.op).group_width(case)
        cuts["G"] = slice(cuts["C"].start // width, cuts["C"].stop // width)
    sizes = zip(slot.layout.axes, slot.shape, strict=True)
    return tuple(cuts.get(letter, slice(0, size)) for letter, size in sizes)


def with_rank_of_x(case: Case, slot: Slot, values: Array) -> Array:
    """`values`, a box of `slot`, with an axis of size 1 for each axis of x that it lacks."""
    sizes = dict(zip(slot.layout.axes, values.shape, strict=True))
    return values.reshape([sizes.get(letter, 1) for letter in case.layout.axes])


def real_values(case: Case, inputs: Mapping[str, Sliceable], box: Box) -> dict[str, Array]:
    """The given inputs that belong to a box of x, as an op's `evaluate` takes them."""
    op = get_op(case.op)
    offered = {tensor.name for tensor in op.inputs if tensor.offered}
    tensors = {}
    for name, slot in op.input_slots(case).items():
        if name in offered:
            continue
        values = inputs[name][slot_box(case, slot, box)].astype(np.float64, order="C")
        if slot.quantization is not None and not op.exact:
            values = (values - slot.quantization.zero_point) * slot.quantization.scale
        tensors[name] = with_rank_of_x(case, slot, values)
    return tensors


def estimates(case: Case, tensors: Mapping[str, Array], model: ErrorModel) -> dict[str, Estimate]:
    """Each output as it is stored, with the terms of its allowed error."""
    op = get_op(case.op)
    arithmetic = op.arithmetic(case, model)
    with np.errstate(all="ignore"):
        computed = op.evaluate(case, tensors, arithmetic)
        return {
            name: computed[name] if op.exact else stored(computed[name], slot, arithmetic)
            for name, slot in op.output_slots(case).items()
        }


def evaluate(
    case: Case, inputs: Mapping[str, Sliceable], box: Box, model: ErrorModel = STANDARD
) -> list[Piece]:
    """The piece of each output that a box of x decides."""
    _keep_freed_memory()
    op = get_op(case.op)
    arithmetic = op.arithmetic(case, model)
    found = []
    with np.errstate(all="ignore"):
        computed = op.evaluate(case, real_values(case, inputs, box), arithmetic)
        for name, slot in op.output_slots(case).items():
            estimate = computed[name]
            informative = estimate.value.size
            if not op.exact:
                informative = count_informative(estimate, slot, arithmetic)
                estimate = stored(estimate, slot, arithmetic)
            part = slot_box(case, slot, box)
            expected = estimate.value.reshape(box_shape(part))
            allowed = allowed_error(estimate, slot, arithmetic).reshape(expected.shape)
            found.append(Piece(name, part, expected, allowed, informative))
    return found


@cache
def _keep_freed_memory() -> None:
    """glibc returns each freed array to the system, until it has seen a larger one freed.

    Faulting those pages in again takes as long as all the arithmetic of a backward pass.
    """
    np.empty(_RECYCLED_BYTES, np.uint8)


def pieces(data: CaseData, model: ErrorModel = STANDARD) -> Iterator[Piece]:
    """All of a case's expected values and derived bounds, read from its file where they apply."""
    if data.stored is None or model != STANDARD:
        yield from _computed(data, model, evaluate)
        return
    for name, expected in data.stored.expected.items():
        for box in split(expected.shape):
            values = expected[box]
            informative = values.size if data.stored.conclusive else 0
            yield Piece(name, box, values, data.stored.allowed[name][box], informative)


def enclosed_pieces(data: CaseData, model: ErrorModel) -> Iterator[Piece]:
    """The same with `limits`, where the op has them. They take five times as long."""
    return _computed(data, model, _enclose)


def _computed(
    data: CaseData, model: ErrorModel, work: Callable[..., list[Piece]]
) -> Iterator[Piece]:
    def compute() -> Iterator[Piece]:
        parts, of_box = boxes(data.case), partial(work, data.case, data.inputs, model=model)
        for found in map_in_threads(of_box, parts, math.prod(box_shape(parts[0]))):
            yield from found

    if data.memo is None:
        return compute()
    key = (work, model, data.case.layout if model.tight else None)
    if key not in data.memo:
        data.memo[key] = list(compute())
    kept: list[Piece] = data.memo[key]
    return iter(kept)


def _enclose(
    case: Case, inputs: Mapping[str, Sliceable], box: Box, model: ErrorModel
) -> list[Piece]:
    op = get_op(case.op)
    arithmetic, slots = op.arithmetic(case, model), op.output_slots(case)
    found = {piece.output: piece for piece in evaluate(case, inputs, box, model)}
    with np.errstate(all="ignore"):
        for extreme in op.extremes(case, real_values(case, inputs, box), arithmetic):
            for name, piece in found.items():
                estimate = stored(extreme[name], slots[name], arithmetic)
                value = estimate.value.reshape(piece.expected.shape)
                allowed = allowed_error(estimate, slots[name], arithmetic).reshape(value.shape)
                low, high = piece.limits or (piece.expected, piece.expected)
                limits = np.minimum(low, value - allowed), np.maximum(high, value + allowed)
                found[name] = replace(piece, limits=limits)
    return list(found.values())


def whole_bound(data: CaseData) -> StoredBound:
    """What a golden file would hold for this case, in memory."""
    slots = get_op(data.case.op).output_slots(data.case)
    expected = {name: np.empty(slot.shape) for name, slot in slots.items()}
    allowed = {n: np.empty(s.shape, allowed_dtype(s).numpy) for n, s in slots.items()}
    conclusiveness = Conclusiveness()
    for piece in pieces(data):
        expected[piece.output][piece.box] = piece.expected
        allowed[piece.output][piece.box] = piece.allowed
        conclusiveness.add(piece)
    return StoredBound(expected, allowed, conclusiveness.holds)


def offered_inputs(case: Case, inputs: Mapping[str, Sliceable]) -> dict[str, Array]:
    """The inputs that are derived from the others, such as a forward pass's saved statistics."""
    op = get_op(case.op)
    if not any(tensor.offered for tensor in op.inputs):
        return {}
    slots = op.input_slots(case)
    offered: dict[str, Array] = {}
    for box in boxes(case):
        with np.errstate(all="ignore"):
            derived = op.offered_inputs(case, real_values(case, inputs, box))
        for name, values in derived.items():
            slot = slots[name]
            part = slot_box(case, slot, box)
            whole = offered.setdefault(name, np.empty(slot.shape, slot.dtype.numpy))
            whole[part] = slot.dtype.round(values).reshape(box_shape(part))
    return offered
