"""What a result file keeps of a run and of each case."""

import shlex
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from normcheck._bounds.error_model import REVISION, ErrorModel
from normcheck._core.boxes import Box, LazyTensor, split
from normcheck._core.case import CaseData
from normcheck._core.dtypes import Array
from normcheck._jobs.entries import CaseEntry
from normcheck._jobs.golden import hash_tensors
from normcheck._jobs.settings import CHANGING_THE_OUTCOME, as_words
from normcheck._judge import reference
from normcheck._judge.comparison import criterion, judged_values
from normcheck._judge.results import CaseResult, Implementation
from normcheck._ops import op_for
from normcheck._store.tensors import is_storable
from normcheck._store.writer import FileWriter, create

if TYPE_CHECKING:
    from normcheck._jobs.verification import Run

_FIGURES = ("reason", "rule", "max_abs_error", "max_ulp_error", "max_ratio", "derived_ratio")
_WRITTEN_ELEMENTS = 1 << 18  # at a time, so that a large output is never copied whole


class Recording(NamedTuple):
    inputs_sha256: str
    outputs: Mapping[str, Array]  # as the kernel returned them
    allowed: Iterable[tuple[str, Box, Array]]  # for a large case, computed as they are taken


@contextmanager
def result_file(
    path: Path, run: "Run", implementation: Implementation
) -> Iterator[Callable[[CaseResult, Recording], None]]:
    """Give the function that adds a case. The header has what `diff` shows of a run."""
    flags = (as_words(run.settings, [name]) for name in CHANGING_THE_OUTCOME)
    header = {
        "implementation": implementation.name,
        "versions": dict(implementation.versions),
        "device": implementation.device,
        "model": run.model.name,
        "source": run.selection.source,
        "bound": REVISION,
        "flags": [shlex.join(words) for words in flags if words],
    }
    with create(path, "results", header) as file:
        yield partial(_write, file)


def record(
    entry: CaseEntry, data: CaseData, outputs: Mapping[str, Array], model: ErrorModel
) -> Recording:
    names = op_for(data.case).output_slots(data.case)
    kept = {name: array for name, array in outputs.items() if name in names and is_storable(array)}
    for slot in (slot for slot in names.values() if slot.scaled_by and slot.name in kept):
        # Kept as it is judged, so that it compares with a golden file and with other runs.
        with suppress(KeyError, IndexError, ValueError):  # a misfit stays as it is
            real = partial(judged_values, data.case, outputs, slot)
            kept[slot.name] = slot.layout.pack(LazyTensor(slot.shape, real)).astype(np.float32)
    allowed: Iterable[tuple[str, Box, Array]] = _allowed(data, model, kept) if kept else ()
    if not entry.is_large:
        allowed = list(allowed)
    return Recording(entry.inputs_sha256 or hash_tensors(data.case, data.inputs), kept, allowed)


def _write(file: FileWriter, result: CaseResult, recording: Recording) -> None:
    group = file.add_case(result.case)
    slots = op_for(result.case).output_slots(result.case)
    for name, array in recording.outputs.items():
        for box in split(array.shape, limit=_WRITTEN_ELEMENTS) if array.size > 1 else [None]:
            group.write(name, array.dtype.name, array.shape, box, array[box] if box else array)
        slot = slots[name]
        if array.shape == slot.physical_shape and not slot.layout.is_default:
            group.label(name, slot.layout, slot.shape)
    for name, box, allowed in recording.allowed:
        group.write(f"allowed.{name}", "float64", slots[name].shape, box, allowed)
    figures = {name: getattr(result, name) for name in _FIGURES}
    figures |= {"unjudged": result.unjudged} if result.unjudged else {}
    group.finish(result.status, recording.inputs_sha256, slots.values(), result=figures)


def _allowed(
    data: CaseData, model: ErrorModel, names: Collection[str]
) -> Iterator[tuple[str, Box, Array]]:
    slots = op_for(data.case).output_slots(data.case)
    for piece in reference.pieces(data, model):
        if piece.output in names:
            yield piece.output, piece.box, criterion(data, slots[piece.output], piece).allowed
