"""The arrays in .npy, .npz, safetensors and raw files, read box by box."""

import io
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
from typing import IO, Any, Literal, TypeAlias, TypeVar

import numpy as np

from normcheck._core.boxes import Box, Shape
from normcheck._core.dtypes import BFLOAT16, DTYPES, Array, DType
from normcheck._core.errors import LFS_POINTER, NormcheckError, lfs_pointer

RAW_SUFFIXES = (".bin", ".raw")
ARCHIVE_SUFFIXES = (".npz", ".safetensors")
_INDEX_SUFFIX = ".safetensors.index*.json"  # a variant has its name before the .json
_HELD_BYTES = 1 << 20  # an array up to this size is read whole, and a larger one is mapped
_LONGEST_HEADER = 1 << 20  # NumPy's own limit refuses a record of some hundred fields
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

Opened = TypeVar("Opened", bound=Any)


@dataclass(frozen=True, eq=False)
class MappedArray:
    """An array in a file. Each box is mapped anew, so that its pages do not pile up in memory."""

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
    """Return the whole array. No part of a mapped one is read before it is used."""
    return array.map() if isinstance(array, MappedArray) else array


@dataclass(frozen=True)
class ArrayFile:
    arrays: Mapping[str, Callable[[], FileArray]]  # each opens one; a .npy file's has its stem
    metadata: Mapping[str, str] = field(default_factory=dict)
    # The members of an archive that are no arrays, as their bytes.
    others: Mapping[str, Callable[[], FileArray]] = field(default_factory=dict)


def is_array_file(path: Path) -> bool:
    return path.suffix.lower() in _READERS or (path.is_dir() and bool(shards_of(path)))


def open_array_file(path: Path) -> ArrayFile:
    """A file with another suffix is read as a .npy file."""
    with _reading(path):
        reader = _checkpoint if path.is_dir() else _READERS.get(path.suffix.lower(), _numpy_file)
        return reader(path)


def is_raw_file(path: Path) -> bool:
    """A .bin file is raw unless it starts as a .npy file, as numpy.save writes to any name."""
    if path.suffix.lower() not in RAW_SUFFIXES:
        return False
    with _reading(path), path.open("rb") as file:
        return file.read(np.lib.format.MAGIC_LEN)[:-2] != np.lib.format.MAGIC_PREFIX


def raw_array(path: Path, shape: Shape, dtype: DType) -> MappedArray:
    """Map a file that holds nothing but little-endian elements."""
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
    """Make an array in a temporary file, which goes with the array or with the process."""
    import tempfile

    file = tempfile.TemporaryFile()  # noqa: SIM115
    file.truncate(math.prod(shape) * dtype.itemsize)
    array = MappedArray(file, 0, shape, dtype, order)
    weakref.finalize(array, file.close)
    return array


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    """Turn whatever reading the file raises into an error that names it, and the cause."""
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


def _numpy_file(path: Path) -> ArrayFile:
    """As in numpy.load, the first bytes tell an archive from one array, whatever its name."""
    with path.open("rb") as file:
        if file.read(2) == b"PK":
            return _npz(path)
    array = _mapped_npy(path, str(path))
    return ArrayFile({path.stem: lambda: array})


def _mapped_npy(path: Path, name: str) -> MappedArray:
    """Have NumPy read the header, and note where it found the values."""
    with _sound_but_unread(name):
        mapped = np.lib.format.open_memmap(path, "r", max_header_size=_LONGEST_HEADER)
    with path.open("rb") as file:
        file.seek(mapped.offset + mapped.nbytes)
        _refuse_further_arrays(file, name)
    order: Literal["C", "F"] = "C" if mapped.flags.c_contiguous else "F"
    return MappedArray(path, mapped.offset, mapped.shape, _true_dtype(mapped.dtype), order)


@contextmanager
def _sound_but_unread(name: str) -> Iterator[None]:
    """NumPy refuses some files that it wrote itself. Keep those from being called damaged."""
    try:
        yield
    except ValueError as error:
        if "Python objects" in str(error) or "allow_pickle=False" in str(error):
            raise NormcheckError(
                f"{name} holds pickled Python objects, which could run code if they were read. "
                "Save arrays of numbers instead."
            ) from None
        if re.search(r"not a valid dtype descriptor: '.f1'", str(error)):
            raise NormcheckError(
                f"{name} holds floats of 8 bits, which NumPy saves but cannot read back. "
                "Save them as safetensors, or as float32."
            ) from None
        raise


