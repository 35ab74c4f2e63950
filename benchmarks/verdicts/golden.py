"""Work that is the same for every kernel, done once. None of it changes a verdict."""

from dataclasses import replace
from typing import Any

from normcheck._core.case import CaseData
from normcheck._jobs.entries import CaseEntry
from normcheck._judge import reference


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
            self._data = replace(data, stored=reference.whole_bound(data), memo={})
        return self._data
