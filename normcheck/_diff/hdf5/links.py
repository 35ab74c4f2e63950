"""Following a path one link at a time, since HDF5 would follow any of them into another file."""

import os
from typing import Any, NamedTuple

from h5py import h5g, h5l

from normcheck._diff.hdf5.file import Hdf5File
from normcheck._store.safety import MAX_LINKS, as_text, link_cycle


class Place(NamedTuple):
    file: Hdf5File
    path: bytes  # of hard links only; empty for the root

    def status(self) -> Any:
        return h5g.get_objinfo(self.file.id, self.path or b"/")


class External(NamedTuple):
    """A link to another file, which is not followed."""

    target: str


def resolve(start: Place, name: str, target: bytes, links: int = 0) -> Place | External | None:
    """Where `target` leads from the group `start`, for the object `name`. None if to nothing."""
    if links > MAX_LINKS:
        raise link_cycle(start.file.path, name)
    found: Place | External | None = Place(start.file, b"") if target[:1] == b"/" else start
    for step in target.split(b"/"):
        if isinstance(found, Place) and step not in (b"", b"."):
            found = _step(found, name, step, links)
    return found


def _step(group: Place, name: str, step: bytes, links: int) -> Place | External | None:
    file, path = group.file, group.path + b"/" + step
    with file.watched(name):
        if not (group.status().type == h5g.GROUP and file.id.links.exists(path)):
            return None
        kind = file.id.links.get_info(path).type
        if kind == h5l.TYPE_HARD:
            return Place(file, path)
        value = file.id.links.get_val(path)
    if kind == h5l.TYPE_SOFT:
        return resolve(group, name, value, links + 1)
    file_name, inside = os.fsdecode(value[0]), value[1]
    if not file.follows:
        return External(f"{file_name}:{as_text(inside)}")
    other = file.source(name, file_name)
    found = resolve(Place(other, b""), name, inside, links + 1)
    if found is None:
        raise file.missing_source(name, f"{other.path}:{as_text(inside)}")
    return found
