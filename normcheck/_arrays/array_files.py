"""The arrays in .npy, .npz, safetensors and raw files, read box by box or walked as nodes."""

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

from normcheck._arrays.damage import first_bytes, run_guarded
from normcheck._arrays.nodes import (
    Contents,
    Fields,
    FileNode,
    FileTensor,
    Walk,
    element_of,
    field_name,
)
from normcheck._core.boxes import Box, LazyTensor, Shape
from normcheck._core.dtypes import BFLOAT16, DTYPES, Array, DType
from normcheck._core.errors import NormcheckError

RAW_SUFFIXES = (".bin", ".raw")
ARCHIVE_SUFFIXES = (".npz", ".safetensors")
HDF5_SUFFIXES = (".h5", ".hdf5", ".nc")
_INDEX_SUFFIX = ".safetensors.index*.json"  # a variant has its name before the .json
_HELD_BYTES = 1 << 20  # an array up to this size is read whole, and a larger one is mapped
_NPY_MAGIC = np.lib.format.MAGIC_PREFIX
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

Order: TypeAlias = Literal["C", "F"]
Opened = TypeVar("Opened", bound=Any)


@dataclass(frozen=True, eq=False)
class MappedArray:
    """An array in a file. Each box is mapped anew, so that its pages do not pile up in memory."""

    file: Path | IO[bytes]
    offset: int
    shape: Shape
    dtype: np.dtype[Any]
    order: Order = "C"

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
    if path.is_dir():
        return bool(shards_of(path))
    return path.suffix.lower() in (".npy", ".json", *ARCHIVE_SUFFIXES)


def open_array_file(path: Path) -> ArrayFile:
    """Open a file by its suffix. As in numpy.load, the first bytes tell .npz from .npy."""
    with _reading(path):
        if path.is_dir() or path.suffix.lower() == ".json":
            return _checkpoint(path)
        start = first_bytes(path)
        if path.suffix.lower() == ".safetensors":
            return _safetensors(path)
        return _npz(path) if start.startswith(b"PK") else _npy(path)


def arrays_in(path: Path) -> Mapping[str, Callable[[], FileArray]]:
    """Give a reader for each array in a file of any format, by its name."""
    if is_array_file(path):
        return open_array_file(path).arrays
    import h5py

    from normcheck._arrays.hdf5_datasets import dataset_names, read_numbers

    # A folder or a damaged file counts as HDF5 too, so that its reader says what is wrong.
    if not (path.suffix.lower() in HDF5_SUFFIXES or path.is_dir() or h5py.is_hdf5(path)):
        return open_array_file(path).arrays
    names = run_guarded(dataset_names, path)
    return {name[1:]: partial(run_guarded, read_numbers, path, name) for name in names}


def is_raw_file(path: Path) -> bool:
    """A .bin file is raw unless it starts as a .npy file, as numpy.save writes to any name."""
    return path.suffix.lower() in RAW_SUFFIXES and not first_bytes(path).startswith(_NPY_MAGIC)


def raw_array(path: Path, shape: Shape, dtype: DType) -> MappedArray:
    """Map a file that holds nothing but little-endian elements."""
    count = math.prod(shape)
    with _reading(path):
        held, wanted = path.stat().st_size, count * dtype.itemsize
    if held == wanted:
        return MappedArray(path, 0, shape, dtype.numpy)
    advice = "Check the shape, and that the file is whole."
    if held in (count, 2 * count, 4 * count, 8 * count):
        advice = f"That would fit a dtype of {8 * held // count} bits: check the dtype."
    raise NormcheckError(
        f"{path} has {held:,} bytes, but {list(shape)} in {dtype} takes {wanted:,}. {advice}"
    )


def scratch_array(shape: Shape, dtype: np.dtype[Any], order: Order = "C") -> MappedArray:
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
    except Exception as error:  # these parsers have no error type in common
        first_bytes(path)  # which knows the causes that all formats share
        if isinstance(error, OSError) and error.strerror:
            raise NormcheckError(f"cannot read {path}: {error.strerror}.") from error
        raise NormcheckError(
            f"{path} is damaged, or is no {path.suffix if is_array_file(path) else '.npy'} file "
            f"({error}). Fetch it or write it again."
        ) from error


def _npy(path: Path) -> ArrayFile:
    with path.open("rb") as file:
        shape, dtype, order = _npy_header(file, str(path))
        array = MappedArray(path, file.tell(), shape, dtype, order)
        file.seek(0, os.SEEK_END)
        _check_end(file, array.offset + math.prod(shape) * dtype.itemsize, str(path))
    return ArrayFile({path.stem: lambda: array})


def _npy_header(stream: IO[bytes], name: str) -> tuple[Shape, np.dtype[Any], Order]:
    """Read up to an array's values. Some sound files are refused, but are not called damaged."""
    version, _ = np.lib.format.read_magic(stream)
    length = int.from_bytes(stream.read(2 if version == 1 else 4), "little")
    if not 1 <= version <= 3 or length > _LONGEST_HEADER:
        raise ValueError(f"its header has version {version} and {length:,} bytes")
    # NumPy offers no reader for version 3, which is version 2 in UTF-8. With escapes, both agree.
    text = stream.read(length).decode("utf-8" if version == 3 else "latin-1")
    if re.search(r"'descr': '[<>|]f1'", text):
        raise NormcheckError(
            f"{name} holds floats of 8 bits, which NumPy saves but cannot read back. "
            "Save them as safetensors, or as float32."
        )
    escaped = text.encode("ascii", "backslashreplace")
    header = io.BytesIO(len(escaped).to_bytes(4, "little") + escaped)
    shape, is_fortran, dtype = np.lib.format.read_array_header_2_0(header, len(escaped))
    if min(shape, default=0) < 0:
        raise ValueError(f"its shape is {shape}")
    if dtype.hasobject:
        raise NormcheckError(
            f"{name} holds pickled Python objects, which could run code if they were read. "
            "Save arrays of numbers instead."
        )
    # numpy.save writes ml_dtypes' types as plain bytes, and only bfloat16 has two of them.
    return shape, BFLOAT16.numpy if dtype == "V2" else dtype, "F" if is_fortran else "C"


