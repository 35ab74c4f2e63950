"""The least and the most that each element of an output may be, in the output's own dtype.

A kernel that judges itself gets these in place of a bound. Each end is searched for with the
verdict's own comparison, so the two cannot disagree. The search runs over *ranks*: the values of a
dtype numbered in their order, so that neighbouring values differ by one.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from normcheck._bounds.error_model import ErrorModel
from normcheck._core.case import CaseData, Slot
from normcheck._core.dtypes import Array, DType
from normcheck._judge import reference
from normcheck._judge.comparison import JudgedPiece, criterion
from normcheck._judge.reference import Conclusiveness, Piece
from normcheck._ops import op_for


@dataclass(frozen=True)
class Intervals:
    """Arrays in logical order. Two NaNs ask for a NaN, and a NaN as `low` alone admits anything."""

    slot: Slot
    expected: Array
    low: Array
    high: Array
    is_conclusive: bool


def intervals(data: CaseData, model: ErrorModel) -> Iterator[Intervals]:
    """Give the intervals of each output of a case."""
    slots = op_for(data.case).output_slots(data.case)
    pieces = list(reference.pieces(data, model))
    decided = {name: Conclusiveness() for name in slots}
    for piece in pieces:
        decided[piece.output].add(criterion(data, slots[piece.output], piece))
    required = decided.keys() - dict(data.case.saved)
    # As in the verdict, one-sided limits help where the bound is missing or too wide.
    has_unbounded = any(np.isnan(piece.allowed).any() for piece in pieces)
    if has_unbounded or not all(decided[name].holds for name in required):
        pieces = list(reference.pieces(data, model, with_limits=True))
    for name, slot in slots.items():
        dtype = slot.judged.dtype.numpy
        expected, low, high = (np.empty(slot.shape, kind) for kind in (np.float64, dtype, dtype))
        for piece in (piece for piece in pieces if piece.output == name):
            expected[piece.box] = piece.expected
            low[piece.box], high[piece.box] = _ends(data, slot.judged, piece)
        yield Intervals(slot, expected, low, high, decided[name].holds)


def _ends(data: CaseData, slot: Slot, piece: Piece) -> tuple[Array, Array]:
    """Find the lowest and the highest value that pass, for each element of a piece.

    The search starts at the value nearest to the answer and goes outward on each side. Where no
    value passes, the ends come back swapped, so that nothing lies between them.
    """
    dtype, in_force = slot.dtype, criterion(data, slot, piece)

    def passes(ranks: Array) -> Array:
        actual = _value_of(ranks, dtype).astype(np.float64)
        return np.asarray(JudgedPiece(data, slot, piece.toward(actual), actual).in_force.ratio <= 1)

    ends = (dtype.lowest, dtype.highest) if dtype.is_quantized else (-np.inf, np.inf)
    least, most = (_rank_of(np.full(1, end, dtype.numpy), dtype)[0] for end in ends)
    is_nan = np.isnan(in_force.expected)
    nearest = _rank_of(dtype.round(np.where(is_nan, 0.0, in_force.expected)), dtype)
    # A one-sided limit may admit only the value on the answer's other side. So where the nearest
    # fails, try the next one up, and then the next one down.
    for step in (1, -2):
        nearest = np.where(passes(nearest), nearest, np.clip(nearest + step, least, most))
    is_empty = ~passes(nearest)

    def last_toward(end: int, otherwise: int) -> Array:
        reach = np.where(np.isnan(in_force.allowed) | is_nan, np.inf, in_force.allowed)
        with np.errstate(all="ignore"):
            edge = np.nan_to_num(in_force.expected + (reach if end > 0 else -reach), nan=0.0)
            guess = np.where(np.isinf(reach), end, _rank_of(dtype.round(edge), dtype))
        guess = np.where(np.isinf(in_force.expected), nearest, guess)
        last = _last(passes, np.where(is_empty, end, nearest), end, guess)
        return _value_of(np.where(is_empty, otherwise, last), dtype)

    low, high = last_toward(least, most), last_toward(most, least)
    if not dtype.is_integer:
        # Mark the elements that must be NaN, and those that are free to be anything.
        is_free = np.isnan(in_force.allowed) & (not op_for(data.case).exact)
        if limits := piece.limits:
            # An interval that admits an overflow has to admit the values on the way there too.
            low[is_free & limits.may_fall], high[is_free & limits.may_rise] = -np.inf, np.inf
            is_free &= is_nan | np.isnan(limits.low) | np.isnan(limits.high)
        low[is_nan | is_free], high[is_nan], high[is_free] = np.nan, np.nan, 0
    return low, high


def _last(passes: Callable[[Array], Array], start: Array, end: int, guess: Array) -> Array:
    """Find the rank nearest to `end` that still passes, given that `start` does.

    It lies from `good` up to before `bad`. The guess and its neighbours are tried first, which
    settles nearly every element, and bisection does the rest.
    """
    step = 1 if end > 0 else -1
    good, bad = start, np.full_like(start, end + step)
    guesses = iter((guess, guess + step, guess - step))
    while (unsettled := good + step != bad).any():
        middle = (good >> 1) + (bad >> 1) + (good & bad & 1)  # their sum could overflow
        if (tried := next(guesses, None)) is not None:
            is_between = (np.minimum(good, bad) < tried) & (tried < np.maximum(good, bad))
            middle = np.where(is_between, tried, middle)
        middle = np.where(unsettled, middle, good)
        passed = passes(middle)
        good, bad = np.where(passed, middle, good), np.where(passed | ~unsettled, bad, middle)
    return good


def _rank_of(values: Array, dtype: DType) -> Array:
    """Number values in their order. A float's bits do so, once the negative ones are reversed."""
    if dtype.is_integer:
        return values.astype(np.int64)
    bits = values.view(f"i{dtype.itemsize}").astype(np.int64)
    return np.asarray(np.where(bits < 0, ~(bits & _magnitude_bits(dtype)), bits))


def _value_of(ranks: Array, dtype: DType) -> Array:
    """Undo `_rank_of`."""
    if dtype.is_integer:
        return ranks.astype(dtype.numpy)
    bits = np.where(ranks < 0, ~ranks | ~_magnitude_bits(dtype), ranks)
    values = bits.astype(f"i{dtype.itemsize}").view(dtype.numpy)
    # e4m3fnuz has its NaN in place of -0.
    return np.asarray(np.where(np.isnan(values), np.zeros_like(values), values))


def _magnitude_bits(dtype: DType) -> int:
    return (1 << 8 * dtype.itemsize - 1) - 1
