"""The groups, datasets and attributes of anybody's HDF5 file, as nodes."""

import math
import os
from collections.abc import Callable
from dataclasses import replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from h5py import h5a, h5d, h5g, h5o, h5p, h5r, h5s

from normcheck._arrays.hdf5_file import HDF5_ERRORS, Hdf5File, Place, as_text, reading, selection
from normcheck._arrays.hdf5_storage import RAW_FILES, Storage, storage_of
from normcheck._arrays.hdf5_types import Member, labelled, members
from normcheck._arrays.nodes import Attributes, Contents, Fields, FileNode, FileTensor, Walk
from normcheck._core.boxes import Box, LazyTensor, Shape, box_shape, whole
from normcheck._core.dtypes import Array
from normcheck._core.errors import NormcheckError

_VARIABLE_BYTES = 4096  # the size that is assumed for a string or a list of variable length
_READ_AT_ONCE = 4096  # elements, of which each field is then read as its dataset is opened
_SMALLEST_CACHE_BYTES, _LARGEST_CACHE_BYTES = 1 << 20, 8 << 20  # for the chunks of one dataset
_NO_CONVERSION = ("conversion path", "not defined for data type class")  # in HDF5's errors


def walk_of_hdf5(file: Hdf5File) -> Walk:
    reader_of = cache(_Reader)  # a link may lead into another file

    def open_node(place: Place, name: str) -> Contents:
        with reading(place.file.path, name):
            return reader_of(place.file).open(place, name)

    return lambda root, excludes: {
        name: FileNode(file.path, name, place.kind, partial(open_node, place, name), place.target)
        for name, place in file.walk(root, excludes)
    }


def dataset_names(path: Path) -> list[str]:
    with Hdf5File(path) as file:
        return [name for name, place in file.walk("", lambda _: False) if place.kind != "group"]


def read_numbers(path: Path, name: str) -> Array:
    """Read a whole dataset that serves as an input."""
    with Hdf5File(path) as file:
        node = walk_of_hdf5(file)(name, lambda _: False).get(name)
        contents = node.open() if node and node.kind == "dataset" else Contents()
        tensor = contents.fields.get("")
        if tensor is None or tensor.is_null or tensor.element.kind != "number":
            raise NormcheckError(f"{path}: '{name}' is no dataset of numbers in that file itself.")
        if contents.holes:
            raise NormcheckError(f"{path}: all or part of '{name}' was never written.")
        return np.asarray(tensor.values[whole(tensor.values.shape)])


