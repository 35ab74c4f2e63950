"""Opening an HDF5 file that anyone may have written, cut short or corrupted, and walking its links.

Paths are followed one link at a time, since HDF5 would follow any of them into another file.
"""

import errno
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Self

import h5py
from h5py import h5f, h5g, h5p, h5s

from normcheck._arrays.damage import damaged, first_bytes, now_reading
from normcheck._arrays.nodes import NodeKind
from normcheck._core.boxes import Box, Shape, box_shape
from normcheck._core.errors import NormcheckError
from normcheck._core.limits import limit_error, read_limit

# h5py maps HDF5's errors to all of these.
HDF5_ERRORS = (OSError, KeyError, ValueError, RuntimeError, TypeError, OverflowError)
MAX_LINKS = 16  # that one path may lead through, as in HDF5 itself

_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_FREE_REPEATS = 10  # of each link: a few aliases for a large group are no explosion


@contextmanager
def reading(path: Path, name: str = "") -> Iterator[None]:
    """Blame `path`, at the object `name`, for an error, a crash or a hang of HDF5 in the block."""
    now_reading(path)
    try:
        yield
    except HDF5_ERRORS as error:
        raise damaged(path, f"cannot read '{name or '/'}' ({_cause(error)})") from error


def as_text(name: bytes) -> str:
    return name.decode("utf-8", errors="backslashreplace")


def selection(shape: Shape, box: Box) -> tuple[Any, Any]:
    """Make the dataspaces, in memory and in the file, with which HDF5 reads or writes a box."""
    sizes = box_shape(box)
    if sizes == shape:
        return h5s.ALL, h5s.ALL
    in_file = h5s.create_simple(shape)
    in_file.select_hyperslab(tuple(part.start for part in box), sizes)
    return h5s.create_simple(sizes), in_file


class Hdf5File:
    def __init__(self, path: Path, follows: bool = False) -> None:
        """With `follows`, the files that it refers to are read too, and are closed with it."""
        self.path, self.follows = path, follows
        self._sources: dict[Path, Hdf5File] = {}
        start = first_bytes(path)
        now_reading(path)
        try:
            self.id = _open(path)
            self.file = h5py.File(self.id)
            self._root_address = _address(h5g.get_objinfo(self.id, b"/"))
        except HDF5_ERRORS as error:
            raise _why_not_open(path, start, _cause(error)) from error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for source in self._sources.values():
            source.close()
        self.file.close()

    @property
    def root(self) -> "Place":
        return Place("group", self, b"", self._root_address)

    @property
    def survives_fork(self) -> bool:
        """Whether HDF5 reads without the position in the file, which forks would share."""
        return self.file.driver == "sec2" and not os.lseek(self.id.get_vfd_handle(), 0, os.SEEK_CUR)

    def source(self, name: str, file_name: str) -> "Hdf5File":
        """Open the file from which the object `name` takes its values.

        HDF5 would also look in the current folder, where both sides may find the same file.
        """
        given, folder = Path(file_name), self.path.parent
        places = [given, folder / given.name] if given.is_absolute() else [folder / given]
        found = next((place for place in places if place.is_file()), None)
        if found is None:
            raise self.missing_source(name, str(places[0]))
        if found not in self._sources:
            self._sources[found] = Hdf5File(found, follows=True)
        return self._sources[found]

    def missing_source(self, name: str, what: str) -> NormcheckError:
        return NormcheckError(
            f"{self.path}: '{name}' needs {what}, which is missing. Put it there, or leave "
            f"'{name}' out with --exclude."
        )

    def unreadable(self, name: str, why: str) -> NormcheckError:
        return NormcheckError(f"{self.path}: '{name}' {why}. Leave it out with --exclude.")

    def link_cycle(self, name: str) -> NormcheckError:
        return NormcheckError(f"{self.path}: '{name}' is part of a link cycle. Remove that link.")

    def walk(self, root: str, excludes: Callable[[str], bool]) -> Iterator[tuple[str, "Place"]]:
        """Give all that lies at and below `root`, by name. Nothing that is excluded is opened."""
        path = root.encode(errors="surrogateescape")
        start = None if excludes(root) else self.root.find(path, root)
        # Each with the addresses of the groups above it.
        pending: list[tuple[str, Place, tuple[object, ...]]] = [(root, start, ())] if start else []
        seen, repeats_left = set(), read_limit("repeated_paths")
        while pending:
            name, place, above = pending.pop()
            yield name, place
            if place.address is None:
                continue
            if place.address in above:
                raise self.link_cycle(name)
            links: list[bytes] = []
            with reading(place.file.path, name):
                group = h5g.open(place.file.id, place.path or b"/")
                group.links.iterate(links.append)
            repeats_left += len(links) * (-1 if place.address in seen else _FREE_REPEATS)
            if repeats_left < 0:
                cause = f"{self.path}: its links lead to the same groups too often"
                raise limit_error("repeated_paths", cause)
            seen.add(place.address)
            above = (*above, place.address)
            for link in links:
                if not excludes(child := f"{name}/{as_text(link)}"):
                    pending.append((child, place.step(link, child), above))


