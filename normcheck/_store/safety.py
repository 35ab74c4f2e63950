"""Reading HDF5 that anyone may have written, cut short or corrupted."""

import errno
import math
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
from h5py import h5d, h5f, h5g, h5l, h5o, h5p, h5z

from normcheck._core.errors import LFS_POINTER, NormcheckError, lfs_pointer
from normcheck._core.limits import count_unwritten

# h5py maps HDF5's errors to all of these.
HDF5_ERRORS = (OSError, KeyError, ValueError, RuntimeError, TypeError, OverflowError)

SIGNATURE = b"\x89HDF\r\n\x1a\n"
MAX_LINKS = 16  # that one path may lead through, as in HDF5 itself


class DamagedError(NormcheckError):
    pass


def damaged(path: Path, cause: str) -> NormcheckError:
    return DamagedError(
        f"{path} is damaged: {cause}. Fetch it again, or delete it and write it anew."
    )


@contextmanager
def reading(path: Path, name: str = "") -> Iterator[None]:
    """Report whatever HDF5 raises in this block as damage to `path`, at the object `name`."""
    try:
        yield
    except HDF5_ERRORS as error:
        where = f"cannot read '{name}'" if name else "cannot read it"
        raise damaged(path, f"{where} ({_cause(error)})") from error


def open_hdf5(path: Path) -> Any:
    """Open an `h5py.File` for reading, or raise an error that says what the file is instead."""
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            kind = "a folder" if path.is_dir() else "a pipe or a device"
            raise NormcheckError(f"{path} is {kind}. Give an HDF5 file.")
        with path.open("rb") as file:
            start = file.read(64)
    except FileNotFoundError:
        raise NormcheckError(f"{path}: no such file. Check the path.") from None
    except OSError as error:
        raise NormcheckError(f"cannot read {path}: {error.strerror}.") from error
    try:
        return h5py.File(_open(path))
    except HDF5_ERRORS as error:
        raise _why_not_open(path, start, _cause(error)) from error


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


def check_dataset(path: Path, name: str, dataset: Any) -> None:
    """Refuse a dataset (h5py's `DatasetID`) whose values are not all to be had from this file."""
    written: int = dataset.get_storage_size()
    if dataset.get_offset() is not None and written:
        return  # contiguous, written and in this file
    properties, itemsize = dataset.get_create_plist(), dataset.get_type().get_size()
    if properties.get_layout() == h5d.VIRTUAL:
        raise _elsewhere(path, name, "a virtual dataset")
    if properties.get_external_count():
        raise _elsewhere(path, name, "a dataset with external storage")
    require_filters(path, name, properties)
    declared = math.prod(dataset.shape or ()) * itemsize
    if properties.get_layout() == h5d.CHUNKED and written < declared:
        written = dataset.get_num_chunks() * math.prod(properties.get_chunk()) * itemsize
    count_unwritten(path, name, declared, written)


def require_filters(path: Path, name: str, properties: Any) -> None:
    for position in range(properties.get_nfilters()):
        number, _, _, label = properties.get_filter(position)
        if h5z.filter_avail(number):
            continue
        try:
            import hdf5plugin  # noqa: F401 (registers its filters)

            fix = "hdf5plugin lacks it too. Set HDF5_PLUGIN_PATH to a folder that has it"
        except ImportError:
            fix = "Run `pip install hdf5plugin`, which has the usual ones"
        if not h5z.filter_avail(number):
            raise NormcheckError(
                f"{path}: '{name}' needs the HDF5 filter {number} ({as_text(label) or 'unnamed'}), "
                f"which is missing here. {fix}, or rewrite the file with `h5repack -f NONE` "
                "where it is installed."
            )


def follow(path: Path, name: str, group: Any, target: bytes) -> Any:
    """Open `target` one link at a time, since HDF5 would follow any of them into another file."""
    steps = target.split(b"/")
    soft_links = 0
    while steps:
        step = steps.pop(0)
        if step in (b"", b"."):
            continue
        if not isinstance(group, h5g.GroupID) or not group.links.exists(step):
            cause = "is a link to nothing" if soft_links else "is missing"
            raise damaged(path, f"'{name}' {cause}")
        kind = group.links.get_info(step).type
        if kind == h5l.TYPE_HARD:
            group = h5o.open(group, step)
            continue
        if kind != h5l.TYPE_SOFT:
            raise _elsewhere(path, name, "an external link")
        soft_links += 1
        if soft_links > MAX_LINKS:
            raise link_cycle(path, name)
        value = group.links.get_val(step)
        steps[:0] = value.split(b"/")
        if value.startswith(b"/"):
            group = h5g.open(group, b"/")
    return group


def _elsewhere(path: Path, name: str, what: str) -> NormcheckError:
    return NormcheckError(
        f"{path}: '{name}' is {what}, so its values come from somewhere else and may be "
        "missing unnoticed. Store the values in the file itself."
    )


def link_cycle(path: Path, name: str) -> NormcheckError:
    return NormcheckError(f"{path}: '{name}' is part of a link cycle. Remove that link.")


def _why_not_open(path: Path, start: bytes, cause: str) -> NormcheckError:
    if start.startswith(LFS_POINTER):
        return lfs_pointer(path)
    if not start:
        return damaged(path, "it is empty")
    if "truncated" in cause or (SIGNATURE.startswith(start[:8]) and len(start) < 64):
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
    message = str(error.args[-1]) if error.args else type(error).__name__
    inner = re.search(r"\((.*)\)", message, re.DOTALL)
    return inner[1] if inner else message


def as_text(name: bytes) -> str:
    return name.decode("utf-8", errors="backslashreplace")
