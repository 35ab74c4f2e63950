"""Where in a tensor the errors lie: along each axis, and in memory."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from normcheck._bounds.error_model import ErrorModel
from normcheck._core.boxes import split
from normcheck._core.case import CaseData, Slot
from normcheck._core.dtypes import Array
from normcheck._core.findings import Clue, Code, Strength
from normcheck._judge.comparison import check_pieces
from normcheck._ops import op_for

_WIDEST_BLOCK = 1024  # of the vectors and tiles after which a kernel handles a remainder
_SMALLEST_BUFFER = 256  # a smaller power of two is more likely the width of a block
_GRID_LIMITS = (32767, 32768, 65535, 65536, 1 << 24)  # of launch grids and of narrow indices
_LISTED = 4  # positions along one axis. More are given as a range
# A range of positions is named only if, with its own density of errors, the rest of the axis would
# hold this many. That the rest holds none is then hardly chance.
_TELLING_ERRORS = 3
_TAIL_FIX = "Check the code that handles what is left after the last whole block."
CONSTANT_END = "constant end"  # the topic of the clue that a loop seems to have stopped early
_LOOP_FIX = "Check the loop bounds."
LIMIT_FIX = "Check for a fixed buffer, a grid limit or a narrow index."


@dataclass(frozen=True)
class Places:
    """The wrong elements of one whole output."""

    slot: Slot
    wrong: Array  # in logical order
    values: Array  # as the kernel returned them
    reduced: str  # the letters of the axes that a group spans

    @classmethod
    def of(
        cls, data: CaseData, outputs: Mapping[str, Array], name: str, model: ErrorModel
    ) -> "Places":
        op = op_for(data.case)
        slot, group = op.output_slots(data.case)[name], op.data_group(data.case)
        wrong = np.zeros(slot.shape, bool)
        for checked in check_pieces(data, outputs, model):
            if checked.slot.name == name:
                wrong[checked.piece.box] = checked.derived.ratio > 1
        return cls(slot, wrong, outputs[name], group.letters if group else "")

    def clues(self) -> Iterator[Clue]:
        """Errors at an end. The data may have put them there, which only an experiment can tell."""
        for what, hits in self._profiles():
            yield from _at_the_end(what, hits)
        yield from self._constant_end()

    def _profiles(self) -> Iterator[tuple[str, Array]]:
        """Ways to run through the tensor, each with the steps that hold an error."""
        axes = self.slot.layout.axes
        for axis, letter in enumerate(axes):
            yield f"positions along {letter}", self._along([axis])
        if len(axes) > 3:
            yield "positions of a plane", self._along(list(range(2, len(axes))))
        rows = [axis for axis, letter in enumerate(axes) if letter not in self.reduced]
        if 1 < len(rows) < len(axes):
            yield "rows", self._along(rows)
        if len(axes) > 1:
            yield "elements in memory", self.slot.layout.pack(self.wrong).ravel()

    def _along(self, kept: list[int]) -> Array:
        others = tuple(axis for axis in range(self.wrong.ndim) if axis not in kept)
        return np.ravel(self.wrong.any(axis=others))

    def _constant_end(self) -> Iterator[Clue]:
        """Most errors lie in a run of one value at the end of memory, as if a loop had stopped."""
        values, wrong = self.values.ravel(), self.slot.layout.pack(self.wrong).ravel()
        length = int(np.argmax(values[::-1] != values[-1]))
        if length > 1 and 2 * np.count_nonzero(wrong[-length:]) >= max(wrong.sum(), length):
            message = (
                f"the last {length:,} of the {values.size:,} elements of {self.slot.name} in "
                f"memory are all {float(values[-1]) or 0:g}"
            )
            yield Clue(Code.TAIL, message, _LOOP_FIX, Strength.PLACE, CONSTANT_END)

    @cached_property
    def in_words(self) -> str:
        """Such as "only at N=1, C=16..18"; empty if the errors are all over the tensor."""
        letters, errors = enumerate(self.slot.layout.axes), int(self.wrong.sum())
        confined = (_positions(letter, self._along([axis]), errors) for axis, letter in letters)
        where = ", ".join(filter(None, confined))
        return where and f"only at {where}"


def _at_the_end(what: str, hits: Array) -> Iterator[Clue]:
    """A clue if the errors start at a size limit, or fill less than one last block.

    Blocks are taken to be powers of two, so the largest that can end at `first` is its lowest bit.
    """
    size, first = hits.size, int(hits.argmax())
    if first == 0 or hits[first:].mean() < 0.5:
        return
    tail, lowest_bit = size - first, first & -first
    if first in _GRID_LIMITS or (first == lowest_bit and _SMALLEST_BUFFER <= first <= tail):
        message = f"only the {what} from {first:,} on are wrong"
        yield Clue(Code.TAIL, message, LIMIT_FIX, Strength.PLACE, f"limit of {what}", str(first))
    elif tail == 1 < first or tail < min(lowest_bit, _WIDEST_BLOCK):
        message = f"only the last {tail:,} of {size:,} {what} {'are' if tail > 1 else 'is'} wrong"
        fix = _TAIL_FIX if tail < lowest_bit else _LOOP_FIX  # no block ends at an odd position
        yield Clue(Code.TAIL, message, fix, Strength.PLACE, f"tail of {what}")


def _positions(letter: str, hits: Array, errors: int) -> str:
    """The positions along one axis that hold the `errors`; empty if they span about all of it."""
    count, first = np.count_nonzero(hits), int(hits.argmax())
    last = hits.size - 1 - int(hits[::-1].argmax())
    if 0 < count <= min(_LISTED, hits.size - 1):
        return f"{letter}={','.join(map(str, np.flatnonzero(hits)))}"
    # In boxes, since a list of the positions on a long axis would outweigh the tensor.
    distances = (np.flatnonzero(hits[cut]) + (cut.start - first) for (cut,) in split(hits.shape))
    if (step := math.gcd(*map(np.gcd.reduce, distances))) > 1:
        return f"lane {first % step} of {step} along {letter}"
    span = last - first + 1
    is_telling = errors * (hits.size - span) >= _TELLING_ERRORS * span
    return f"{letter}={first}..{last}" if is_telling else ""
