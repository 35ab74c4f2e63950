"""An open HDF5 file of anybody's, and the paths through its links.

Paths are followed one link at a time, since HDF5 would follow any of them into another file.
"""

import os
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from h5py import h5g, h5l, h5o, h5r, h5s

from normcheck._arrays.crash_guard import now_reading
from normcheck._arrays.hdf5_types import Member, members
from normcheck._core.errors import NormcheckError
from normcheck._store.safety import HDF5_ERRORS, MAX_LINKS, as_text, link_cycle, open_hdf5, reading


class Hdf5File:
    def __init__(self, path: Path, stack: ExitStack, follows: bool) -> None:
        """With `follows`, the files that it refers to are read too, and closed with `stack`."""
        now_reading(path)
        self.path, self.follows, self._stack = path, follows, stack
        self.file = stack.enter_context(open_hdf5(path))
        self.id = self.file.id
        self._members: dict[bytes, list[Member]] = {}
        self._others: dict[Path, Hdf5File] = {}

    def watched(self, name: str) -> "_Watch":
        """Blame this file for an error, a crash or a hang of HDF5 in the block."""
        return _Watch(self, name)

    @property
    def survives_fork(self) -> bool:
        """Whether HDF5 reads without the position in the file, which forks would share."""
        if self.file.driver != "sec2":
            return False
        return os.lseek(self.id.get_vfd_handle(), 0, os.SEEK_CUR) == 0

    def unreadable(self, name: str, why: str) -> NormcheckError:
        return NormcheckError(f"{self.path}: '{name}' {why}. Leave it out with --exclude.")

    def members(self, name: str, stored: Any) -> list[Member]:
        """List the fields of the type `stored`, which the object `name` has."""
        key = stored.encode()
        if key not in self._members:
            try:
                self._members[key] = list(members(stored, self._describe))
            except (TypeError, ValueError) as error:
                raise self.unreadable(name, f"has a type that h5py cannot read ({error})") from None
        return self._members[key]

    def source(self, name: str, file_name: str) -> "Hdf5File":
        """Open the file from which the object `name` takes its values.

        HDF5 would also look in the current folder, where both sides may find the same file.
        """
        given, folder = Path(file_name), self.path.parent
        places = [given, folder / given.name] if given.is_absolute() else [folder / given]
        found = next((place for place in places if place.is_file()), None)
        if found is None:
            raise self.missing_source(name, str(places[0]))
        if found not in self._others:
            self._others[found] = Hdf5File(found, self._stack, follows=True)
        return self._others[found]

    def missing_source(self, name: str, what: str) -> NormcheckError:
        return NormcheckError(
            f"{self.path}: '{name}' needs {what}, which is missing. Put it there, or leave "
            f"'{name}' out with --exclude."
        )

    def _describe(self, reference: Any) -> str:
        """Describe a reference by its target's path, as its address means nothing elsewhere."""
        try:
            address = h5g.get_objinfo(h5r.dereference(reference, self.id)).objno
        except HDF5_ERRORS:  # its target has been deleted
            return "?"
        target = self._paths.get(address, "?")
        if not isinstance(reference, h5r.RegionReference):
            return target
        space = h5r.get_region(reference, self.id)
        if space.get_select_type() == h5s.SEL_HYPERSLABS:
            return f"{target} blocks {space.get_select_hyper_blocklist().tolist()}"
        if space.get_select_type() == h5s.SEL_POINTS:
            return f"{target} points {space.get_select_elem_pointlist().tolist()}"
        return f"{target} {'whole' if space.get_select_npoints() else 'nothing'}"

    @cached_property
    def _paths(self) -> dict[object, str]:
        """The path of each object by its address. HDF5 would search the file for each one."""
        names = [b""]
        h5o.visit(self.id, names.append)
        return {h5g.get_objinfo(self.id, b"/" + name).objno: f"/{as_text(name)}" for name in names}


class _Watch:
    """The context of `watched`. A generator would take as long as reading a small dataset."""

    def __init__(self, file: Hdf5File, name: str) -> None:
        self._file, self._name = file, name

    def __enter__(self) -> None:
        now_reading(self._file.path)

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if not isinstance(error, HDF5_ERRORS):
            return
        if "conversion path" in str(error) or "not defined for data type class" in str(error):
            raise self._file.unreadable(self._name, "has a type that h5py cannot read") from error
        with reading(self._file.path, self._name or "/"):
            raise error


class Hdf5Path(NamedTuple):
    """An object in a file, by a path that leads through no other file."""

    file: Hdf5File
    path: bytes  # of hard links only; empty for the root

    def status(self) -> Any:
        return h5g.get_objinfo(self.file.id, self.path or b"/")


class External(NamedTuple):
    """A link to another file, which is not followed."""

    target: str


def resolve(
    start: Hdf5Path, name: str, target: bytes, links: int = 0
) -> Hdf5Path | External | None:
    """Follow `target` from the group `start`; None if it leads nowhere. Errors blame `name`."""
    if links > MAX_LINKS:
        raise link_cycle(start.file.path, name)
    found: Hdf5Path | External | None = Hdf5Path(start.file, b"") if target[:1] == b"/" else start
    for step in target.split(b"/"):
        if isinstance(found, Hdf5Path) and step not in (b"", b"."):
            found = _step(found, name, step, links)
    return found


def _step(group: Hdf5Path, name: str, step: bytes, links: int) -> Hdf5Path | External | None:
    file, path = group.file, group.path + b"/" + step
    with file.watched(name):
        if not (group.status().type == h5g.GROUP and file.id.links.exists(path)):
            return None
        kind = file.id.links.get_info(path).type
        if kind == h5l.TYPE_HARD:
            return Hdf5Path(file, path)
        value = file.id.links.get_val(path)
    if kind == h5l.TYPE_SOFT:
        return resolve(group, name, value, links + 1)
    file_name, inside = os.fsdecode(value[0]), value[1]
    if not file.follows:
        return External(f"{file_name}:{as_text(inside)}")
    other = file.source(name, file_name)
    found = resolve(Hdf5Path(other, b""), name, inside, links + 1)
    if found is None:
        raise file.missing_source(name, f"{other.path}:{as_text(inside)}")
    return found