class _Reader:
    """Reads the objects of one file. Each field of a record is read as a tensor of its own."""

    def __init__(self, file: Hdf5File) -> None:
        self._file = file
        self._known_types: dict[bytes, list[Member]] = {}

    def open(self, place: Place, name: str) -> Contents:
        file = self._file
        if place.kind == "group":
            group = h5o.open(file.id, place.path or b"/")
            return Contents({}, self._attributes(place, name, group))
        dataset = h5d.open(file.id, place.path)
        storage = storage_of(place, name, dataset)
        attributes = self._attributes(place, name, dataset)
        if storage.elsewhere and not file.follows:
            return Contents({}, attributes, elsewhere=storage.elsewhere)
        shape, stored = dataset.shape, dataset.get_type()  # the shape of a null dataspace is None
        found = self._members(name, stored)
        label = Contents({}, attributes).label("dtype") if "dtype" in attributes else None
        if label and len(found) == 1 and (narrow := labelled(stored, found[0], label)):
            del attributes["dtype"]  # which has served its purpose
            found = [narrow]
        if shape is None or _is_read_at_once(shape, storage, found):
            fields = self._whole(name, shape, found, partial(dataset.read, h5s.ALL, h5s.ALL))
        else:
            dataset.close()  # or it would keep the properties with which it was first opened
            opened = _opener(place, storage)
            fields = {m.name: self._in_boxes(name, shape, m, opened, storage) for m in found}
        holes = storage.holes
        if holes and not holes.written:
            holes = replace(holes, blank=repr([_first(*item, shape) for item in fields.items()]))
        return Contents(fields, attributes, holes)

    def _attributes(self, place: Place, owner_name: str, owner: Any) -> Attributes:
        keys: list[bytes] = []
        if h5a.get_num_attrs(owner):
            h5a.iterate(owner, keys.append)
        return {as_text(key): partial(self._attribute, place, owner_name, key) for key in keys}

    def _attribute(self, place: Place, owner_name: str, key: bytes) -> Fields:
        name = f"{owner_name or '/'}@{as_text(key)}"
        with reading(self._file.path, name):
            attribute = h5a.open(self._file.id, key, obj_name=place.path or b"/")
            found = self._members(name, attribute.get_type())
            return self._whole(name, attribute.shape, found, attribute.read)

    def _members(self, name: str, stored: Any) -> list[Member]:
        key = stored.encode()
        if key not in self._known_types:
            try:
                self._known_types[key] = list(members(stored, self._describe))
            except (TypeError, ValueError) as error:
                why = f"has a type that h5py cannot read ({error})"
                raise self._file.unreadable(name, why) from None
        return self._known_types[key]

    def _whole(self, name: str, shape: Shape | None, found: list[Member], read: Any) -> Fields:
        fields = {}
        for member in found:
            values = self._read(name, (0,) if shape is None else shape, member, read)
            fields[member.name] = FileTensor(values, member.element, is_null=shape is None)
        return fields

    def _in_boxes(
        self, name: str, shape: Shape, member: Member, opened: Callable[[], Any], storage: Storage
    ) -> FileTensor:
        """Make the tensor of a large field. An array type adds its axes to the dataset's."""
        rank = len(shape)

        def read_box(box: Box) -> Array:
            with reading(self._file.path, name):
                read = partial(opened().read, *selection(shape, box[:rank]))
                values = self._read(name, box_shape(box[:rank]), member, read)
            return values[(slice(None),) * rank + box[rank:]] if member.inner_shape else values

        chunk = storage.chunk
        # HDF5 reads part of a chunk in place if that is neither compressed nor cached.
        if not chunk or (not storage.filtered and storage.chunk_bytes > _LARGEST_CACHE_BYTES):
            chunk = (1,) * rank
        size = _VARIABLE_BYTES if member.buffer.hasobject else member.buffer.itemsize
        values = LazyTensor(shape + member.inner_shape, read_box)
        return FileTensor(values, member.element, None, chunk + member.inner_shape, size)

    def _read(self, name: str, shape: Shape, member: Member, read: Any) -> Array:
        """Have `read` fill an array with a field, and decode it. HDF5 may leave holes untouched."""
        values = np.zeros(shape + member.inner_shape, member.buffer)
        try:
            if values.size:
                read(values, member.memory_type)
        except HDF5_ERRORS as error:
            if any(words in str(error) for words in _NO_CONVERSION):
                raise self._file.unreadable(name, "has a type that h5py cannot read") from error
            raise
        try:
            return np.asarray(member.element.decode(values))
        except OverflowError:
            why = "has values beyond this machine's widest float"
            raise self._file.unreadable(name, why) from None

    def _describe(self, reference: Any) -> str:
        """Describe a reference by its target's path, as its address means nothing elsewhere."""
        try:
            address = h5g.get_objinfo(h5r.dereference(reference, self._file.id)).objno
        except HDF5_ERRORS:  # its target has been deleted
            return "?"
        target = self._paths.get(address, "?")
        if not isinstance(reference, h5r.RegionReference):
            return target
        space = h5r.get_region(reference, self._file.id)
        if space.get_select_type() == h5s.SEL_HYPERSLABS:
            return f"{target} blocks {space.get_select_hyper_blocklist().tolist()}"
        if space.get_select_type() == h5s.SEL_POINTS:
            return f"{target} points {space.get_select_elem_pointlist().tolist()}"
        return f"{target} {'whole' if space.get_select_npoints() else 'nothing'}"

    @cached_property
    def _paths(self) -> dict[object, str]:
        """The path of each object by its address. HDF5 would search the file for each one."""
        file, names = self._file.id, [b""]
        h5o.visit(file, names.append)
        return {h5g.get_objinfo(file, b"/" + name).objno: f"/{as_text(name)}" for name in names}


def _is_read_at_once(shape: Shape, storage: Storage, found: list[Member]) -> bool:
    small = math.prod(shape) <= _READ_AT_ONCE and all(member.is_small for member in found)
    return small and not storage.elsewhere


def _opener(place: Place, storage: Storage) -> Callable[[], Any]:
    access = h5p.create(h5p.DATASET_ACCESS)
    room = min(max(_SMALLEST_CACHE_BYTES, storage.chunk_bytes), _LARGEST_CACHE_BYTES)
    access.set_chunk_cache(521, room, 1.0)  # the number of slots is HDF5's usual one
    open_it = partial(h5d.open, place.file.id, place.path, access)
    if storage.elsewhere != RAW_FILES:
        return cache(open_it)
    # Beside the file, not in the current folder. While it is open so, it opens in no other way.
    access.set_efile_prefix(os.fsencode(place.file.path.parent.absolute()))
    return open_it


def _first(name: str, tensor: FileTensor, outer: Shape) -> object:
    """Describe a field by its first record, which stands for all if none was written."""
    values = tensor.values[whole((1,) * len(outer) + tensor.values.shape[len(outer) :])]
    return name, tensor.element.name, tensor.values.shape, values.tolist()
