"""A recipe's `file`: which file it names, and which of its values go to a tensor."""

import difflib
import os
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from pathlib import Path

import numpy as np

from normcheck._arrays import array_files
from normcheck._arrays.array_files import ARCHIVE_SUFFIXES, HDF5_SUFFIXES, RAW_SUFFIXES, arrays_in
from normcheck._core.boxes import Shape, split
from normcheck._core.case import Slot
from normcheck._core.dtypes import BFLOAT16, Array, DType, parse_dtype
from normcheck._core.errors import NormcheckError, suggest
from normcheck._core.layouts import Layout
from normcheck._core.spellings import accepted_name
from normcheck._spec.fills.sources import Extent

SUFFIXES = (".npy", *RAW_SUFFIXES, *ARCHIVE_SUFFIXES, *HDF5_SUFFIXES)
_OFFERED_NAMES, _OFFERED_FILES = 8, 20  # the most that an error message lists


@dataclass(frozen=True, eq=False)
class _StoredArray:
    """It is mapped anew for each use, so the pages of a large file do not pile up in memory."""

    path: Path
    name: str = ""
    raw: tuple[Shape, DType] | None = None  # what a file without a header holds

    def __array__(self, dtype: object = None, copy: object = None) -> Array:
        array = array_files.as_numpy(_opened(self))
        if array.dtype.kind not in "fiu" and not array.dtype.name.startswith(("bfloat", "float8")):
            raise NormcheckError(
                f"{self.path} holds {array.dtype}, not real numbers. Save it as float32 or float64."
            )
        return np.atleast_1d(array)

    @cached_property
    def extent(self) -> Extent:
        extent = Extent()
        for box in split(np.shape(self), limit=1 << 20):
            extent = extent.including(np.asarray(self)[box])
        return extent


@lru_cache(maxsize=8)  # an array of an .npz file has to be unpacked
def _opened(array: _StoredArray) -> array_files.FileArray:
    if array.raw:
        return array_files.raw_array(array.path, *array.raw)
    return arrays_in(array.path)[array.name]()


class Folder:
    """Where a spec lies. It remembers the files that the spec reads, so each is scanned once."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.files: dict[str, Path] = {}  # by their paths from the spec
        self._raw_dtypes: dict[Path, DType] = {}  # where the spec states none
        self._array = cache(_StoredArray)
        self._names_in = cache(lambda file: list(arrays_in(file)))

    def values_for(self, slot: Slot, text: str, outer: Layout) -> tuple[_StoredArray, Layout]:
        """The values and their layout. A raw file is a copy of memory, blocks and all.

        `text` is FILE or FILE:PART, where the part names an array, or the dtype of a raw file.
        """
        path, part = self._find(text)
        if array_files.is_raw_file(path):
            layout = outer if outer.blocks and outer.axes == slot.layout.axes else slot.layout
            dtype = parse_dtype(part) if part else self._raw_dtypes.setdefault(path, slot.dtype)
            if not part and dtype != slot.dtype:
                raise NormcheckError(
                    f"{path.name} would be read both as {dtype} and as {slot.dtype}. "
                    f"Say which it holds, as in {path.name}:{dtype}."
                )
            return self._array(path, "", (layout.physical_shape(slot.shape), dtype)), layout
        names = self._names_in(path)
        if names == [path.stem] and path.suffix.lower() in (".npy", *RAW_SUFFIXES):
            if part:
                raise NormcheckError(f"{path} is a .npy file. Leave out ':{part}'.")
            return self._array(path, path.stem), slot.layout
        array = self._array(path, _name_among(names, path, part, slot.name))
        if slot.dtype == BFLOAT16 and np.asarray(array).dtype.name in ("int16", "uint16"):
            raise NormcheckError(
                f"'{array.name}' has 16-bit integers, which may be numbers or the bits of "
                "bfloat16. Save it as float32, or write its bytes to a .bin file."
            )
        return array, slot.layout

    def _find(self, text: str) -> tuple[Path, str]:
        """Both FILE and PART may have colons of their own, so the longest FILE there wins."""
        cuts = [len(text), *(at for at in reversed(range(2, len(text))) if text[at] == ":")]
        # Unlike that of Path, this `exists` takes any text.
        there = [at for at in cuts if os.path.exists(self.path / text[:at])]  # noqa: PTH110
        if not there:
            raise _missing(self.path / text[: cuts[-1]])
        relative, part = text[: there[0]], text[there[0] + 1 :]
        path = self.path / relative
        shards = array_files.shards_of(path)
        if not (shards or path.is_file()):
            raise NormcheckError(f"there is no file {path}: it is a folder or a device.")
        self.files |= {Path(os.path.relpath(each, self.path)).as_posix(): each for each in shards}
        if path.is_file():
            self.files[relative] = path
        return path.absolute(), part


def _missing(path: Path) -> NormcheckError:
    nearby = []
    with suppress(OSError, ValueError):
        nearby = sorted(other.name for other in path.parent.iterdir() if other.suffix in SUFFIXES)
    advice = suggest(path.name, nearby[:_OFFERED_FILES]) if nearby else ""
    return NormcheckError(f"there is no file {path}. The path is relative to the spec. {advice}")


def _name_among(names: list[str], path: Path, part: str, tensor: str) -> str:
    """Choose the array that the spec names, else the tensor's namesake or the only one."""
    wanted = part or tensor
    for spelling in (wanted, wanted.removeprefix("/")):
        if spelling in names:
            return spelling
    fitting = [name for name in names if len(names) == 1 or accepted_name(name, [tensor])]
    if len(fitting) == 1 and not part:
        return fitting[0]
    nearest = difflib.get_close_matches(wanted, names, _OFFERED_NAMES, cutoff=0)
    more = ", ..." if len(names) > len(nearest) else "."
    raise NormcheckError(
        f"{path.name} has no array '{wanted}'. Write {path.name}:NAME, with one of: "
        f"{', '.join(nearest) or 'none, as it is empty'}{more}"
    )