def _check_end(file: IO[bytes], end: int, name: str) -> None:
    """Check that an array which ends at `end` is whole, and is the last. `file` is at its end."""
    if file.tell() < end:
        raise ValueError("it is cut short")
    file.seek(end)
    # numpy.save can append to an open file. To read only the first array would hide the others.
    if file.read(len(_NPY_MAGIC)) == _NPY_MAGIC:
        raise NormcheckError(f"{name} holds several arrays in a row. Save them with numpy.savez.")


def _npz(path: Path) -> ArrayFile:
    """Open an archive. A large member is unpacked to a file, where numpy.load would hold it."""
    import shutil
    import zipfile

    archive = _once_in_each_process(lambda: zipfile.ZipFile(path))

    def opened(info: zipfile.ZipInfo) -> IO[bytes]:
        try:
            return archive().open(info)
        except RuntimeError as error:  # it is encrypted, or Python lacks its compression
            raise NormcheckError(f"cannot unpack {path}: {error}.") from None

    def is_array(info: zipfile.ZipInfo) -> bool:
        if info.filename.endswith(".npy"):
            return True
        with opened(info) as member:
            return member.read(len(_NPY_MAGIC)) == _NPY_MAGIC

    def unpack(info: zipfile.ZipInfo, has_header: bool) -> FileArray:
        name = f"{path}: {info.filename}"
        as_bytes: tuple[Shape, np.dtype[Any], Order] = (info.file_size,), _undecoded("bytes"), "C"
        with _reading(path), opened(info) as member:
            shape, dtype, order = _npy_header(member, name) if has_header else as_bytes
            large = scratch_array(shape, dtype, order) if info.file_size > _HELD_BYTES else None
            held: Any = large.file if large else io.BytesIO()
            shutil.copyfileobj(member, held, _HELD_BYTES)  # at its end, zipfile checks the checksum
            held.flush()
            _check_end(held, math.prod(shape) * dtype.itemsize, name)
            return large or np.ndarray(shape, dtype, held.getbuffer(), order=order)

    members = {}
    for info in (info for info in archive().infolist() if not info.is_dir()):
        name = info.filename.removesuffix(".npy")
        if name in members:  # one of them would go unread
            raise NormcheckError(f"{path} has two members named '{name}'. Rename one.")
        members[name] = info
    arrays = {name: partial(unpack, m, True) for name, m in members.items() if is_array(m)}
    others = {name: partial(unpack, m, False) for name, m in members.items() if name not in arrays}
    return ArrayFile(arrays, others=others)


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


def walk_of_arrays(path: Path) -> Walk:
    """Open a .npy, .npz or safetensors file as datasets. A / in a name makes a group."""
    file = open_array_file(path)
    metadata = {key: partial(_fields, np.array(text)) for key, text in file.metadata.items()}
    nodes = {"": FileNode(path, "", "group", lambda: Contents({}, dict(metadata)))}
    for key, load in {**file.arrays, **file.others}.items():
        name = "/" + key.removeprefix("/")
        if name in nodes:
            raise NormcheckError(f"{path} has both '{name}' and '{name[1:]}'. Rename one.")
        nodes[name] = FileNode(path, name, "dataset", partial(_contents, load))

    def walk(root: str, excludes: Callable[[str], bool]) -> dict[str, FileNode]:
        prefix = f"{root}/"
        found = {name: node for name, node in nodes.items() if name.startswith(prefix)}
        if found or root in nodes:
            found[root] = nodes.get(root, FileNode(path, root, "group"))
        return {name: node for name, node in found.items() if not excludes(name)}

    return walk


def _contents(load: Callable[[], FileArray]) -> Contents:
    return Contents(_fields(load()), {})


def _fields(array: FileArray) -> Fields:
    if isinstance(array, np.ndarray) and not array.dtype.names:
        element = element_of(array.dtype)
        return {"": FileTensor(element.decode(array), element, element_bytes=array.itemsize)}
    return {field_name(leaf[0]): _field(array, *leaf) for leaf in _leaves(array.dtype)}


def _leaves(dtype: np.dtype[Any]) -> Iterator[tuple[tuple[str, ...], Shape, np.dtype[Any]]]:
    """Give each innermost field: its names, the axes that it adds, and its dtype."""
    if not dtype.base.names:
        yield (), dtype.shape, dtype.base
    for name in dtype.base.names or ():
        for names, inner_shape, leaf in _leaves(dtype.base[name]):
            yield (name, *names), (*dtype.shape, *inner_shape), leaf


def _field(
    array: FileArray, names: tuple[str, ...], inner_shape: Shape, dtype: np.dtype[Any]
) -> FileTensor:
    element, rank = element_of(dtype), len(array.shape)

    def read(box: Box) -> Array:
        values = np.asarray(array[box[:rank]], array.dtype)
        for name in names:
            values = values[name]
        if inner_shape:
            values = values[(slice(None),) * rank + box[rank:]]
        return np.asarray(element.decode(values))

    return FileTensor(
        LazyTensor((*array.shape, *inner_shape), read),
        element,
        grain=(1,) * rank + inner_shape,
        element_bytes=array.dtype.itemsize // max(1, math.prod(inner_shape)),
        column_major=isinstance(array, MappedArray) and array.order == "F",
    )
