"""Outputs that a device has written already: `--impl dump:PATH`."""

import math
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
        case, place = request.case, self._place(request)
        if (first := self._users.setdefault(place, case.id)) != case.id:
            raise NormcheckError(
                f"{place} holds one case's outputs, but both {first} and {case.id} are selected. "
                f"Choose one with --case, or give each its own: {self._path}/{_names(case.id)[0]}/."
            )
        slots = {**request.outputs, **{s.name: s for s in request.op.saved_slots(case)}}
        readers, others = _readers(place, list(slots))
        if place != self._path and place.is_dir():
            others += [path.name for path in sorted(place.iterdir()) if _is_entry(path)]
        # A dump may well hold the inputs too.
        others = [name for name in others if not accepted_name(name, case.inputs)]
        if readers.keys().isdisjoint(request.outputs):
            name = next(iter(slots))
            raise NormcheckError(
                f"{place} has no output of {case.id}. Name them {', '.join(request.outputs)}, "
                f"as in {name}.npy or {name}.bin."
            )
        lacking = [name for name in request.outputs if name not in readers]
        _refuse_misnamed(place, others, lacking, [name for name in slots if name not in readers])
        outputs = {name: read(slots[name]) for name, read in readers.items()}
        # The first is due in any case, so that a dump of a side product alone cannot pass.
        gives = " ".join({next(iter(slots)), *outputs})
        # The report names what a kernel gives that is no output of the op.
        unknown = dict.fromkeys([*others, *_other_files(place)], np.empty(0))
        return Reply("answer", {"status": ["ok"], "gives": [gives]}, outputs | unknown)

    def close(self, patient: bool) -> None:
        pass

    def _place(self, request: Request) -> Path:
        named = (name + end for name in _names(request.case.id) for end in ("", *ARCHIVE_SUFFIXES))
        own = (self._path / name for name in named if len(name) < 256)
        places = [path for path in own if path.exists()]
        if len(places) > 1 and _entry_name(places[0]) == _entry_name(places[1]):
            raise NormcheckError(
                f"both {places[0]} and {places[1]} are named for {request.case.id}. "
                "Keep the one that is to be judged."
            )
        return places[0] if places else self._path


def _names(case_id: str) -> list[str]:
    """What a case's own entry may be called: its id without the spec's stem, or else that stem."""
    stem, _, name = case_id.partition("/")
    return [name, stem]


def _is_entry(path: Path) -> bool:
    """Whether this is an archive or a folder of arrays, and so could be the outputs of a case."""
    if path.is_dir():
        return any(file.suffix.lower() in _SUFFIXES for file in path.glob("*"))
    return path.suffix.lower() in ARCHIVE_SUFFIXES


def _other_files(place: Path) -> list[str]:
    """The files of a folder that are in no format of arrays, but for specs and hidden ones."""
    read = (*_SUFFIXES, *ARCHIVE_SUFFIXES, ".yaml", ".yml")
    files = sorted(filter(Path.is_file, place.iterdir())) if place.is_dir() else []
    return [path.name for path in files if path.suffix.lower() not in read and path.name[0] != "."]


def _entry_name(path: Path) -> str:
    return path.stem if path.suffix.lower() in ARCHIVE_SUFFIXES else path.name


def _readers(place: Path, outputs: list[str]) -> tuple[dict[str, _Reader], list[str]]:
    """A reader for each output that is there, and the names of the other arrays."""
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
    others = []
    for spelling, reader in found:
        if (name := accepted_name(spelling, outputs)) in readers:
            raise NormcheckError(f"{place} has {name} twice. Keep the one that is to be judged.")
        if name:
            readers[name] = reader
        else:
            others.append(spelling)
    for file in _other_files(place):
        if meant_name(file.partition(".")[0], set(outputs) - readers.keys()):
            raise NormcheckError(
                f"{place / file} is named for an output, but cannot be read as one. "
                f"Save it as one of {', '.join(_SUFFIXES)}."
            )
    return readers, others


def _refuse_misnamed(place: Path, others: list[str], lacking: list[str], absent: list[str]) -> None:
    """An array of an unknown name may be an output that is `lacking`, and would go unjudged.

    `absent` also has the saved statistics that are not there. Those are seldom dumped, so an array
    is taken for one only if its name says so.
    """
    suspects = [name for name in others if lacking or meant_name(name, absent)]
    if suspects:
        raise NormcheckError(
            f"{place} has {some_of(suspects, _NAMED_FILES)}, which is no output's name, and lacks "
            f"{', '.join(lacking or absent)}. Rename what is an output, and take the rest out."
        )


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
