"""Where in a tensor the errors lie: by axis, by lane and by position in memory."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from normcheck._bounds.error_model import ErrorModel
from normcheck._core.boxes import split
from normcheck._core.case import CaseData, Slot
from normcheck._core.dtypes import Array
from normcheck._core.findings import Clue, Code, Strength
from normcheck._judge.comparison import check_pieces
from normcheck._ops import op_for

_WIDTHS = tuple(1 << power for power in range(1, 11))
_TILE_LIMITS = tuple(1 << power for power in range(8, 32))
_GRID_LIMITS = (32767, 32768, 65535, 65536, 1 << 24)
_TAIL_FIX = "Check the code that handles what is left after the last whole block."
_LIMIT_FIX = "Check for a fixed buffer, a grid limit or a narrow index."
_LOOK_FIX = "Draw the errors with `normcheck show`, and see `normcheck explain`."
_FEW = 4


def clues(
    data: CaseData, outputs: Mapping[str, Array], name: str, model: ErrorModel
) -> Iterator[Clue]:
    op = op_for(data.case)
    slot = op.output_slots(data.case)[name]
    wrong = np.zeros(slot.shape, bool)
    finite = True
    for checked in check_pieces(data, outputs, model):
        if checked.slot.name == name:
            finite &= bool(np.isfinite(checked.piece.expected).all())
            wrong[checked.piece.box] = checked.derived.ratio > 1
    reduced = data.case.attrs.get("axes", "")
    # Errors that spread from a NaN lie wherever the NaN was put.
    profiles = _profiles(wrong, slot, reduced) if finite else ()
    ends = [clue for profile in profiles for clue in _at_the_end(*profile)]
    yield from [clue for clue in ends if clue.topic == "size limit"] or ends
    yield Clue(Code.UNEXPLAINED, _describe(wrong, slot), _LOOK_FIX, Strength.NOTE, "place")


def _along(wrong: Array, kept: list[int]) -> Array:
    return np.ravel(wrong.any(axis=tuple(a for a in range(wrong.ndim) if a not in kept)))


def _profiles(wrong: Array, slot: Slot, reduced: str) -> Iterator[tuple[str, Array, bool]]:
    """Ways to run through the tensor, which steps hold an error, and if a tail there tells much."""
    axes = slot.layout.axes
    for axis, letter in enumerate(axes):
        yield f"positions along {letter}", _along(wrong, [axis]), letter != "N"
    if len(axes) > 3:
        yield "positions of a plane", _along(wrong, list(range(2, len(axes)))), True
    rows = [axis for axis, letter in enumerate(axes) if letter not in (reduced or axes[2:])]
    if len(rows) > 1:
        yield "rows", _along(wrong, rows), False
    if len(axes) > 1:
        yield "elements in memory", slot.layout.pack(wrong).ravel(), False


def _at_the_end(what: str, hits: Array, telling: bool) -> Iterator[Clue]:
    size, first = hits.size, int(hits.argmax())
    if first < (1 if telling else 2) or hits[first:].mean() < 0.5:
        return
    tail = size - first
    if first in _GRID_LIMITS or (first in _TILE_LIMITS and tail >= first):
        message = f"all {what} from {first} on are wrong: a size limit"
        yield Clue(Code.TAIL, message, _LIMIT_FIX, Strength.HINT, "size limit")
    elif any(tail == size % width for width in _WIDTHS) or tail == 1:
        message = f"only the last {tail} of {size} {what} are wrong: the tail block"
        yield Clue(
            Code.TAIL,
            message,
            _TAIL_FIX,
            Strength.SIGN if telling else Strength.HINT,
            f"tail of {what}",
        )


def _describe(wrong: Array, slot: Slot) -> str:
    confined = []
    for axis, letter in enumerate(slot.layout.axes):
        hits = _along(wrong, [axis])
        count, first = np.count_nonzero(hits), int(hits.argmax())
        last = hits.size - 1 - int(hits[::-1].argmax())
        # In boxes, since a list of the positions on a long axis would outweigh the tensor.
        distances = (
            np.flatnonzero(hits[cut]) + (cut.start - first) for (cut,) in split(hits.shape)
        )
        step = math.gcd(*map(np.gcd.reduce, distances)) if count > 2 else 1
        if step > 1:
            confined.append(f"lane {first % step} of {step} along {letter}")
        elif count <= min(_FEW, hits.size - 1):
            confined.append(f"{letter}={','.join(map(str, np.flatnonzero(hits)))}")
        elif last - first + 1 < hits.size:
            confined.append(f"{letter}={first}..{last}")
    where = f"only at {', '.join(confined)}" if confined else "spread over the tensor"
    share = f"{wrong.sum()} of {wrong.size} elements of {slot.name}"
    return f"no known cause fits; in one case {share} are wrong, {where}"
