"""Outputs that a device has written already: `--impl dump:PATH`."""

import math
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from normcheck._arrays import array_files
from normcheck._arrays.array_files import ARCHIVE_SUFFIXES, RAW_SUFFIXES, as_numpy
from normcheck._core.case import Slot
from normcheck._core.dtypes import Array
from normcheck._core.errors import NormcheckError, some_of
from normcheck._core.spellings import accepted_name, meant_name
from normcheck._runners.messages import CallMode, Reply, Request

_Reader = Callable[[Slot], Array]
_SUFFIXES = (".npy", *RAW_SUFFIXES)
_KNOWN_SUFFIXES = (*_SUFFIXES, *ARCHIVE_SUFFIXES, ".yaml", ".yml")  # a dump may lie beside specs
_NAMED_FILES = 4


class DumpChannel:
    """One case's outputs, or a folder with an entry of that kind for each case's name."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._users: dict[Path, str] = {}  # the case that each place has answered
        self.ids: set[str] = set()  # the names of the entries, so that an unused one is reported

    def start(self) -> Reply:
        if not self._path.exists():
            raise NormcheckError(f"there is no such file or folder. It is read from {Path.cwd()}.")
        if self._path.is_dir():
            self.ids.update(map(_entry_name, filter(_is_entry, self._path.iterdir())))
        return Reply("hello", {"status": ["ok"], "runner": ["dump"], "revision": ["2"]})

    def exchange(self, request: Request, mode: CallMode) -> Reply:
        case, place = request.case, self._place(request.case.id)
        slots = {**request.outputs, **{slot.name: slot for slot in request.op.saved_slots(case)}}
        files = sorted(place.iterdir()) if place.is_dir() else []
        # Within a case's own folder, an archive or a folder of arrays is no other case's.
        others = [path.name for path in files if place != self._path and _is_entry(path)]
        readers: dict[str, _Reader] = {}
        for spelling, reader in _arrays(place, list(slots)):
            if (name := accepted_name(spelling, slots)) in readers:
                raise NormcheckError(
                    f"{place} has {name} twice. Keep the one that is to be judged."
                )
            if name:
                readers[name] = reader
            elif not accepted_name(spelling, case.inputs):  # a dump may well hold the inputs too
                others.append(spelling)
        unreadable = [
            path.name
            for path in files
            if path.is_file() and path.suffix.lower() not in _KNOWN_SUFFIXES and path.name[0] != "."
        ]
        absent = [name for name in slots if name not in readers]
        if problem := _find_problem(request, absent, others, unreadable):
            raise NormcheckError(f"{place} has {problem}.")
        # The first is due in any case, so that a dump of a side product alone cannot pass.
        gives = " ".join({next(iter(slots)), *readers})
        # The report names what a kernel gives that is no output of the op.
        outputs = dict.fromkeys([*others, *unreadable], np.empty(0))
        outputs |= {name: read(slots[name]) for name, read in readers.items()}
        return Reply("answer", {"status": ["ok"], "gives": [gives]}, outputs)

    def close(self, patient: bool) -> None:
        pass

    def _place(self, case: str) -> Path:
        """A case's own entry is named as its id without the spec's stem, or else as that stem."""
        stem, _, name = case.partition("/")
        entries = (start + end for start in (name, stem) for end in ("", *ARCHIVE_SUFFIXES))
        # Unlike Path.exists, this does not raise for an id that is too long to be a file's name.
        found = list(filter(os.path.exists, (self._path / entry for entry in entries)))
        place, *rest = found or [self._path]
        if rest and _entry_name(place) == _entry_name(rest[0]):
            raise NormcheckError(
                f"both {place} and {rest[0]} are named for {case}. Keep the one to be judged."
            )
        if (first := self._users.setdefault(place, case)) != case:
            raise NormcheckError(
                f"{place} holds one case's outputs, but both {first} and {case} are selected. "
                f"Choose one with --case, or give each its own: {self._path}/{name}/."
            )
        return place


def _is_entry(path: Path) -> bool:
    """Whether this is an archive or a folder of arrays, and so could be the outputs of a case."""
    if path.is_dir():
        return any(file.suffix.lower() in _SUFFIXES for file in path.glob("*"))
    return path.suffix.lower() in ARCHIVE_SUFFIXES


def _entry_name(path: Path) -> str:
    return path.stem if path.suffix.lower() in ARCHIVE_SUFFIXES else path.name


def _arrays(place: Path, outputs: list[str]) -> list[tuple[str, _Reader]]:
    """The arrays of a folder, an archive or a single file, each with its name."""
    if place.is_dir():
        files = (path for path in sorted(place.iterdir()) if path.suffix.lower() in _SUFFIXES)
        return [(path.stem, partial(_from_file, path)) for path in files]
    if place.suffix.lower() in ARCHIVE_SUFFIXES:
        arrays = array_files.open_array_file(place).arrays
        return [(name, partial(_fitted, array)) for name, array in arrays.items()]
    return [(accepted_name(place.stem, outputs) or outputs[0], partial(_from_file, place))]


def _find_problem(
    request: Request, absent: list[str], others: list[str], unreadable: list[str]
) -> str:
    """Say so if an `absent` output may be there under another name or in another format.

    It would go unjudged. `others` are the arrays whose names mean nothing to this case.
    Saved statistics are seldom dumped, so an array is taken for one only if its name says so.
    """
    lacking = [name for name in absent if name in request.outputs]
    if files := [file for file in unreadable if meant_name(file.partition(".")[0], absent)]:
        return (
            f"{files[0]}, which is named for an output, but cannot be read as one. "
            f"Save it as one of {', '.join(_SUFFIXES)}"
        )
    if len(lacking) == len(request.outputs):
        return (
            f"no output of {request.case.id}. Name them {', '.join(lacking)}, "
            f"as in {lacking[0]}.npy or {lacking[0]}.bin"
        )
    if suspects := [name for name in others if lacking or meant_name(name, absent)]:
        return (
            f"{some_of(suspects, _NAMED_FILES)}, which is no output's name, and lacks "
            f"{', '.join(lacking or absent)}. Rename what is an output, and take the rest out"
        )
    return ""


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
    has_a_type_of_ml_dtypes = array.dtype.isbuiltin == 2  # those have the kind V, as raw bytes do
    if is_bits and not slot.dtype.is_native and not has_a_type_of_ml_dtypes:
        array = array.view(slot.dtype.numpy)
    sizes = [size for size in slot.physical_shape if size > 1]
    if list(np.squeeze(array).shape) in (sizes, [math.prod(sizes)]):
        return array.reshape(slot.physical_shape)
    return array
