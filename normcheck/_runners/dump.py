"""Outputs that a device has written already: `--impl dump:PATH`."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from normcheck._core import array_files
from normcheck._core.array_files import ARCHIVE_SUFFIXES, RAW_SUFFIXES, as_numpy
from normcheck._core.case import Slot
from normcheck._core.dtypes import Array
from normcheck._core.errors import NormcheckError
from normcheck._core.spellings import accepted_name
from normcheck._runners.reply import Reply
from normcheck._runners.request import Request, Variant
from normcheck._runners.worker import Message

_Reader = Callable[[Slot], Array]
_SUFFIXES = (".npy", *RAW_SUFFIXES)


class DumpChannel:
    """One case's outputs, or a folder with an entry of that kind for each case's name."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._users: dict[Path, str] = {}  # the case that each place has answered

    def start(self) -> Message:
        if not self._path.exists():
            raise NormcheckError(f"there is no such file or folder. It is read from {Path.cwd()}.")
        return Message("hello", {"status": ["ok"], "runner": ["dump"], "revision": ["2"]})

    def exchange(self, request: Request, variant: Variant) -> Reply:
        case, place = request.case, self._place(request)
        if (first := self._users.setdefault(place, case.id)) != case.id:
            raise NormcheckError(
                f"{place} holds one case's outputs, but both {first} and {case.id} are selected. "
                f"Choose one with --case, or give each its own: {self._path}/{_names(case.id)[0]}/."
            )
        slots = {**request.outputs, **{s.name: s for s in request.op.saved_slots(case)}}
        readers = _readers(place, list(slots))
        if readers.keys().isdisjoint(request.outputs):
            name = next(iter(slots))
            raise NormcheckError(
                f"{place} has no output of {case.id}. Name them {', '.join(request.outputs)}, "
                f"as in {name}.npy or {name}.bin."
            )
        outputs = {name: read(slots[name]) for name, read in readers.items()}
        # The first is due in any case, so that a dump of a side product alone cannot pass.
        gives = " ".join({next(iter(slots)), *outputs})
        return Reply(Message("answer", {"gives": [gives]}), "ok", "", outputs)

    def close(self, patient: bool) -> None:
        pass

    def _place(self, request: Request) -> Path:
        named = (name + end for name in _names(request.case.id) for end in ("", *ARCHIVE_SUFFIXES))
        own = (self._path / name for name in named if len(name) < 256)
        return next((path for path in own if path.exists()), self._path)


def _names(case_id: str) -> list[str]:
    """What a case's own entry may be called: its id without the spec's stem, or else that stem."""
    stem, _, name = case_id.partition("/")
    return [name, stem]


def _readers(place: Path, outputs: list[str]) -> dict[str, _Reader]:
    found: list[tuple[str, _Reader]]
    if place.is_dir():
        files = (path for path in sorted(place.iterdir()) if path.suffix.lower() in _SUFFIXES)
        found = [(path.stem, partial(_from_file, path)) for path in files]
    elif place.suffix.lower() in ARCHIVE_SUFFIXES:
        arrays = array_files.open_array_file(place).arrays
        found = [(name, partial(_fitted, array)) for name, array in arrays.items()]
    else:
        found = [(accepted_name(place.stem, outputs) or outputs[0], partial(_from_file, place))]
    readers: dict[str, _Reader] = {}
    for spelling, reader in found:
        if (name := accepted_name(spelling, outputs)) in readers:
            raise NormcheckError(f"{place} has {name} twice. Keep the one that is to be judged.")
        if name:
            readers[name] = reader
    return readers


def _from_file(path: Path, slot: Slot) -> Array:
    if not array_files.is_raw_file(path):
        [array] = array_files.open_array_file(path).arrays.values()
        return _fitted(array, slot)
    spread = slot.spread
    if spread and path.stat().st_size != math.prod(slot.physical_shape) * slot.dtype.itemsize:
        memory = array_files.raw_array(path, (spread.size,), slot.dtype).map()
        return spread.view(memory, slot.physical_shape)
    return array_files.raw_array(path, slot.physical_shape, slot.dtype).map()


def _fitted(opened: Callable[[], array_files.FileArray], slot: Slot) -> Array:
    """Dumps are often flat, and hold the types that NumPy lacks as bits. No value is cast."""
    array = as_numpy(opened())
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    is_bits = array.dtype.kind in "iuV" and array.itemsize == slot.dtype.itemsize
    if is_bits and not slot.dtype.is_native and array.dtype.isbuiltin < 2:
        array = array.view(slot.dtype.numpy)
    sizes = [size for size in slot.physical_shape if size > 1]
    if list(np.squeeze(array).shape) in (sizes, [math.prod(sizes)]):
        return array.reshape(slot.physical_shape)
    return array
