"""Work that is the same for every kernel, done once. None of it changes a verdict."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any
from unittest.mock import patch

from normcheck._bounds.error_model import STANDARD, ErrorModel
from normcheck._core.case import CaseData
from normcheck._jobs.entries import CaseEntry
from normcheck._judge import reference


class Golden:
    """A case that keeps its inputs, answers and bounds for the next kernel, like a golden file."""

    def __init__(self, entry: CaseEntry) -> None:
        self._entry = entry
        self._data: CaseData | None = None
        self.pieces: dict[ErrorModel, list[reference.Piece]] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._entry, name)

    def load(self) -> CaseData:
        if self._data is None:
            data = self._entry.load()
            self._data = replace(data, stored=reference.whole_bound(data))
        return self._data

    def holds(self, data: CaseData) -> bool:
        return data is self._data


@contextmanager
def other_models_remembered(cases: Sequence[Golden]) -> Iterator[None]:
    """`verify` derives the bounds of --tight and --allow in each run, to name the strictest."""
    by_id, derive = {case.id: case for case in cases}, reference.pieces

    def pieces(data: CaseData, model: ErrorModel = STANDARD) -> Iterator[reference.Piece]:
        case = by_id.get(data.case.id)
        if model == STANDARD or case is None or not case.holds(data):
            return derive(data, model)
        if model not in case.pieces:
            case.pieces[model] = list(derive(data, model))
        return iter(case.pieces[model])

    with patch.object(reference, "pieces", pieces):
        yield
