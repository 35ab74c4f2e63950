"""One tensor as one checksummed dataset. h5py's low-level API is three times as fast here."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from h5py import h5a, h5d, h5p, h5s, h5t

from normcheck._core.boxes import Box, Shape, Sliceable, box_shape, split, start_of_run
from normcheck._core.dtypes import DTYPES, Array
from normcheck._core.machine import map_in_threads
from normcheck._store.safety import check_dataset, damaged, reading

# A tensor of more elements than this is never held whole.
LARGE_TENSOR = 1 << 20
_STREAM_ELEMENTS = 1 << 18


@dataclass(frozen=True)
class _Encoding:
    hdf5: Any  # used in memory too, so that HDF5 converts nothing: it rounds ties its own way
    carrier: np.dtype[Any]  # a type of NumPy's own that holds the bits
    is_native: bool


@cache
def _encoding(dtype: str) -> _Encoding:
    if dtype == "bfloat16":
        custom = h5t.IEEE_F32LE.copy()
        custom.set_fields(15, 7, 8, 0, 7)
        custom.set_size(2)
        custom.set_ebias(127)
        return _Encoding(custom, np.dtype("<u2"), False)
    # As a float type, float8_e4m3fn's largest numbers would be read as infinities.
    carrier = np.dtype("u1" if dtype.startswith("float8") else dtype).newbyteorder("<")
    if carrier.kind not in "biuf":
        raise ValueError(f"no tensor has the type {dtype}")
    return _Encoding(h5t.py_create(carrier), carrier, not dtype.startswith("float8"))


def is_storable(array: Array) -> bool:
    return array.dtype.name in DTYPES or (array.dtype.kind in "biuf" and array.itemsize <= 8)


def checksum(tensor: Sliceable) -> str:
    """Take the SHA-256 of the little-endian values in row-major order."""
    digest = hashlib.sha256()
    if isinstance(tensor, np.ndarray) and tensor.size <= _STREAM_ELEMENTS:
        digest.update(_bits(tensor))
    else:
        for box in split(tensor.shape, limit=_STREAM_ELEMENTS):
            digest.update(_bits(tensor[box]))
    return digest.hexdigest()


@dataclass(frozen=True)
class StoredTensor:
    """A dataset that is read box by box."""

    path: Path
    name: str
    dataset: Any
    dtype: str
    shape: Shape

    def __getitem__(self, box: Box, /) -> Array:
        with reading(self.path, self.name):
            return _read(self.dataset, self.dtype, box_shape(box), _selection(self.shape, box))


def open_tensor(path: Path, name: str, dataset: Any, record: dict[str, Any]) -> Sliceable:
    """Read the tensor that `record` describes, or open a large one. Its checksum is not checked."""
    if dataset.get_offset() is None:  # not one plain run of bytes in this file
        check_dataset(path, name, dataset)
    dtype, shape = record["dtype"], tuple(record["shape"])
    if math.prod(shape) <= LARGE_TENSOR:
        # HDF5 refuses a dataset with another number of elements.
        return _read(dataset, dtype, shape, h5s.ALL)
    if dataset.shape != shape:
        raise damaged(path, f"'{name}' has the shape {dataset.shape}, not {shape}")
    return StoredTensor(path, name, dataset, dtype, shape)


def checksums(tensors: Sequence[Sliceable]) -> Iterator[str]:
    if all(isinstance(tensor, np.ndarray) for tensor in tensors):
        return map(checksum, tensors)
    return map_in_threads(checksum, tensors, _STREAM_ELEMENTS)


class TensorWriter:
    """A new dataset, to be filled with boxes in any order."""

    def __init__(self, path: Path, group: Any, name: str, dtype: str, shape: Shape) -> None:
        encoding = _encoding(dtype)
        dataset = h5d.create(group, name.encode(), encoding.hdf5, _space(shape), _undated())
        if dtype.startswith("float8"):
            set_attribute(dataset, "dtype", dtype)
        self.stored = StoredTensor(path, name, dataset, dtype, shape)
        self._size = math.prod(shape)
        self._digest = hashlib.sha256()
        self._hashed = 0  # the elements from the start that came in row-major order
        self._written = 0

    def write(self, box: Box | None, values: Array) -> None:
        """Write `values` into `box`, or into the whole tensor."""
        stored = self.stored
        encoding = _encoding(stored.dtype)
        if encoding.is_native:
            values = values.astype(encoding.carrier, copy=False)
        bits = _bits(values)
        selection = h5s.ALL
        start: int | None = 0
        if box is not None and values.size != self._size:
            selection, start = _selection(stored.shape, box), start_of_run(stored.shape, box)
        if values.size:
            stored.dataset.write(_space(values.shape), selection, bits, encoding.hdf5)
        if start == self._hashed:
            self._digest.update(bits)
            self._hashed += values.size
        self._written += values.size

    def record(self) -> dict[str, Any]:
        """Return the finished tensor's entry in the table of cases."""
        assert self._written == self._size, f"the boxes do not cover {self.stored.name} once"
        in_order = self._hashed == self._size
        sha256 = self._digest.hexdigest() if in_order else checksum(self.stored)
        return {"dtype": self.stored.dtype, "shape": self.stored.shape, "sha256": sha256}


def set_attribute(owner: Any, name: str, value: str | int) -> None:
    # Strings of variable length live in a heap that has no checksum.
    array = np.array(value.encode()) if isinstance(value, str) else np.array(value, "<i8")
    h5a.create(owner, name.encode(), h5t.py_create(array.dtype), _space(())).write(array)


def write_plain(group: Any, name: str, array: Array) -> None:
    """Write strings or a table, whose checksum is kept elsewhere."""
    kind = h5t.py_create(array.dtype)
    dataset = h5d.create(group, name.encode(), kind, _space(array.shape), _undated())
    dataset.write(h5s.ALL, h5s.ALL, array, kind)


def _read(dataset: Any, dtype: str, shape: Shape, selection: Any) -> Array:
    encoding = _encoding(dtype)
    bits = np.empty(shape, encoding.carrier)
    if bits.size:
        dataset.read(_space(shape), selection, bits, encoding.hdf5)
    return _values(bits, dtype)


def _values(bits: Array, dtype: str) -> Array:
    return bits if _encoding(dtype).is_native else bits.view(DTYPES[dtype].numpy)


def _bits(values: Array) -> Any:
    if values.dtype.byteorder == ">":
        values = values.astype(values.dtype.newbyteorder("<"))
    # The types of ml_dtypes have no buffer of their own.
    run = np.ascontiguousarray(values)
    return run if run.dtype.isbuiltin == 1 else run.view(f"u{run.itemsize}")


def _selection(shape: Shape, box: Box) -> Any:
    space = h5s.create_simple(shape)
    space.select_hyperslab(tuple(part.start for part in box), box_shape(box))
    return space


@lru_cache(maxsize=512)
def _space(shape: Shape) -> Any:
    return h5s.create_simple(shape) if shape else h5s.create(h5s.SCALAR)


@cache
def _undated() -> Any:
    properties = h5p.create(h5p.DATASET_CREATE)
    properties.set_obj_track_times(False)
    properties.set_fill_time(h5d.FILL_TIME_NEVER)
    return properties
