"""Faults that the values of one output cannot show, each with its finding.

The runner reports changed inputs and writes outside a tensor. The other guards compare calls: with
another fill of the outputs, with clean padding, with an output of its own, or just once more.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from normcheck._core.boxes import BOX_ELEMENTS, split
from normcheck._core.case import Slot
from normcheck._core.compare import unequal_bits
from normcheck._core.dtypes import Array
from normcheck._core.findings import Clue, Code, observation
from normcheck._judge.verdict import with_saved
from normcheck._runners.contract import Contract, how_to_declare
from normcheck._runners.messages import CallMode, Reply, Request, fill_bits

Outputs = Mapping[str, Array]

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


class Interrupted(Exception):
    """A further run of a case gave no outputs, though the first did."""

    def __init__(self, reply: Reply) -> None:
        self.reply = reply


def possible_modes(request: Request, repeat: int) -> Iterator[CallMode]:
    """Every call that the guards may ask for, so that a bundle can hold them all."""
    yield from (CallMode(repetition=number) for number in range(repeat))
    if any(slot.dtype.is_quantized for slot in request.outputs.values()):
        yield SECOND_FILL
    if request.has_poison:
        yield CLEAN_PADDING
    if request.case.in_place:
        yield APART


@dataclass
class Guards:
    """The guards of one case."""

    request: Request
    contract: Contract
    runner: str  # as its hello says
    call: Callable[[CallMode], Reply]

    def inspect(self, first: Reply, repeat: int, prefilled: bool) -> tuple[Clue, ...]:
        """The guards that a reply trips. A kernel was handed its outputs if `prefilled`."""
        clues = [*self._memory(first), *(self._unwritten(first.outputs) if prefilled else ())]
        if self.request.has_poison:
            clues += self._padding(first.outputs)
        for number in range(1, repeat):
            again = self._rerun(CallMode(repetition=number))
            differing = [*self._nondeterministic(first.outputs, again.outputs)]
            clues += [*self._memory(again), *differing]
            if differing:
                break
        return tuple(dict.fromkeys(clues))

    def _rerun(self, mode: CallMode) -> Reply:
        reply = self.call(mode)
        if reply.status != "ok":
            raise Interrupted(reply)
        return reply

    def _memory(self, reply: Reply) -> Iterator[Clue]:
        modified = reply.all("modified")
        for name in modified:
            fix = "Leave the inputs as they are: use the output or your own memory for scratch."
            if line := how_to_declare(self.request.case, self.contract, modified, self.runner):
                fix += f" If it works in place, declare that: {line}"
            yield observation(Code.INPUT_MODIFIED, f"the kernel changed its input {name}", fix)
        for line in reply.all("overrun"):
            name, _, side = line.partition(" ")
            yield observation(
                Code.OUT_OF_BOUNDS,
                f"the kernel wrote {_SIDES.get(side, 'outside the memory')} of {name}",
                "Check the loop limits and the strides, and mask the last vector or block.",
            )

    def _unwritten(self, first: Outputs) -> Iterator[Clue]:
        """Any byte is a valid code, so a code is unwritten only if it keeps two different fills."""
        shares = self.contract.shares(self.request.case)
        own = (slot for slot in _well_formed(self.request, first) if slot.name not in shares)
        suspects = _where(_hold_fills, own, first)
        if codes := [slot for slot in suspects if slot.dtype.is_quantized]:
            twice = _where(_hold_fills, codes, first, self._rerun(SECOND_FILL).outputs)
            suspects = [slot for slot in suspects if slot in twice or slot not in codes]
        for slot in suspects:
            yield observation(
                Code.UNWRITTEN,
                f"elements of {slot.name} still hold what was there before the call",
                "Write each element, the last rows and lanes too, and read none before writing it.",
            )

    def _padding(self, poisoned: Outputs) -> Iterator[Clue]:
        """The outputs must be about the same if the inputs' padding holds zeros in place of NaN."""
        for slot in far_apart(self.request, poisoned, self._rerun(CLEAN_PADDING).outputs):
            yield observation(
                Code.PADDING,
                f"{slot.name} depends on what the input's padding holds",
                "Skip or mask the lanes and gaps that are not data; multiplying by 0 keeps a NaN.",
            )

    def _nondeterministic(self, first: Outputs, again: Outputs) -> Iterator[Clue]:
        for slot in _well_formed(self.request, first):
            differs = _where(lambda _, a, b: unequal_bits(a, b), [slot], first, again)
            if differs or not _fits(slot, again):
                yield observation(
                    Code.NONDETERMINISTIC,
                    f"{slot.name} differs between runs on the same inputs",
                    "Look for a race, a sum made with atomics, or memory read before it is set.",
                )


def far_apart(request: Request, suspect: Outputs, clean: Outputs) -> list[Slot]:
    """The outputs that differ between two calls by more than rounding explains."""
    return _where(_differ_materially, _well_formed(request, suspect), suspect, clean)


def _well_formed(request: Request, outputs: Outputs) -> list[Slot]:
    """The outputs that have their shape and dtype. The others fail for that."""
    slots = request.op.output_slots(with_saved(request.data, outputs)[0].case)
    return [slot for slot in slots.values() if _fits(slot, outputs)]


def _fits(slot: Slot, outputs: Outputs) -> bool:
    array = outputs.get(slot.name)
    wanted = (slot.physical_shape, slot.dtype.numpy)
    return array is not None and (array.shape, array.dtype) == wanted


def _where(test: Callable[..., Array], slots: Iterable[Slot], *calls: Outputs) -> list[Slot]:
    """The outputs that all calls give, and in which `test` holds anywhere but in the padding."""

    def holds(slot: Slot) -> bool:
        arrays = [outputs[slot.name] for outputs in calls]
        if not slot.layout.blocks and arrays[0].size <= BOX_ELEMENTS:
            return bool(test(slot, *arrays).any())
        return any(
            test(slot, *(slot.layout.unpack(array, slot.shape, box) for array in arrays)).any()
            for box in split(slot.shape)
        )

    return [slot for slot in slots if all(_fits(slot, each) for each in calls) and holds(slot)]


def _hold_fills(slot: Slot, first: Array, second: Array | None = None) -> Array:
    bits = f"u{slot.dtype.itemsize}"
    holds: Array = first.view(bits) == fill_bits(slot.dtype)
    return holds if second is None else holds & (second.view(bits) == fill_bits(slot.dtype, True))


def _differ_materially(slot: Slot, suspect: Array, clean: Array) -> Array:
    with np.errstate(all="ignore"):
        suspect, clean = suspect.astype(np.float64), clean.astype(np.float64)
        finite = np.isfinite(clean)
        largest = np.abs(clean).max(where=finite, initial=0.0)
        limit = 1 if slot.dtype.is_integer else MATERIAL_SHARE * largest
        return np.asarray(finite & ~(np.abs(suspect - clean) <= limit))
