"""The arrays in .npy, .npz, .safetensors and raw files, read box by box."""

import json
import math
import os
import re
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path
from typing import IO, Any, Literal, TypeAlias

import numpy as np

from normcheck._core.boxes import Box, Shape
from normcheck._core.dtypes import BFLOAT16, Array, DType
from normcheck._core.errors import LFS_POINTER, NormcheckError, lfs_pointer

RAW_SUFFIXES = (".bin", ".raw")
ARCHIVE_SUFFIXES = (".npz", ".safetensors")
_WITH_PART = re.compile(r"(.+?\.(?:bin|raw|npz|safetensors)):(.+)", re.IGNORECASE)
_HELD_BYTES = 1 << 20  # a larger member of an archive is unpacked to a temporary file
_SAFETENSORS_TYPES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}


@dataclass(frozen=True, eq=False)
class MappedArray:
    """Mapped anew for each box, so that the pages of a large file do not pile up in memory."""

    file: Path | IO[bytes]
    offset: int
    shape: Shape
    dtype: np.dtype[Any]
    order: Literal["C", "F"] = "C"

    def __getitem__(self, box: Box, /) -> Array:
        return np.array(self.map()[box], self.dtype)

    def __setitem__(self, box: Box, values: Array, /) -> None:
        self.map("r+")[box] = values

    def map(self, mode: Literal["r", "r+"] = "r") -> Array:
        if not math.prod(self.shape):
            return np.empty(self.shape, self.dtype)
        return np.memmap(self.file, self.dtype, mode, self.offset, self.shape, self.order)


FileArray: TypeAlias = MappedArray | Array


def as_numpy(array: FileArray) -> Array:
    """All of it, though no part is read before it is used."""
    return array.map() if isinstance(array, MappedArray) else array


@dataclass(frozen=True)
class ArrayFile:
    arrays: Mapping[str, Callable[[], FileArray]]  # each opens one; a .npy file's has its stem
    metadata: Mapping[str, str] = field(default_factory=dict)


def is_array_file(path: Path) -> bool:
    return path.suffix.lower() in _READERS


def open_array_file(path: Path) -> ArrayFile:
    """A file with another suffix is read as a .npy file."""
    with _reading(path):
        return _READERS.get(path.suffix.lower(), _npy)(path)


def split_part(text: str) -> tuple[str, str]:
    """An archive or a raw file, and what follows it after a colon."""
    found = _WITH_PART.fullmatch(text)
    return (found[1], found[2]) if found else (text, "")


def is_raw_file(path: Path) -> bool:
    """numpy.save writes to a file of any name, and its header is no data."""
    if path.suffix.lower() not in RAW_SUFFIXES:
        return False
    with _reading(path), path.open("rb") as file:
        return file.read(np.lib.format.MAGIC_LEN)[:-2] != np.lib.format.MAGIC_PREFIX


def raw_array(path: Path, shape: Shape, dtype: DType) -> MappedArray:
    """A file of nothing but little-endian elements."""
    count = math.prod(shape)
    with _reading(path):
        held, wanted = path.stat().st_size, count * dtype.itemsize
    if held == wanted:
        return MappedArray(path, 0, shape, dtype.numpy)
    _refuse_pointer(path)
    advice = "Check the shape, and that the file is whole."
    if held in (count, 2 * count, 4 * count, 8 * count):
        advice = f"That would fit a dtype of {8 * held // count} bits: check the dtype."
    raise NormcheckError(
        f"{path} has {held:,} bytes, but {list(shape)} in {dtype} takes {wanted:,}. {advice}"
    )


