"""Writing golden and result files: the same bytes for the same contents, whole or not at all."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from h5py import h5a, h5f, h5g, h5l, h5o, h5p, h5s, h5t

from normcheck._arrays.hdf5_file import HDF5_ERRORS, reading
from normcheck._core.boxes import Box, Shape, Sliceable
from normcheck._core.case import Case, Slot
from normcheck._core.dtypes import Array
from normcheck._core.errors import NormcheckError
from normcheck._core.layouts import Layout
from normcheck._core.output_files import OutputFile, OutputKind, writing
from normcheck._store import FORMAT, INDEX, CaseFileKind, table
from normcheck._store.reader import CaseFile
from normcheck._store.table import Row
from normcheck._store.tensors import TensorWriter, new_dataset
from normcheck._version import __version__

_ROOT_ATTRIBUTES = {b"normcheck", b"normcheck_version", b"checksum", b"format_version"}
_TENSOR_ATTRIBUTES = {b"dtype", b"layout", b"channels"}


class CaseWriter:
    """Writes the group of one case."""

    def __init__(self, path: Path, case: Case, group: Any, rows: list[Row]) -> None:
        self._path, self._case, self._group, self._rows = path, case, group, rows
        self._tensors: dict[str, TensorWriter] = {}
        self._records: dict[str, Any] = {}  # of the tensors that are finished, or shared

    def write(self, name: str, dtype: str, shape: Shape, box: Box | None, values: Array) -> None:
        """Write a box of the tensor `name`, which the first call creates; all of it for None."""
        with writing(self._path, HDF5_ERRORS):
            if name not in self._tensors:
                self._tensors[name] = TensorWriter(self._path, self._group, name, dtype, shape)
                if dtype.startswith("float8"):  # which is stored as bytes
                    _set_attribute(self._tensors[name].dataset, "dtype", dtype)
            self._tensors[name].write(box, values)

    def stored(self, name: str) -> Sliceable:
        """Return a tensor that has been written, to be read back box by box."""
        return self._tensors[name].stored

    def label(self, name: str, layout: Layout, shape: Shape) -> None:
        """Say, for any reader, in which layout a tensor of this logical shape was written."""
        dataset = self._tensors[name].dataset
        with writing(self._path, HDF5_ERRORS):
            _set_attribute(dataset, "layout", layout.name)
            if layout.block:
                _set_attribute(dataset, "channels", shape[1])

    def share(self, other: "CaseWriter") -> None:
        """Give this case the tensors of a finished one, as further names of the same datasets."""
        with writing(self._path, HDF5_ERRORS):
            for name in other._records:
                self._group.links.create_hard(name.encode(), other._group, name.encode())
        self._records = other._records

    def checksum(self, name: str) -> str:
        return str((self._records.get(name) or self._tensors[name].record())["sha256"])

    def finish(
        self, status: str, inputs_sha256: str, outputs: Iterable[Slot], **details: Any
    ) -> None:
        """Add the case's row to the table, once all its tensors are written."""
        details["outputs"] = {slot.name: _describe(slot) for slot in outputs}
        self._records |= {name: tensor.record() for name, tensor in self._tensors.items()}
        details["tensors"] = self._records
        self._rows.append(table.make_row(self._case, status, inputs_sha256, details))
        self._tensors.clear()


class FileWriter:
    """Adds the cases to a new file, one after another. `create` makes one."""

    def __init__(self, path: Path, file: Any) -> None:
        self._path, self._file = path, file
        self._rows: list[Row] = []
        self._parents = {"": file}
        self._undated = h5p.create(h5p.GROUP_CREATE)
        self._undated.set_obj_track_times(False)
        self._utf8 = h5p.create(h5p.LINK_CREATE)
        self._utf8.set_char_encoding(h5t.CSET_UTF8)

    def add_case(self, case: Case) -> CaseWriter:
        *parents, leaf = table.group_names(case.id)
        parent = "".join(parents)
        with writing(self._path, HDF5_ERRORS):
            if parent not in self._parents:
                self._parents[parent] = self._add_group(self._file, parent)
            group = self._add_group(self._parents[parent], leaf)
        return CaseWriter(self._path, case, group, self._rows)

    def _add_group(self, parent: Any, name: str) -> Any:
        return h5g.create(parent, table.encode(name), lcpl=self._utf8, gcpl=self._undated)

    def _add_index(self, kind: CaseFileKind, header: Mapping[str, Any], spec_text: str) -> None:
        texts = table.encode(table.to_json(header)), table.encode(spec_text)
        cases = table.encode_table(self._rows)
        index = self._add_group(self._file, INDEX)
        arrays = {"header": np.array(texts[0]), "spec": np.array(texts[1]), "cases": cases}
        for name, array in arrays.items():
            stored = h5t.py_create(array.dtype)
            new_dataset(index, name, stored, array.shape).write(h5s.ALL, h5s.ALL, array, stored)
        root = h5g.open(self._file, b"/")
        _set_attribute(root, "normcheck", kind)
        _set_attribute(root, "normcheck_version", __version__)
        _set_attribute(root, "checksum", table.index_checksum(kind, __version__, *texts, cases))
        _set_attribute(root, "format_version", FORMAT)


