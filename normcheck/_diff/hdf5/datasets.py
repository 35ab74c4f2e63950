"""The datasets of anybody's HDF5 file, read box by box."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from h5py import h5a, h5d, h5g, h5i, h5p, h5s, h5t

from normcheck._core.boxes import Box, Shape, box_shape
from normcheck._core.dtypes import Array
from normcheck._core.errors import NormcheckError
from normcheck._diff.hdf5.crash_guard import now_reading
from normcheck._diff.hdf5.element_types import Member, members
from normcheck._diff.hdf5.walk import walk
from normcheck._store.safety import damaged, follow, reading

# The size that is assumed for a string or a list of variable length.
_VARIABLE_BYTES = 4096
_SMALLEST_CACHE_BYTES, _LARGEST_CACHE_BYTES = 1 << 20, 8 << 20  # for the chunks of one dataset
# HDF5 counts a chunk index by its size on disk, but it takes over ten times that in memory.
_MANY_CHUNKS, _INDEX_CACHE_BYTES = 4096, 256 << 10


@contextmanager
def watched(path: Path, name: str = "") -> Iterator[None]:
    """Blame `path` for an error, a crash or a hang of HDF5 in this block."""
    now_reading(path)
    with reading(path, name):
        yield


def find_datasets(
    path: Path, file: Any, excludes: Callable[[str], bool], includes: Callable[[str], bool]
) -> dict[str, "Dataset"]:
    """The selected datasets by path. What is not selected need not be readable."""

    def skip(name: str) -> bool:
        return excludes(name) or not (includes(name) or _is_group(path, file, name))

    now_reading(path)
    datasets = {name: Dataset(path, file, name, found) for name, found in walk(path, file, skip)}
    return dict(sorted(datasets.items()))


def _is_group(path: Path, file: Any, name: str) -> bool:
    with watched(path, name):
        try:
            return isinstance(follow(path, name, file.id, name.encode()), h5g.GroupID)
        except NormcheckError:
            return False


@dataclass(frozen=True)
class _Storage:
    complete: bool  # every element has been given room in the file
    filled: bool = False  # the writer chose the value of the others
    chunk: Shape = ()
    chunk_bytes: int = 0
    filtered: bool = False


class Dataset:
    """Closed until it is read, as thousands of open ones would take hundreds of megabytes."""

    def __init__(self, path: Path, file: Any, name: str, found: Any) -> None:
        self.path, self.name, self._file = path, name, file
        with watched(path, name):
            self._hard_path = h5i.get_name(found)
            self.shape: Shape | None = found.shape  # None for a null dataspace
            self.size = 0 if self.shape is None else math.prod(self.shape)
            self.storage = self._storage(found)

    @cached_property
    def id(self) -> Any:
        access = None
        if self.storage.chunk:
            size = min(max(_SMALLEST_CACHE_BYTES, self.storage.chunk_bytes), _LARGEST_CACHE_BYTES)
            access = h5p.create(h5p.DATASET_ACCESS)
            access.set_chunk_cache(521, size, 1.0)
        return h5d.open(self._file.id, self._hard_path, access)

    def fields(self) -> dict[str, "Field"]:
        """One for each field of a record, by name, or else a single one named ""."""
        with watched(self.path, self.name):
            try:
                found = list(members(self.id, lambda: self.attribute("dtype")))
            except TypeError as error:
                raise NormcheckError(
                    f"{self.path}: '{self.name}' is damaged, or has a type that h5py cannot read "
                    f"({error}). Leave it out with --exclude."
                ) from error
        # With its own dots doubled, no name can pass for that of a nested field.
        return {".".join(n.replace(".", "..") for n in m.names): Field(self, m) for m in found}

    def attribute(self, name: str) -> object:
        """A single value as a Python string or number; None if there is no such attribute."""
        with watched(self.path, self.name):
            if not h5a.exists(self.id, name.encode()):
                return None
            values = np.asarray(h5py.Dataset(self.id).attrs[name])
        value = values.item() if values.size == 1 else values.tolist()
        return value.decode(errors="backslashreplace") if isinstance(value, bytes) else value

    @property
    def is_partly_unwritten(self) -> bool:
        """Whether some elements would read as zeros only because nothing was written there."""
        return not (self.storage.complete or self.storage.filled)

    def _storage(self, found: Any) -> _Storage:
        if not self.size or (found.get_offset() is not None and found.get_storage_size()):
            return _Storage(complete=True)
        properties, stored = found.get_create_plist(), found.get_type()
        filled = (
            properties.fill_value_defined() == h5d.FILL_VALUE_USER_DEFINED
            and properties.get_fill_time() != h5d.FILL_TIME_NEVER
            and not isinstance(stored, h5t.TypeStringID)  # for which h5py always sets one
        )
        if properties.get_layout() != h5d.CHUNKED:
            return _Storage(complete=found.get_storage_size() > 0, filled=filled)
        shape, chunk = found.shape, properties.get_chunk()
        if len(chunk) != len(shape) or 0 in chunk:
            raise damaged(self.path, f"the chunks of '{self.name}' do not fit its shape")
        needed = math.prod(-(-size // step) for size, step in zip(shape, chunk, strict=True))
        if needed > _MANY_CHUNKS:
            _shrink_index_cache(self._file)
        complete = found.get_num_chunks() >= needed
        chunk_bytes = math.prod(chunk) * stored.get_size()
        return _Storage(complete, filled, chunk, chunk_bytes, properties.get_nfilters() > 0)


def _shrink_index_cache(file: Any) -> None:
    config = file.id.get_mdc_config()
    config.set_initial_size = True
    config.initial_size = config.min_size = config.max_size = _INDEX_CACHE_BYTES
    file.id.set_mdc_config(config)


class Field:
    """A Sliceable in the order of the file. An array type adds its axes to the dataset's."""

    def __init__(self, dataset: Dataset, member: Member) -> None:
        self.dataset, self.element, self._member = dataset, member.element, member
        self._outer_shape = dataset.shape or ()
        self.shape: Shape = (*self._outer_shape, *member.inner_shape)
        record_bytes = member.buffer.itemsize // max(1, math.prod(member.inner_shape))
        self.element_bytes = max(record_bytes, _VARIABLE_BYTES if member.buffer.hasobject else 0)

    @property
    def grain(self) -> Shape:
        """The box that is read whole for any element of it."""
        storage = self.dataset.storage
        chunk = storage.chunk
        # HDF5 reads part of a chunk in place if that is neither compressed nor cached.
        if not chunk or (not storage.filtered and storage.chunk_bytes > _LARGEST_CACHE_BYTES):
            chunk = (1,) * len(self._outer_shape)
        return (*chunk, *self._member.inner_shape)

    def __getitem__(self, box: Box, /) -> Array:
        rank = len(self._outer_shape)
        with watched(self.dataset.path, self.dataset.name):
            values = self._read(box[:rank])
            for name in self._member.names:
                values = values[name]
            if self._member.inner_shape:
                values = values[(slice(None),) * rank + box[rank:]]
            return np.asarray(self.element.decode(values))

    def _read(self, box: Box) -> Array:
        dataset, shape = self.dataset.id, box_shape(box)
        allocate = np.empty if self.dataset.storage.complete else np.zeros
        values = allocate(shape, self._member.buffer)
        in_memory = in_file = h5s.ALL
        if shape != self._outer_shape:
            in_memory, in_file = h5s.create_simple(shape), dataset.get_space()
            in_file.select_hyperslab(tuple(part.start for part in box), shape)
        dataset.read(in_memory, in_file, values, self._member.memory_type)
        return values