def scratch_array(
    shape: Shape, dtype: np.dtype[Any], order: Literal["C", "F"] = "C"
) -> MappedArray:
    """In a temporary file, which goes with the array or with the process."""
    import tempfile

    file = tempfile.TemporaryFile()  # noqa: SIM115
    file.truncate(math.prod(shape) * dtype.itemsize)
    array = MappedArray(file, 0, shape, dtype, order)
    weakref.finalize(array, file.close)
    return array


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (NormcheckError, MemoryError):
        raise
    except FileNotFoundError:
        raise NormcheckError(f"{path}: no such file. Check the path.") from None
    except Exception as error:  # these parsers have no error type in common
        if isinstance(error, OSError) and error.strerror:
            raise NormcheckError(f"cannot read {path}: {error.strerror}.") from error
        _refuse_pointer(path)
        raise NormcheckError(
            f"{path} is damaged, or is no {path.suffix if is_array_file(path) else '.npy'} file "
            f"({error}). Fetch it or write it again."
        ) from error


def _refuse_pointer(path: Path) -> None:
    with path.open("rb") as file:
        if file.read(64).startswith(LFS_POINTER):
            raise lfs_pointer(path) from None


def _npy(path: Path) -> ArrayFile:
    with path.open("rb") as file:
        shape, dtype, order = _npy_header(file, str(path), path.stat().st_size)
        array = MappedArray(path, file.tell(), shape, dtype, order)
    return ArrayFile({path.stem: lambda: array})


def _npy_header(
    file: IO[bytes], place: str, size: int
) -> tuple[Shape, np.dtype[Any], Literal["C", "F"]]:
    npy = np.lib.format
    read = (
        npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    )
    shape, fortran, dtype = read(file)
    if dtype.hasobject:
        raise NormcheckError(
            f"{place} holds pickled Python objects, which could run code if they were read. "
            "Save arrays of numbers instead."
        )
    declared, held = math.prod(shape) * dtype.itemsize, size - file.tell()
    if declared != held or min(shape, default=0) < 0:
        raise ValueError(f"its header declares {declared:,} bytes of values, and {held:,} follow")
    # numpy.save has no name for ml_dtypes' types, and this is the only one of two bytes.
    return shape, BFLOAT16.numpy if dtype == "V2" else dtype, "F" if fortran else "C"


def _npz(path: Path) -> ArrayFile:
    import shutil
    import zipfile

    @lru_cache(maxsize=1)
    def archive(process: int) -> zipfile.ZipFile:
        """One for each process, as a forked one would share its position in the file."""
        return zipfile.ZipFile(path)

    def unpack(info: zipfile.ZipInfo) -> FileArray:
        # To its end, where zipfile checks the checksum.
        with _reading(path), archive(os.getpid()).open(info) as member:
            shape, dtype, order = _npy_header(member, f"{path}: {info.filename}", info.file_size)
            if info.file_size <= _HELD_BYTES:
                return np.ndarray(shape, dtype, member.read(), order=order)
            array = scratch_array(shape, dtype, order)
            assert not isinstance(array.file, Path)
            shutil.copyfileobj(member, array.file, _HELD_BYTES)
            array.file.flush()
            return array

    members = [info for info in archive(os.getpid()).infolist() if not info.is_dir()]
    return ArrayFile({m.filename.removesuffix(".npy"): partial(unpack, m) for m in members})


def _safetensors(path: Path) -> ArrayFile:
    try:
        from safetensors import safe_open
    except ImportError:
        raise NormcheckError(f"{path} needs a library. Run `pip install safetensors`.") from None
    # The library checks the header against the file. Its own arrays have no float8 under NumPy,
    # and keep every page that was read.
    with path.open("rb") as file, safe_open(path, "numpy") as checked:
        names, metadata = checked.keys(), checked.metadata() or {}
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        start = file.tell()

    def tensor(name: str) -> FileArray:
        import ml_dtypes  # noqa: F401 (teaches NumPy its names)

        entry = header[name]
        if entry["dtype"] not in _SAFETENSORS_TYPES:
            raise NormcheckError(
                f"{path}: '{name}' has the type {entry['dtype']}, which normcheck does not read."
            )
        dtype = np.dtype(_SAFETENSORS_TYPES[entry["dtype"]])
        return MappedArray(path, start + entry["data_offsets"][0], tuple(entry["shape"]), dtype)

    return ArrayFile({name: partial(tensor, name) for name in names}, metadata)


_READERS = {".npy": _npy, ".npz": _npz, ".safetensors": _safetensors}