@contextmanager
def create(
    path: Path, kind: CaseFileKind, header: Mapping[str, Any], spec_text: str = ""
) -> Iterator[FileWriter]:
    """Write a new file of one case or more, which replaces `path` if the block ends well.

    A golden file that already holds the same is left alone, so that a checkout shows no change.
    """
    if kind == "golden":
        replacing = OutputFile("--out", path, GOLDEN_FILE).replacing(partial(_differ, path))
    else:
        replacing = OutputFile("--results", path, RESULT_FILE).replacing()
    with replacing as temporary:
        with writing(path, HDF5_ERRORS):
            file = _create(temporary)
        try:
            writer = FileWriter(path, file)
            yield writer
            with writing(path, HDF5_ERRORS):
                writer._add_index(kind, header, spec_text)
                h5f.flush(file)
                file.close()
        except BaseException:
            with suppress(*HDF5_ERRORS):
                file.close()
            raise


def _create(path: Path) -> Any:
    access = h5p.create(h5p.FILE_ACCESS)
    # The oldest format whose metadata have checksums, and the newest that every tool reads.
    access.set_libver_bounds(h5f.LIBVER_V18, h5f.LIBVER_V18)
    # No other process knows of this file yet, and some file systems cannot lock.
    access.set_file_locking(False, True)
    access.set_fclose_degree(h5f.CLOSE_STRONG)
    # With either buffer, a full disk shows only on closing a dataset, and crashes the process.
    access.set_sieve_buf_size(0)
    access.set_cache(0, 0, 0, 1.0)
    # Space that is reserved and left unused has no checksum.
    access.set_meta_block_size(0)
    creation = h5p.create(h5p.FILE_CREATE)
    creation.set_obj_track_times(False)
    return h5f.create(os.fsencode(path), h5f.ACC_TRUNC, fcpl=creation, fapl=access)


def _describe(slot: Slot) -> dict[str, Any]:
    return {"dtype": slot.judged.dtype.name, "shape": slot.shape, "layout": slot.layout.stored}


def _set_attribute(owner: Any, name: str, value: str | int) -> None:
    # Strings of variable length live in a heap that has no checksum.
    array = np.array(value.encode()) if isinstance(value, str) else np.array(value, "<i8")
    scalar = h5s.create(h5s.SCALAR)
    h5a.create(owner, name.encode(), h5t.py_create(array.dtype), scalar).write(array)


def _differ(old: Path, new: Path) -> bool:
    """Whether two files hold different things, whichever versions of normcheck wrote them.

    A row has the checksum of each of its tensors, so no tensor needs to be read.
    """
    try:
        with CaseFile(old) as first, CaseFile(new) as second:
            return (first.header, first.rows) != (second.header, second.rows)
    except NormcheckError:
        return True


def _is_untouched(kind: CaseFileKind, path: Path) -> bool:
    """Whether nothing in the file was changed, which its checksums show, or added to it."""
    try:
        with CaseFile(path) as file, reading(path):
            if file.kind != kind or _has_additions(file):
                return False
            for row in file.rows:
                file.tensors(row)
    except NormcheckError:
        return False
    return True


def _has_additions(file: CaseFile) -> bool:
    """Whether the file has an object or an attribute that normcheck does not write."""
    attributes = {".": _ROOT_ATTRIBUTES}  # that each object may have, by its path
    attributes |= {INDEX + name: set() for name in ("", "/header", "/spec", "/cases")}
    for row in file.rows:
        groups = table.group_names(row.id)
        case = "/".join(groups)
        attributes |= {groups[0]: set(), case: set()}
        attributes |= {f"{case}/{name}": _TENSOR_ATTRIBUTES for name in row.details["tensors"]}

    # The visit only takes notes. h5py turns an error in its callback into a SystemError.
    link_types = {b".": h5l.TYPE_HARD}
    file.id.links.visit(lambda path, link: link_types.update({path: link.type}), info=True)
    for path, link_type in link_types.items():
        allowed = attributes.get(table.decode(path))
        if allowed is None or link_type != h5l.TYPE_HARD:
            return True
        found: set[bytes] = set()
        h5a.iterate(h5o.open(file.id, path), found.add)
        if not found <= allowed:
            return True
    return False


GOLDEN_FILE = OutputKind("a golden file", partial(_is_untouched, "golden"))
RESULT_FILE = OutputKind("a result file", partial(_is_untouched, "results"))
