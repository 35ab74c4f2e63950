"""Work that is the same for every kernel, done once. None of it changes a verdict."""

from dataclasses import replace
from typing import Any

import numpy as np

from normcheck._bounds.output import allowed_dtype
from normcheck._core.case import CaseData, StoredBound
from normcheck._jobs.entries import CaseEntry
from normcheck._judge.reference import Conclusiveness, pieces
from normcheck._ops import op_for


def whole_bound(data: CaseData) -> StoredBound:
    """What a golden file would hold for this case, in memory."""
    slots = op_for(data.case).output_slots(data.case)
    expected = {name: np.empty(slot.shape) for name, slot in slots.items()}
    allowed = {n: np.empty(s.shape, allowed_dtype(s).numpy) for n, s in slots.items()}
    conclusiveness = Conclusiveness()
    for piece in pieces(data):
        expected[piece.output][piece.box] = piece.expected
        allowed[piece.output][piece.box] = piece.allowed
        conclusiveness.add(piece)
    return StoredBound(expected, allowed, conclusiveness.holds)


class Golden:
    """A case that keeps its inputs, answers and bounds for the next kernel, like a golden file."""

    def __init__(self, entry: CaseEntry) -> None:
        self._entry = entry
        self._data: CaseData | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._entry, name)

    def load(self) -> CaseData:
        if self._data is None:
            data = self._entry.load()
            self._data = replace(data, stored=whole_bound(data), memo={})
        return self._data