class Place(NamedTuple):
    """Where a path leads. A soft link counts as its target."""

    kind: NodeKind
    file: Hdf5File
    path: bytes  # of hard links within that file; empty for the root
    address: object = None  # of a group, by which it is known under any path
    target: str = ""  # of a link that leads nowhere, or is not followed

    def find(self, path: bytes, name: str, links: int = 0) -> "Place | None":
        """Follow a path from this group; None if it has a name that is not there.

        Errors blame the object `name`. `links` counts the links that have led here.
        """
        if links > MAX_LINKS:
            raise self.file.link_cycle(name)
        place = self.file.root if path.startswith(b"/") else self
        for link in (link for link in path.split(b"/") if link not in (b"", b".")):
            if place.kind == "external link":
                break
            with reading(place.file.path, name):
                if not (place.address and place.file.id.links.exists(place.path + b"/" + link)):
                    return None
            place = place.step(link, name, links)
        return place

    def step(self, link: bytes, name: str, links: int = 0) -> "Place":
        """Follow one of this group's links."""
        file, path = self.file, self.path + b"/" + link
        with reading(file.path, name):
            status = h5g.get_objinfo(file.id, path, follow_link=False)
            if status.type == h5g.DATASET:
                return Place("dataset", file, path)
            if status.type == h5g.GROUP:
                return Place("group", file, path, _address(status))
            if status.type == h5g.TYPE:  # it has attributes and nothing else, as an empty group has
                return Place("group", file, path)
            value = file.id.links.get_val(path)
        if status.type == h5g.LINK:
            found = self.find(value, name, links + 1)
            if found and found.kind != "link to nothing":
                return found
            return Place("link to nothing", file, path, target=as_text(value))
        file_name, inside = os.fsdecode(value[0]), value[1]
        if not file.follows:
            return Place("external link", file, path, target=f"{file_name}:{as_text(inside)}")
        other = file.source(name, file_name)
        found = other.root.find(inside, name, links + 1)
        if found and found.kind != "link to nothing":
            return found
        raise file.missing_source(name, f"{other.path}:{as_text(inside)}")


def _address(status: Any) -> object:
    return status.fileno, status.objno


def _open(path: Path) -> Any:
    access = h5p.create(h5p.FILE_ACCESS)
    # HDF5 reads this much for each run of a box, however short; its default is 64 KiB.
    access.set_sieve_buf_size(2048)
    # It counts a header or a chunk index by its size on disk, a tenth of that in memory. The cache
    # now grows only to hold one large entry, such as the names of a crowded group.
    cache = access.get_mdc_config()
    cache.set_initial_size, cache.incr_mode = True, 0
    cache.initial_size = cache.min_size = 128 << 10
    access.set_mdc_config(cache)
    try:
        return h5f.open(os.fsencode(path), h5f.ACC_RDONLY, access)
    except OSError as error:
        if not _cannot_lock(_cause(error)):
            raise
    access.set_file_locking(False, True)
    return h5f.open(os.fsencode(path), h5f.ACC_RDONLY, access)


def _cannot_lock(cause: str) -> bool:
    """Whether the file system has no locks, as opposed to a writer holding this one."""
    about_locks = "unable to lock" in cause or "file locking flag" in cause
    return about_locks and f"errno = {errno.EWOULDBLOCK}," not in cause


def _why_not_open(path: Path, start: bytes, cause: str) -> NormcheckError:
    if not start:
        return damaged(path, "it is empty")
    if "truncated" in cause or (_SIGNATURE.startswith(start[:8]) and len(start) < 64):
        return damaged(path, f"it is truncated after {path.stat().st_size:,} bytes")
    if _cannot_lock(cause):
        return NormcheckError(f"{path} cannot be locked. Set HDF5_USE_FILE_LOCKING=FALSE.")
    if "lock" in cause.split() or "already open" in cause:
        return NormcheckError(f"{path} is open for writing elsewhere. Close it there first.")
    if "signature not found" in cause:
        return NormcheckError(f"{path} is not an HDF5 file, or is damaged at its start.")
    if "version" in cause:
        return NormcheckError(
            f"{path} is damaged, or in a newer HDF5 format than h5py {h5py.__version__} reads "
            f"({cause}). Fetch it again, or upgrade h5py."
        )
    return damaged(path, cause)


def _cause(error: Exception) -> str:
    """Take the cause out of h5py's message, which has it in brackets."""
    message = str(error.args[-1]) if error.args else type(error).__name__
    inner = re.search(r"\((.*)\)", message, re.DOTALL)
    return inner[1] if inner else message
