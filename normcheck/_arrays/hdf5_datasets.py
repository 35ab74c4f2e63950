"""The groups, datasets and attributes of anybody's HDF5 file: finding them, and reading them."""

import math
import os
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
from h5py import h5a, h5d, h5g, h5o, h5p, h5s

from normcheck._arrays.hdf5_file import External, Hdf5File, Hdf5Path, resolve
from normcheck._arrays.hdf5_storage import RAW_FILES, Storage, storage_of
from normcheck._arrays.hdf5_types import Member, labelled
from normcheck._arrays.nodes import Attributes, Contents, Fields, FileNode, FileTensor, NodeKind
from normcheck._core.boxes import Box, Shape, box_shape
from normcheck._core.dtypes import Array
from normcheck._core.limits import over_limit, read_limit
from normcheck._store.safety import as_text, link_cycle

_FREE_REPEATS = 10  # of each link: a few aliases for a large group are no explosion
# The size that is assumed for a string or a list of variable length.
_VARIABLE_BYTES = 4096
_READ_AT_ONCE = 4096  # elements, of which each field is then read as its dataset is opened
_SMALLEST_CACHE_BYTES, _LARGEST_CACHE_BYTES = 1 << 20, 8 << 20  # for the chunks of one dataset


class Hdf5Source:
    def __init__(self, file: Hdf5File) -> None:
        self.file = file

    def kind_at(self, name: str) -> NodeKind | None:
        found = self._find(name)
        if not isinstance(found, Hdf5Path):
            return "external link" if found else None
        with found.file.watched(name):
            return "dataset" if found.status().type == h5g.DATASET else "group"

    def nodes(self, root: str, excludes: Callable[[str], bool]) -> dict[str, FileNode]:
        """Walk the file. A soft link counts as its target, and nothing excluded is opened."""
        walk = _Walk(self.file, excludes)
        if not excludes(root):
            walk.add(root, self._find(root), ())
        while walk.pending:
            walk.enter(*walk.pending.pop())
        return walk.nodes

    def _find(self, name: str) -> Hdf5Path | External | None:
        return resolve(Hdf5Path(self.file, b""), name, name.encode(errors="surrogateescape"))


class _Walk:
    def __init__(self, file: Hdf5File, excludes: Callable[[str], bool]) -> None:
        self._path, self._excludes = file.path, excludes
        self.nodes: dict[str, FileNode] = {}
        self.pending: list[tuple[str, Hdf5Path, tuple[object, ...]]] = []  # groups, and those above
        self._seen: set[object] = set()
        self._repeats_left = read_limit("repeated_paths")

    def add(self, name: str, found: Hdf5Path | External | None, above: tuple[object, ...]) -> None:
        if isinstance(found, Hdf5Path):
            with found.file.watched(name):
                self._add_object(name, found, found.status(), above)
        elif found:
            self.nodes[name] = FileNode(self._path, name, "external link", target=found.target)

    def _add_object(
        self, name: str, place: Hdf5Path, status: Any, above: tuple[object, ...]
    ) -> None:
        if status.type == h5g.DATASET:
            self.nodes[name] = FileNode(
                self._path, name, "dataset", partial(open_dataset, place, name)
            )
            return
        # A named type has attributes and nothing else, as an empty group has.
        self.nodes[name] = FileNode(self._path, name, "group", partial(open_group, place, name))
        if status.type == h5g.GROUP:
            if (identity := (status.fileno, status.objno)) in above:
                raise link_cycle(self._path, name)
            self.pending.append((name, place, (*above, identity)))

    def enter(self, prefix: str, place: Hdf5Path, above: tuple[object, ...]) -> None:
        file = place.file
        links: list[bytes] = []
        with file.watched(prefix):
            group = h5g.open(file.id, place.path or b"/")
            group.links.iterate(links.append)
        self._repeats_left += len(links) * (-1 if above[-1] in self._seen else _FREE_REPEATS)
        self._seen.add(above[-1])
        if self._repeats_left < 0:
            cause = f"{self._path}: its links lead to the same groups too often"
            raise over_limit("repeated_paths", cause)
        for link in links:
            name = f"{prefix}/{as_text(link)}"
            if self._excludes(name):
                continue
            with file.watched(name):
                status = h5g.get_objinfo(group, link, follow_link=False)
                if status.type in (h5g.DATASET, h5g.GROUP, h5g.TYPE):
                    self._add_object(name, Hdf5Path(file, place.path + b"/" + link), status, above)
                elif found := resolve(place, name, link):
                    self.add(name, found, above)
                else:
                    target = as_text(group.links.get_val(link))
                    self.nodes[name] = FileNode(self._path, name, "link to nothing", target=target)


def open_group(place: Hdf5Path, name: str) -> Contents:
    file = place.file
    with file.watched(name):
        return Contents({}, _attributes(place, name, h5o.open(file.id, place.path or b"/")))