def _refuse_further_arrays(rest: IO[bytes], name: str) -> None:
    """numpy.save can append to an open file. To read only the first array would hide the others."""
    if rest.read(len(np.lib.format.MAGIC_PREFIX)) == np.lib.format.MAGIC_PREFIX:
        raise NormcheckError(f"{name} holds several arrays in a row. Save them with numpy.savez.")


def _true_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """numpy.save writes ml_dtypes' types as plain bytes, and only bfloat16 has two of them."""
    return BFLOAT16.numpy if dtype == "V2" else dtype


def _npz(path: Path) -> ArrayFile:
    """numpy.load would hold each member whole, so a large one is unpacked to a file."""
    import zipfile

    archive = _once_in_each_process(lambda: zipfile.ZipFile(path))

    @contextmanager
    def opened(info: zipfile.ZipInfo) -> Iterator[IO[bytes]]:
        with _reading(path):
            try:
                member = archive().open(info)
            except RuntimeError as error:  # it is encrypted, or Python lacks its compression
                raise NormcheckError(f"cannot unpack {path}: {error}.") from None
            with member:
                yield member

    def is_array(info: zipfile.ZipInfo) -> bool:
        if info.filename.endswith(".npy"):
            return True
        with opened(info) as member:
            return member.read(np.lib.format.MAGIC_LEN).startswith(np.lib.format.MAGIC_PREFIX)

    def array(info: zipfile.ZipInfo) -> FileArray:
        name = f"{path}: {info.filename}"
        with opened(info) as member:
            if info.file_size > _HELD_BYTES:
                return _unpacked_npy(member, name)
            with _sound_but_unread(name):
                # To its end, where zipfile checks the checksum.
                whole = io.BytesIO(member.read())
                values = np.lib.format.read_array(whole, max_header_size=_LONGEST_HEADER)
            return values.view(_true_dtype(values.dtype))

    def plain_bytes(info: zipfile.ZipInfo) -> FileArray:
        with opened(info) as member:
            return _copied_to_scratch(member, (info.file_size,), _undecoded("bytes"))

    arrays: dict[str, Callable[[], FileArray]] = {}
    others: dict[str, Callable[[], FileArray]] = {}
    for info in (info for info in archive().infolist() if not info.is_dir()):
        if is_array(info):
            arrays[info.filename.removesuffix(".npy")] = partial(array, info)
        else:
            others[info.filename] = partial(plain_bytes, info)
    return ArrayFile(arrays, others=others)


def _unpacked_npy(member: IO[bytes], name: str) -> MappedArray:
    """NumPy maps only a file with a name, but only one without is sure to go with the process."""
    import shutil
    import tempfile

    with tempfile.TemporaryDirectory() as folder, Path(folder, "member.npy").open("w+b") as file:
        shutil.copyfileobj(member, file, _HELD_BYTES)
        file.flush()
        named = _mapped_npy(Path(file.name), name)
        file.seek(named.offset)
        return _copied_to_scratch(file, named.shape, named.dtype, named.order)


def _copied_to_scratch(
    stream: IO[bytes], shape: Shape, dtype: np.dtype[Any], order: Literal["C", "F"] = "C"
) -> MappedArray:
    import shutil

    array = scratch_array(shape, dtype, order)
    assert not isinstance(array.file, Path)
    shutil.copyfileobj(stream, array.file, _HELD_BYTES)
    array.file.flush()
    return array


def _once_in_each_process(open_file: Callable[[], Opened]) -> Callable[[], Opened]:
    """Keep a file open. A forked process opens its own, or both would share one position in it."""

    files: dict[int, Opened] = {}

    def for_this_process() -> Opened:
        if (process := os.getpid()) not in files:
            files[process] = open_file()
        return files[process]

    weakref.finalize(for_this_process, lambda: [file.close() for file in files.values()])
    return for_this_process


def _undecoded(name: str) -> np.dtype[Any]:
    """Return the dtype of bytes that are only equal or not, under the name of their true type."""
    return np.dtype("V1", metadata={"name": name})


