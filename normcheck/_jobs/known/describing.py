"""Describing a failed case, so that a later run can tell whether it still fails in that way."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np

from normcheck._bounds.error_model import ErrorModel
from normcheck._core.case import CaseData
from normcheck._core.dtypes import Array
from normcheck._core.findings import DATA_KINDS, DataKind, Excess, Failure
from normcheck._diagnose.examination import fitting_formulas
from normcheck._jobs.known.when import group_axes
from normcheck._judge.comparison import JudgedPiece, check_pieces
from normcheck._judge.results import CaseResult, cause

# Enough for an exception's type and the gist of its message. Later words tend to name the case.
_WORDS_OF_A_REASON = 5
# Everyday groups are those on which no usual shortcut in arithmetic shows: a variance in one pass
# loses little, squares fit float16 with room for their sum, and epsilon counts for little.
_OFFSET_IN_SPREADS, _LARGEST_EVERYDAY, _SMALLEST_EVERYDAY = 4, 16, 0.25


def describe_failure(
    result: CaseResult,
    data: CaseData,
    outputs: Mapping[str, Array],
    model: ErrorModel,
    shipped: bool,
) -> Failure:
    """Describe a failed case whose only clues so far are those of the guards."""
    symptoms = {clue.code.value for clue in result.clues}
    if not result.wrong_elements:
        if result.status == "error" or not symptoms:
            symptoms.add(_opening_words(cause(result)))
        return Failure(shipped, frozenset(symptoms))
    formulas = fitting_formulas(data, outputs, result, model)
    values, share = _wrong_values(check_pieces(data, outputs, model))
    if not values:  # as in the verdict, one-sided limits are for what the symmetric bound passes
        values, share = _wrong_values(check_pieces(data, outputs, model, one_sided=True))
    share = share if shipped else result.wrong_elements / result.elements
    return Failure(shipped, frozenset(symptoms), values, share, tuple(formulas))


def _opening_words(reason: str) -> str:
    """A reason without what varies among cases or edits: sizes, dtypes, paths and lines."""
    before_details = re.split(r" at \S+:\d| ?[(\[]", reason)[0]
    words = [word for word in before_details.split() if not re.search(r"[\d/]", word)]
    return " ".join(words[:_WORDS_OF_A_REASON]).rstrip(",;:.") or "error"


def _wrong_values(
    pieces: Iterator[JudgedPiece],
) -> tuple[dict[tuple[str, DataKind], Excess], float]:
    """The largest errors by output and kind of data, and the wrong share of everyday elements.

    An error is taken relative to its output's largest answer. Unlike the share of the allowed
    error, that holds for another bound, and does not leap where an answer is near 0. It is capped
    at 1, since one garbage value is no worse than another.
    """
    largest: dict[tuple[str, DataKind], Excess] = {}
    scales: dict[str, float] = defaultdict(float)
    everyday = wrong_everyday = 0
    for checked in pieces:
        name, found = checked.slot.name, checked.in_force
        sizes = np.abs(found.expected)
        scales[name] = max(scales[name], float(sizes.max(initial=0, where=np.isfinite(sizes))))
        kinds = np.broadcast_to(_data_kinds(checked), found.ratio.shape)
        everyday += int(np.count_nonzero(kinds == 0))
        wrong_everyday += int(np.count_nonzero((kinds == 0) & (found.ratio > 1)))
        for number, kind in enumerate(DATA_KINDS):
            if np.any(wrong := (found.ratio > 1) & (kinds == number)):
                before = largest.get((name, kind), Excess(0, 0))
                largest[name, kind] = Excess(
                    max(before.error, float(found.error[wrong].max())),
                    max(before.ratio, float(found.ratio[wrong].max())),
                )
    values = {
        (name, kind): Excess(error if math.isinf(error) else _capped(error, scales[name]), ratio)
        for (name, kind), (error, ratio) in largest.items()
    }
    return values, wrong_everyday / max(everyday, 1)


def _capped(error: float, scale: float) -> float:
    return error / scale if error < scale else 1.0


def _data_kinds(checked: JudgedPiece) -> Array:
    """For each element of a piece, the place in DATA_KINDS of what x is like in its group.

    Where the groups cannot be told, as for a parameter's gradient, all count as everyday.
    """
    case = checked.data.case
    if checked.slot.shape != case.shape or case.dtype.is_quantized:
        return np.zeros((), int)
    axes = tuple(case.layout.axes.index(letter) for letter in group_axes(case))
    with np.errstate(all="ignore"):
        x = np.asarray(checked.data.inputs[case.inputs[0]][checked.piece.box], np.float64)
        size = np.abs(x).max(axes, keepdims=True)
        mean, spread = x.mean(axes, keepdims=True), x.std(axes, keepdims=True)
        has_offset = np.abs(mean) > _OFFSET_IN_SPREADS * spread
    is_large = ~(size <= _LARGEST_EVERYDAY)  # a NaN too
    return np.select([has_offset, is_large, spread < _SMALLEST_EVERYDAY], [1, 2, 3], 0)
