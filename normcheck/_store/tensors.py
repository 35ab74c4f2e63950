"""One tensor as one checksummed dataset. h5py's low-level API is three times as fast here."""

import hashlib
import math
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from h5py import h5d, h5p, h5s, h5t

from normcheck._arrays.hdf5_file import reading, selection
from normcheck._core.boxes import Box, LazyTensor, Shape, Sliceable, box_shape, split, start_of_run
from normcheck._core.dtypes import DTYPES, Array

HASHED_AT_ONCE = 1 << 18  # elements


@cache
def _types(dtype: str) -> tuple[np.dtype[Any], Any]:
    """Return NumPy's type and HDF5's.

    The latter is used in memory too, so that HDF5 converts nothing: it rounds ties its own way.
    """
    if dtype == "bfloat16":
        custom = h5t.IEEE_F32LE.copy()
        custom.set_fields(15, 7, 8, 0, 7)
        custom.set_size(2)
        custom.set_ebias(127)
        return DTYPES[dtype].numpy, custom
    if dtype.startswith("float8"):
        # As a float type, float8_e4m3fn's largest numbers would be read as infinities.
        return DTYPES[dtype].numpy, h5t.STD_U8LE
    plain = np.dtype(dtype).newbyteorder("<")
    if plain.kind not in "biuf":
        raise ValueError(f"no tensor has the type {dtype}")
    return plain, h5t.py_create(plain)


def is_storable(array: Array) -> bool:
    return array.dtype.name in DTYPES or (array.dtype.kind in "biuf" and array.itemsize <= 8)


def checksum(tensor: Sliceable) -> str:
    """Take the SHA-256 of the little-endian values in row-major order."""
    if isinstance(tensor, np.ndarray) and tensor.size <= HASHED_AT_ONCE:
        return hashlib.sha256(_bits(tensor)).hexdigest()
    digest = hashlib.sha256()
    for box in split(tensor.shape, limit=HASHED_AT_ONCE):
        digest.update(_bits(tensor[box]))
    return digest.hexdigest()


def read_whole(dataset: Any, dtype: str, shape: Shape) -> Array:
    """Read a small dataset. HDF5 refuses one with another number of elements."""
    in_numpy, in_hdf5 = _types(dtype)
    values = np.empty(shape, in_numpy)
    if values.size:
        dataset.read(_space(shape), h5s.ALL, values, in_hdf5)
    return values


def in_boxes(path: Path, name: str, dataset: Any, dtype: str, shape: Shape) -> Sliceable:
    """Give a dataset of that very shape as a tensor that is read box by box."""
    in_numpy, in_hdf5 = _types(dtype)

    def read(box: Box) -> Array:
        values = np.empty(box_shape(box), in_numpy)
        if values.size:
            with reading(path, name):
                dataset.read(*selection(shape, box), values, in_hdf5)
        return values

    return LazyTensor(shape, read)


class TensorWriter:
    """A new dataset, to be filled with boxes in any order."""

    def __init__(self, path: Path, group: Any, name: str, dtype: str, shape: Shape) -> None:
        self.dataset = new_dataset(group, name, _types(dtype)[1], shape)
        self.stored = in_boxes(path, name, self.dataset, dtype, shape)
        self._dtype, self._shape = dtype, shape
        self._digest = hashlib.sha256()
        self._hashed = 0  # the elements from the start that came in row-major order
        self._written = 0

    def write(self, box: Box | None, values: Array) -> None:
        """Write `values` into `box`, or into the whole tensor."""
        in_numpy, in_hdf5 = _types(self._dtype)
        bits = _bits(values.astype(in_numpy, copy=False))
        spaces = _space(values.shape), h5s.ALL
        start: int | None = 0
        if box is not None and values.size != math.prod(self._shape):
            spaces, start = selection(self._shape, box), start_of_run(self._shape, box)
        if values.size:
            self.dataset.write(*spaces, bits, in_hdf5)
        if start == self._hashed:
            self._digest.update(bits)
            self._hashed += values.size
        self._written += values.size

    def record(self) -> dict[str, Any]:
        """Return the finished tensor's entry in the table of cases."""
        assert self._written == math.prod(self._shape), "the boxes do not cover the tensor once"
        in_order = self._hashed == self._written
        sha256 = self._digest.hexdigest() if in_order else checksum(self.stored)
        return {"dtype": self._dtype, "shape": self._shape, "sha256": sha256}


def new_dataset(group: Any, name: str, hdf5_type: Any, shape: Shape) -> Any:
    return h5d.create(group, name.encode(), hdf5_type, _space(shape), _undated())


def _bits(values: Array) -> Any:
    if values.dtype.byteorder == ">":
        values = values.astype(values.dtype.newbyteorder("<"))
    # The types of ml_dtypes have no buffer of their own.
    run = np.ascontiguousarray(values)
    return run.view(f"u{run.itemsize}") if run.dtype.isbuiltin == 2 else run


@lru_cache(maxsize=512)
def _space(shape: Shape) -> Any:
    return h5s.create_simple(shape) if shape else h5s.create(h5s.SCALAR)


@cache
def _undated() -> Any:
    properties = h5p.create(h5p.DATASET_CREATE)
    properties.set_obj_track_times(False)
    properties.set_fill_time(h5d.FILL_TIME_NEVER)
    return properties
