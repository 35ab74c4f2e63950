"""Faults that the values of one output cannot show, each with its finding.

The runner reports changed inputs and writes outside a tensor. The other guards compare calls: with
another fill of the outputs, with clean padding, with an output of its own, or just once more.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from normcheck._core.boxes import BOX_ELEMENTS, split
from normcheck._core.case import Slot
from normcheck._core.compare import unequal_bits
from normcheck._core.dtypes import Array
from normcheck._core.findings import Clue, Code, observation
from normcheck._judge.saved import with_saved
from normcheck._runners.contract import Contract, how_to_declare
from normcheck._runners.reply import Reply
from normcheck._runners.request import CallMode, Request, fill_bits

# Two runs of a sound kernel may differ by rounding, but not by this share of the largest output.
MATERIAL_SHARE = 1 / 16

_SIDES = {"before": "before the start", "after": "past the end", "between": "between the rows"}

SECOND_FILL = CallMode(second_fill=True)
CLEAN_PADDING = CallMode(clean_padding=True)
APART = CallMode(apart=True)
WRONG_IN_PLACE = observation(
    Code.INPUT_MODIFIED,
    "the result is wrong in place, and right when the output has memory of its own",
    "Read all that an element of x is needed for before writing over it.",
)


class Terms(NamedTuple):
    """What the guards have to know of the kernel that answered a case."""

    contract: Contract
    prefilled: bool  # it was handed its outputs
    repeat: int
    runner: str  # as its hello says


class Interrupted(Exception):
    """A further run of a case ended otherwise than the first."""


def possible_modes(request: Request, repeat: int) -> Iterator[CallMode]:
    """Every call that `inspect` may ask for, so that a bundle can hold them all."""
    yield from (CallMode(repetition=number) for number in range(repeat))
    if any(slot.dtype.is_quantized for slot in request.outputs.values()):
        yield SECOND_FILL
    if request.has_poison:
        yield CLEAN_PADDING
    if request.case.in_place:
        yield APART


def inspect(
    request: Request, reply: Reply, rerun: Callable[[CallMode], Reply], terms: Terms
) -> list[Clue]:
    """The guards that an answer trips. Some of them call the kernel again, through `rerun`."""
    clues = [*_memory_clues(request, reply, terms)]
    slots = _well_formed(request, reply.outputs)
    if terms.prefilled:
        shares = terms.contract.shares(request.case)
        clues += _unwritten({n: slot for n, slot in slots.items() if n not in shares}, reply, rerun)
    if request.has_poison:
        clues += _padding(slots, reply, rerun(CLEAN_PADDING))
    for number in range(1, terms.repeat):
        again = rerun(CallMode(repetition=number))
        clues += _memory_clues(request, again, terms)
        if differing := [*_nondeterministic(slots, reply, again)]:
            clues += differing
            break
    return list(dict.fromkeys(clues))


def _well_formed(request: Request, outputs: Mapping[str, Array]) -> dict[str, Slot]:
    """The outputs that have their shape and dtype. The others fail for that."""
    slots = request.op.output_slots(with_saved(request.data, outputs)[0].case)
    return {name: slot for name, slot in slots.items() if _fits(slot, outputs)}


def _fits(slot: Slot, outputs: Mapping[str, Array]) -> bool:
    array = outputs.get(slot.name)
    wanted = (slot.physical_shape, slot.dtype.numpy)
    return array is not None and (array.shape, array.dtype) == wanted


def _bits(array: Array) -> Array:
    return array.view(f"u{array.itemsize}")


def _anywhere(slot: Slot, test: Callable[..., Array], *arrays: Array) -> bool:
    """Whether `test` holds for any element, the padding of blocks aside."""
    if not slot.layout.blocks and arrays[0].size <= BOX_ELEMENTS:
        return bool(test(*arrays).any())
    return any(
        test(*(slot.layout.unpack(array, slot.shape, box) for array in arrays)).any()
        for box in split(slot.shape)
    )


def _memory_clues(request: Request, reply: Reply, terms: Terms) -> Iterator[Clue]:
    modified = reply.message.all("modified")
    for name in modified:
        fix = "Leave the inputs as they are: use the output or your own memory for scratch values."
        if declaration := how_to_declare(request.case, terms.contract, modified, terms.runner):
            fix += f" If it works in place, declare that: {declaration}"
        yield observation(Code.INPUT_MODIFIED, f"the kernel changed its input {name}", fix)
    for line in reply.message.all("overrun"):
        name, _, side = line.partition(" ")
        yield observation(
            Code.OUT_OF_BOUNDS,
            f"the kernel wrote {_SIDES.get(side, 'outside the memory')} of {name}",
            "Check the loop limits and the strides, and mask the last vector or block.",
        )


def _unwritten(
    slots: Mapping[str, Slot], reply: Reply, rerun: Callable[[CallMode], Reply]
) -> Iterator[Clue]:
    """Any byte is a valid code, so a code is unwritten only if it keeps two different fills."""
    second: Reply | None = None
    for name, slot in slots.items():
        if not _holds_fill(slot, reply):
            continue
        if slot.dtype.is_quantized:
            second = second or rerun(SECOND_FILL)
            if not (_fits(slot, second.outputs) and _holds_both_fills(slot, reply, second)):
                continue
        yield observation(
            Code.UNWRITTEN,
            f"elements of {name} still hold what was there before the call",
            "Write every element, the last rows and lanes too, and read none before writing it.",
        )


def _holds_fill(slot: Slot, reply: Reply) -> bool:
    fill = fill_bits(slot.dtype)
    return _anywhere(slot, lambda bits: bits == fill, _bits(reply.outputs[slot.name]))


def _holds_both_fills(slot: Slot, first: Reply, second: Reply) -> bool:
    one, other = fill_bits(slot.dtype), fill_bits(slot.dtype, second=True)
    arrays = (_bits(reply.outputs[slot.name]) for reply in (first, second))
    return _anywhere(slot, lambda a, b: (a == one) & (b == other), *arrays)


def _padding(slots: Mapping[str, Slot], poisoned: Reply, clean: Reply) -> Iterator[Clue]:
    for name, slot in slots.items():
        if _far_apart(slot, poisoned.outputs, clean.outputs):
            yield observation(
                Code.PADDING,
                f"{name} depends on what the input's padding holds",
                "Skip or mask the lanes and gaps that are not data; multiplying by 0 keeps a NaN.",
            )


def differs_apart(
    request: Request, shared: Mapping[str, Array], apart: Mapping[str, Array]
) -> bool:
    """Whether an in-place case has another result when its output has memory of its own."""
    return any(_far_apart(slot, shared, apart) for slot in _well_formed(request, shared).values())


def _far_apart(slot: Slot, one: Mapping[str, Array], other: Mapping[str, Array]) -> bool:
    test = _differs_by_steps if slot.dtype.is_integer else _differs_materially
    return _fits(slot, other) and _anywhere(slot, test, one[slot.name], other[slot.name])


def _differs_by_steps(suspect: Array, clean: Array) -> Array:
    return np.asarray(np.abs(suspect.astype(np.int32) - clean) > 1)


def _differs_materially(suspect: Array, clean: Array) -> Array:
    with np.errstate(all="ignore"):
        suspect, clean = suspect.astype(np.float64), clean.astype(np.float64)
        finite = np.isfinite(clean)
        limit = MATERIAL_SHARE * np.abs(clean).max(where=finite, initial=0.0)
        return np.asarray(finite & ~(np.abs(suspect - clean) <= limit))


def _nondeterministic(slots: Mapping[str, Slot], first: Reply, again: Reply) -> Iterator[Clue]:
    for name, slot in slots.items():
        if not _fits(slot, again.outputs) or _anywhere(
            slot, unequal_bits, first.outputs[name], again.outputs[name]
        ):
            yield observation(
                Code.NONDETERMINISTIC,
                f"{name} differs between runs on the same inputs",
                "Look for a race, a sum made with atomics, or memory read before it is set.",
            )