def _safetensors(path: Path) -> ArrayFile:
    try:
        from safetensors import SafetensorError, safe_open
    except ImportError:
        raise NormcheckError(f"{path} needs a library. Run `pip install safetensors`.") from None
    # The library checks the header against the file. Its own arrays have no float8 under NumPy,
    # and keep every page that was read.
    try:
        with path.open("rb") as file, safe_open(path, "numpy"):
            header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
            start = file.tell()
    except SafetensorError as error:
        if unknown := re.search(r"unknown variant `(\w+)`", str(error)):
            raise NormcheckError(
                f"{path} has the type {unknown[1]}, which this safetensors does not know. "
                "Run `pip install --upgrade safetensors`."
            ) from None
        raise
    metadata = header.pop("__metadata__", None) or {}
    stream = _once_in_each_process(lambda: path.open("rb", buffering=0))

    def tensor(entry: Mapping[str, Any]) -> FileArray:
        first, end = entry["data_offsets"]
        shape, dtype = _safetensors_form(entry["dtype"], tuple(entry["shape"]), end - first)
        if end - first > _HELD_BYTES:
            return MappedArray(path, start + first, shape, dtype)
        file = stream()
        file.seek(start + first)
        return np.ndarray(shape, dtype, file.read(end - first))

    return ArrayFile({name: partial(tensor, entry) for name, entry in header.items()}, metadata)


@lru_cache
def _safetensors_form(name: str, shape: Shape, size: int) -> tuple[Shape, np.dtype[Any]]:
    """Return the shape and dtype in which a tensor of this type and size in bytes is read."""
    if name in _SAFETENSORS_TYPES:
        own = DTYPES.get(_SAFETENSORS_TYPES[name])
        return shape, own.numpy if own else np.dtype(_SAFETENSORS_TYPES[name])
    if size == math.prod(shape):
        return shape, _undecoded(name)
    return (size,), _undecoded(f"{name} {list(shape)}")  # its elements share their bytes


def shards_of(path: Path) -> list[Path]:
    """List the files of a safetensors checkpoint, given its index or its folder; else none."""
    if path.is_dir():
        indexes = sorted(path.glob(f"*{_INDEX_SUFFIX}"))
        if len(indexes) > 1:
            names = ", ".join(index.name for index in indexes)
            raise NormcheckError(f"{path} holds several checkpoints. Name one of them: {names}.")
        return shards_of(indexes[0]) if indexes else sorted(path.glob("[!.]*.safetensors"))
    if path.suffix.lower() != ".json":
        return []
    return [path.parent / name for name in sorted(set(_weight_map(path).values()))]


def _weight_map(index: Path) -> dict[str, str]:
    """Read which file holds each tensor."""
    with _reading(index):
        document = json.loads(index.read_bytes())
    found = document.get("weight_map") if isinstance(document, dict) else None
    if not (found and isinstance(found, dict) and all(isinstance(v, str) for v in found.values())):
        raise NormcheckError(f"{index} is no index of a checkpoint: it has no weight_map.")
    if others := sorted(name for name in found.values() if not name.endswith(".safetensors")):
        raise NormcheckError(f"{index} lists {others[0]}, and only safetensors shards are read.")
    return found


def _checkpoint(path: Path) -> ArrayFile:
    """Read all shards as one file. A tensor that is lost or doubled is an error."""
    arrays: dict[str, Callable[[], FileArray]] = {}
    metadata: dict[str, str] = {}
    for shard in shards_of(path):
        file = open_array_file(shard)
        if doubled := arrays.keys() & file.arrays.keys():
            raise NormcheckError(
                f"{path}: '{min(doubled)}' is in {shard.name} and in another file. "
                "Name the one file that is meant."
            )
        arrays |= file.arrays
        metadata |= file.metadata
    for index in path.glob(f"*{_INDEX_SUFFIX}") if path.is_dir() else [path]:
        if lost := _weight_map(index).keys() - arrays.keys():
            raise NormcheckError(f"{index} lists '{min(lost)}', but none of its shards has it.")
    return ArrayFile(arrays, metadata)


_READERS = {
    ".npy": _numpy_file,
    ".npz": _numpy_file,
    ".safetensors": _safetensors,
    ".json": _checkpoint,
}
