"""How a dataset is stored, and whether all its values are to be had."""

import math
import os
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from h5py import h5d, h5s, h5t, h5z

from normcheck._arrays.damage import damaged
from normcheck._arrays.hdf5_file import MAX_LINKS, Hdf5File, Place, as_text, reading
from normcheck._arrays.nodes import Holes
from normcheck._core.boxes import Shape
from normcheck._core.errors import NormcheckError

RAW_FILES = "a dataset with external storage"


class Storage(NamedTuple):
    holes: Holes | None = None
    chunk: Shape = ()
    chunk_bytes: int = 0
    filtered: bool = False
    elsewhere: str = ""  # what it is, if its values are in other files


_PLAIN = Storage()


def storage_of(place: Place, name: str, dataset: Any, depth: int = 0) -> Storage:
    """Describe h5py's `DatasetID`. A missing source is an error, as HDF5 would read zeros."""
    if dataset.get_offset() is not None and dataset.get_storage_size():
        return _PLAIN  # one run of bytes in this file
    file, properties, stored = place.file, dataset.get_create_plist(), dataset.get_type()
    shape = (0,) if dataset.shape is None else dataset.shape
    declared = math.prod(shape) * stored.get_size()

    def holes(elements: int, pattern: Callable[[], object] = tuple) -> Holes:
        filled = (
            properties.fill_value_defined() == h5d.FILL_VALUE_USER_DEFINED
            and properties.get_fill_time() != h5d.FILL_TIME_NEVER
            and not isinstance(stored, h5t.TypeStringID)  # for which h5py always sets one
        )
        return Holes(declared, elements * stored.get_size(), filled, pattern if elements else tuple)

    if properties.get_layout() == h5d.VIRTUAL:
        gaps = _check_sources(file, name, properties, shape, depth) if file.follows else None
        missing = holes(gaps[0], lambda: gaps[1]) if gaps else None
        return Storage(missing, elsewhere="a virtual dataset")
    if not declared:  # not before, as a virtual dataset may be empty for want of its sources
        return _PLAIN
    if properties.get_external_count():
        if file.follows:
            _check_raw_files(file, name, properties, declared)
        return Storage(elsewhere=RAW_FILES)
    if properties.get_layout() != h5d.CHUNKED:
        return _PLAIN if dataset.get_storage_size() else Storage(holes(0))
    _require_filters(file, name, properties)
    chunk = properties.get_chunk()
    if len(chunk) != len(shape) or 0 in chunk:
        raise damaged(file.path, f"the chunks of '{name}' do not fit its shape")

    def written_chunks() -> object:
        corners: set[Shape] = set()
        with reading(file.path, name):
            h5d.open(file.id, place.path).chunk_iter(lambda info: corners.add(info.chunk_offset))
        return chunk, corners

    needed = math.prod(-(-size // step) for size, step in zip(shape, chunk, strict=True))
    held, size = dataset.get_num_chunks(), math.prod(chunk)
    missing = holes(held * size, written_chunks) if held < needed else None
    return Storage(missing, chunk, size * stored.get_size(), properties.get_nfilters() > 0)


def _require_filters(file: Hdf5File, name: str, properties: Any) -> None:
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
                f"{file.path}: '{name}' needs the HDF5 filter {number} "
                f"({as_text(label) or 'unnamed'}), which is missing here. {fix}, or rewrite the "
                "file with `h5repack -f NONE` where it is installed."
            )


def _check_sources(
    file: Hdf5File, name: str, properties: Any, shape: Shape, depth: int
) -> tuple[int, object] | None:
    """Check that a virtual dataset's sources are all there, and large enough.

    Returns None if they fill the dataset. Otherwise it returns the number of elements that they
    map, and a value that is equal for two datasets with the same holes.
    """
    if depth > MAX_LINKS:
        raise file.link_cycle(name)
    mapped, inherited = h5s.create_simple(shape), []
    mapped.select_none()
    grows = False
    for number in range(properties.get_virtual_count()):
        names = (properties.get_virtual_filename(number), properties.get_virtual_dsetname(number))
        # With %b, a series of sources, which ends at the first that is missing.
        file_name, inside = (re.sub("%(.)", lambda m: m[1].replace("b", "0"), n) for n in names)
        owner = file if file_name == "." else file.source(name, file_name)
        found = owner.root.find(inside.encode(), name)
        if not (found and found.kind == "dataset"):
            raise file.missing_source(name, f"{owner.path}:{inside}")
        with reading(found.file.path, inside):
            source = h5d.open(found.file.id, found.path)
            source_shape, storage = source.shape or (), storage_of(found, inside, source, depth + 1)
        if storage.elsewhere == RAW_FILES:  # HDF5 would look in the current folder
            raise file.unreadable(name, f"takes its values from {RAW_FILES}")
        holes = storage.holes
        inherited += [(number, holes.pattern())] if holes and not holes.filled else []
        target = properties.get_virtual_vspace(number)
        if _is_unlimited(target):
            grows = True
            continue
        if not target.get_select_npoints():
            continue
        taken = properties.get_virtual_srcspace(number)
        if taken.get_select_type() == h5s.SEL_ALL:
            fits = math.prod(source_shape) >= target.get_select_npoints()
        else:
            last = taken.get_select_bounds()[1]
            fits = len(last) == len(source_shape) and all(map(int.__lt__, last, source_shape))
        if not fits:
            raise file.missing_source(name, f"a part of {owner.path}:{inside}")
        _add_selection(mapped, target)
    count = math.prod(shape) if grows else mapped.get_select_npoints()
    return (count, (mapped.encode(), inherited)) if inherited or count < math.prod(shape) else None


def _is_unlimited(space: Any) -> bool:
    if space.get_select_type() != h5s.SEL_HYPERSLABS or not space.is_regular_hyperslab():
        return False
    _, _, counts, blocks = space.get_regular_hyperslab()
    return h5s.UNLIMITED in (*counts, *blocks)


def _add_selection(union: Any, space: Any) -> None:
    if h5s.SEL_ALL in (space.get_select_type(), union.get_select_type()):
        union.select_all()
    elif union.get_select_type() == h5s.SEL_NONE:
        union.select_copy(space)
    else:
        union.modify_select(space, h5s.SELECT_OR)


def _check_raw_files(file: Hdf5File, name: str, properties: Any, declared: int) -> None:
    for number in range(properties.get_external_count()):
        file_name, offset, size = properties.get_external(number)
        path, needed = file.path.parent / os.fsdecode(file_name), min(size, declared)
        if needed and not (path.is_file() and path.stat().st_size >= offset + needed):
            raise file.missing_source(name, f"the end of {path}" if path.is_file() else str(path))
        declared -= needed
