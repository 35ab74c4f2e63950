"""Cut a case into boxes, and run one computation over them, so that memory stays flat.

A *block* is a part of x that no sum leaves, such as some whole rows of a layer norm. Most blocks
are small, and are computed at once. One that is too large for that, such as a very long row, is
cut into *boxes*, and those are visited in passes until `_bounds.ledger` has completed every sum.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import TypeVar

import numpy as np

from normcheck._bounds.ledger import Ledger, NotYet, Visit
from normcheck._bounds.reduction import Reduction
from normcheck._core.boxes import BOX_ELEMENTS, Box, box_shape, split, starts_of, to_absolute
from normcheck._core.case import Case, Slot
from normcheck._core.machine import map_in_threads
from normcheck._ops import op_for

Computed = TypeVar("Computed")
Result = TypeVar("Result")

_WHOLE_BOXES = 4  # up to this size, passes over a block cost more than they save
_RUNS_IN_A_BOX = 64  # more and shorter ones are slow to read
# NumPy copies rows that are shorter than its buffer into it, which halves the speed of x * rstd.
_BUFFER_ELEMENTS = 512


def blocks(case: Case, limit: int | None = None) -> Iterator[Box]:
    """Cut x into blocks of at most `limit` elements, or else as small as its sums allow."""
    return split(case.shape, _granules(case), limit or BOX_ELEMENTS)


def block_around(case: Case, index: Mapping[str, int], limit: int | None = None) -> Box:
    """Find the block that decides the output element at `index`."""
    steps = box_shape(next(blocks(case, limit)))
    block = []
    for (letter, size), step in zip(case.sizes.items(), steps, strict=True):
        start = index.get(letter, 0) // step * step if step < size else 0
        block.append(slice(start, min(start + step, size)))
    return tuple(block)


def boxes_of(
    case: Case, block: Box, kept: Reduction | None = None, limit: int | None = None
) -> list[Box]:
    """Cut a block into boxes of about `limit` elements.

    Each box holds whole sums of the kind `kept`, or else of the op's first kind that fits in a box.
    The fewer sums are cut, the fewer passes it takes to complete them.
    """
    op, shape, limit = op_for(case), box_shape(block), limit or BOX_ELEMENTS
    reductions = op.reductions(case)
    # The multiples at which each axis may be cut. An axis that is not among them stays whole.
    steps = {letter: 1 for reduction in reductions for letter in reduction.letters}
    if any(0 < reduction.group_width < shape[1] for reduction in reductions):
        steps["C"] = op.group_width(case)  # no box may hold parts of two groups
    steps = op.independent_axes(case) | steps
    if kept := kept or next((each for each in reductions if each.count <= limit), None):
        steps |= kept.sizes
    steps = {letter: steps[letter] for letter in steps if letter not in op.moved_axes(case)}
    granules = [steps.get(letter, size) for letter, size in case.sizes.items()]
    return [to_absolute(block, box) for box in split(shape, granules, limit)]


def over_boxes(
    case: Case,
    slots: Iterable[Slot],
    compute: Callable[[Box], Mapping[str, Computed]],
    finish: Callable[[Box, Slot, Computed], Result],
    block: Box | None = None,
) -> Iterator[Result]:
    """Yield `finish` of each part of each tensor in `slots`, once, for the case or for one `block`.

    `compute` evaluates the op on a box, and is the only one to take sums. `finish` turns one of its
    outputs into a result. It must use that output's values, so that a pending one raises NotYet.
    """
    parts = [block] if block else list(blocks(case))
    elements = math.prod(box_shape(parts[0]))
    if elements > _WHOLE_BOXES * BOX_ELEMENTS:
        for part in parts if block else split(case.shape, _wide_granules(case), BOX_ELEMENTS):
            yield from _in_passes(case, boxes_of(case, part), slots, compute, finish)
        return

    def at_once(box: Box) -> list[Result]:
        with _computing():
            computed = compute(box)
            return [finish(box, slot, computed[slot.name]) for slot in slots]

    for results in map_in_threads(at_once, parts, elements):
        yield from results


def _in_passes(
    case: Case,
    boxes: Sequence[Box],
    slots: Iterable[Slot],
    compute: Callable[[Box], Mapping[str, Computed]],
    finish: Callable[[Box, Slot, Computed], Result],
) -> Iterator[Result]:
    """Visit each box until it has given its share to every sum, and its part of every tensor."""
    ledger = Ledger()
    # By the number of each unfinished box, the tensors of which it has yet to give its part.
    due = {n: list(filter(partial(_is_first_for, case, box), slots)) for n, box in enumerate(boxes)}

    def run(number: int) -> tuple[Visit, dict[str, Result]]:
        box, results = boxes[number], {}
        with ledger.visit(box) as visit, _computing():
            try:
                computed = compute(box)
            except NotYet:
                visit.owes = True
                return visit, {}
        for slot in due[number]:
            with suppress(NotYet), _computing():
                results[slot.name] = finish(box, slot, computed[slot.name])
        return visit, results

    # A box's shares may be many times its own size.
    weight = _WHOLE_BOXES * math.prod(box_shape(boxes[0]))
    while numbers := list(due):
        visits = map_in_threads(run, numbers, weight)
        for number, (visit, results) in zip(numbers, visits, strict=True):
            ledger.add(number, visit)
            due[number] = [slot for slot in due[number] if slot.name not in results]
            if not due[number] and not visit.owes:
                del due[number]
            yield from results.values()
        if not ledger.end_pass() and due:
            raise AssertionError(f"{case.op} takes other sums in one box than in another")


@contextmanager
def _computing() -> Iterator[None]:
    with np.errstate(all="ignore"):  # it restores the buffer's size too
        np.setbufsize(_BUFFER_ELEMENTS)
        yield


def _is_first_for(case: Case, box: Box, slot: Slot) -> bool:
    """Whether this is the first of the boxes that have the same part of the tensor."""
    starts = starts_of(case.layout.axes, box)
    if "G" in slot.layout.axes:
        starts["C"] %= op_for(case).group_width(case)
    return not any(start for letter, start in starts.items() if letter not in slot.layout.axes)


def _granules(case: Case) -> list[int]:
    """List, for each axis, the least length into which it can be cut without cutting a sum."""
    steps = op_for(case).independent_axes(case)
    return [steps.get(letter, size) for letter, size in case.sizes.items()]


def _wide_granules(case: Case) -> list[int]:
    """Widen the granules, so that a block is no thin column of x, which is slow to read.

    This is for blocks that are taken in passes, whose size does not matter.
    """
    if not op_for(case).reductions(case):
        return _granules(case)
    run = BOX_ELEMENTS / _RUNS_IN_A_BOX
    return [
        min(granule * math.ceil(run / granule / math.prod(case.shape[axis + 1 :])), size)
        for axis, (granule, size) in enumerate(zip(_granules(case), case.shape, strict=True))
    ]