def open_dataset(place: Hdf5Path, name: str) -> Contents:
    file = place.file
    with file.watched(name):
        dataset = h5d.open(file.id, place.path)
        shape = dataset.shape  # None for a null dataspace
        storage = storage_of(place, name, dataset, (0,) if shape is None else shape)
        attributes = _attributes(place, name, dataset)
        if storage.elsewhere and not file.follows:
            return Contents({}, attributes, elsewhere=storage.elsewhere)
        members = _members(file, name, dataset.get_type(), attributes)
        if shape is None or _is_read_at_once(shape, storage, members):
            fields = _whole(file, name, shape, members, partial(dataset.read, h5s.ALL, h5s.ALL))
        else:
            dataset.close()  # or it would keep the properties with which it was first opened
            opened = _opener(place, storage)
            fields = {
                m.name: _Field(file, name, opened, shape, storage, m).tensor() for m in members
            }
    holes = storage.holes
    if holes and not holes.written:
        holes = replace(holes, blank=repr([_first_record(*item, shape) for item in fields.items()]))
    return Contents(fields, attributes, holes)


def _is_read_at_once(shape: Shape, storage: Storage, members: list[Member]) -> bool:
    small = math.prod(shape) <= _READ_AT_ONCE and all(member.is_small for member in members)
    return small and not storage.elsewhere


def _opener(place: Hdf5Path, storage: Storage) -> Callable[[], Any]:
    access = h5p.create(h5p.DATASET_ACCESS)
    room = min(max(_SMALLEST_CACHE_BYTES, storage.chunk_bytes), _LARGEST_CACHE_BYTES)
    access.set_chunk_cache(521, room, 1.0)
    open_it = partial(h5d.open, place.file.id, place.path, access)
    if storage.elsewhere != RAW_FILES:
        return cache(open_it)
    # Beside the file, not in the current folder. While it is open so, it opens in no other way.
    access.set_efile_prefix(os.fsencode(place.file.path.parent.absolute()))
    return open_it


def _members(file: Hdf5File, name: str, stored: Any, attributes: Attributes) -> list[Member]:
    """List a dataset's fields. An attribute `dtype` that says what its bytes are is used up."""
    members = file.members(name, stored)
    if "dtype" in attributes and len(members) == 1:
        label = Contents({}, attributes).label("dtype")
        if narrow := labelled(stored, members[0], label):
            del attributes["dtype"]
            return [narrow]
    return members


def _first_record(name: str, tensor: FileTensor, outer: Shape) -> object:
    inner = tensor.values.shape[len(outer) :]
    values = tensor.values[tuple(slice(0, size) for size in (1,) * len(outer) + inner)]
    return name, tensor.element.name, tensor.values.shape, values.tolist()


def _attributes(place: Hdf5Path, owner_name: str, owner: Any) -> Attributes:
    keys: list[bytes] = []
    if h5a.get_num_attrs(owner):
        h5a.iterate(owner, keys.append)
    return {as_text(key): partial(_attribute, place, owner_name, key) for key in keys}


def _attribute(place: Hdf5Path, owner_name: str, key: bytes) -> Fields:
    file, name = place.file, f"{owner_name or '/'}@{as_text(key)}"
    with file.watched(name):
        attribute = h5a.open(file.id, key, obj_name=place.path or b"/")
        members = file.members(name, attribute.get_type())
        return _whole(file, name, attribute.shape, members, attribute.read)


def _whole(
    file: Hdf5File,
    name: str,
    shape: Shape | None,
    members: list[Member],
    read: Callable[[Array, Any], None],
) -> Fields:
    fields = {}
    for member in members:
        values = np.zeros((0,) if shape is None else shape + member.inner_shape, member.buffer)
        if values.size:
            read(values, member.memory_type)
        values = _decoded(file, name, member, values)
        fields[member.name] = FileTensor(values, member.element, is_null=shape is None)
    return fields


def _decoded(file: Hdf5File, name: str, member: Member, values: Array) -> Array:
    try:
        return np.asarray(member.element.decode(values))
    except OverflowError:
        raise file.unreadable(name, "has values beyond this machine's widest float") from None


class _Field:
    """One field of a dataset, read box by box. An array type adds its axes to the dataset's."""

    def __init__(
        self,
        file: Hdf5File,
        name: str,
        opened: Callable[[], Any],
        outer: Shape,
        storage: Storage,
        member: Member,
    ) -> None:
        self._file, self._name, self._opened = file, name, opened
        self._outer, self._storage, self._member = outer, storage, member
        self.shape: Shape = outer + member.inner_shape

    def tensor(self) -> FileTensor:
        storage, member = self._storage, self._member
        chunk = storage.chunk
        # HDF5 reads part of a chunk in place if that is neither compressed nor cached.
        if not chunk or (not storage.filtered and storage.chunk_bytes > _LARGEST_CACHE_BYTES):
            chunk = (1,) * len(self._outer)
        size = _VARIABLE_BYTES if member.buffer.hasobject else member.buffer.itemsize
        return FileTensor(self, member.element, None, chunk + member.inner_shape, size)

    def __getitem__(self, box: Box, /) -> Array:
        rank, member = len(self._outer), self._member
        shape = box_shape(box[:rank])
        allocate = np.zeros if self._storage.holes else np.empty
        values = allocate(shape + member.inner_shape, member.buffer)
        with self._file.watched(self._name):
            dataset = self._opened()
            in_memory = in_file = h5s.ALL
            if shape != self._outer:
                in_memory, in_file = h5s.create_simple(shape), dataset.get_space()
                in_file.select_hyperslab(tuple(part.start for part in box[:rank]), shape)
            dataset.read(in_memory, in_file, values, member.memory_type)
            if member.inner_shape:
                values = values[(slice(None),) * rank + box[rank:]]
            return _decoded(self._file, self._name, member, values)
