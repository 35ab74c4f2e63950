"""What a result file keeps of a case."""

import shlex
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np

from normcheck._bounds.error_model import ErrorModel
from normcheck._core.boxes import Box, Lazy, split
from normcheck._core.case import CaseData
from normcheck._core.dtypes import Array
from normcheck._jobs.entries import CaseEntry, is_large
from normcheck._jobs.settings import (
    ERROR_MODEL,
    FILTERS,
    KERNEL,
    REQUEST,
    VERDICT,
    Settings,
    as_words,
    names_of,
)
from normcheck._judge import reference
from normcheck._judge.comparison import criterion, judged_values
from normcheck._judge.results import CaseResult
from normcheck._ops import op_for
from normcheck._store.tensors import is_storable
from normcheck._store.writer import FileWriter

_FIGURES = ("reason", "rule", "max_abs_error", "max_ulp_error", "max_ratio", "derived_ratio")


@dataclass(frozen=True)
class Recording:
    inputs_sha256: str
    outputs: Mapping[str, Array]  # as the kernel returned them
    allowed: Iterable[tuple[str, Box, Array]]  # for a large case, computed as they are taken


def telling_flags(settings: Settings) -> list[str]:
    """The flags that can change a run's outputs or statuses, for `diff` to show."""
    names = names_of("seed", FILTERS, "shard", KERNEL, REQUEST, ERROR_MODEL, VERDICT, but=["impl"])
    return [shlex.join(words) for name in names if (words := as_words(settings, [name]))]


def record(
    entry: CaseEntry, data: CaseData, outputs: Mapping[str, Array], model: ErrorModel
) -> Recording:
    names = op_for(data.case).output_slots(data.case)
    kept = {name: array for name, array in outputs.items() if name in names and is_storable(array)}
    for slot in (slot for slot in names.values() if slot.scaled_by and slot.name in kept):
        # Kept as it is judged, so that it compares with a golden file and with other runs.
        with suppress(KeyError, IndexError, ValueError):  # a misfit stays as it is
            real = partial(judged_values, data.case, outputs, slot)
            kept[slot.name] = slot.layout.pack(Lazy(slot.shape, real)).astype(np.float32)
    allowed: Iterable[tuple[str, Box, Array]] = _allowed(data, model, kept) if kept else ()
    if not is_large(entry):
        allowed = list(allowed)
    return Recording(entry.inputs_sha256(data), kept, allowed)


def write_recording(file: FileWriter, result: CaseResult, recording: Recording) -> None:
    group = file.add_case(result.case)
    slots = op_for(result.case).output_slots(result.case)
    for name, array in recording.outputs.items():
        boxes = split(array.shape, limit=1 << 18) if array.size > 1 else [None]
        for box in boxes:
            group.write(
                name, array.dtype.name, array.shape, box, array if box is None else array[box]
            )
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
