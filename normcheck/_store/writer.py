"""Writing golden and result files: the same bytes for the same contents, whole or not at all."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from h5py import h5f, h5g, h5p, h5t

from normcheck._core.atomic import writing
from normcheck._core.boxes import Box, Shape, Sliceable
from normcheck._core.case import Case, Slot
from normcheck._core.dtypes import Array
from normcheck._core.layouts import Layout
from normcheck._core.outputs import Output
from normcheck._store import INDEX, table
from normcheck._store.kinds import FORMAT, Kind
from normcheck._store.replacing import GOLDEN_FILE, RESULT_FILE, differ
from normcheck._store.safety import HDF5_ERRORS
from normcheck._store.table import Row
from normcheck._store.tensors import TensorWriter, set_attribute, write_plain
from normcheck._version import __version__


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
            self._tensors[name].write(box, values)

    def stored(self, name: str) -> Sliceable:
        """Return a tensor that has been written, to be read back box by box."""
        return self._tensors[name].stored

    def label(self, name: str, layout: Layout, shape: Shape) -> None:
        """Say, for any reader, in which layout a tensor of this logical shape was written."""
        dataset = self._tensors[name].stored.dataset
        with writing(self._path, HDF5_ERRORS):
            set_attribute(dataset, "layout", layout.name)
            if layout.block:
                set_attribute(dataset, "channels", shape[1])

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
        details["outputs"] = {slot.name: _describe(slot) for slot in outputs}
        self._records |= {name: tensor.record() for name, tensor in self._tensors.items()}
        details["tensors"] = self._records
        self._rows.append(table.make_row(self._case, status, inputs_sha256, details))
        self._tensors.clear()


class FileWriter:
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

    def _add_index(self, kind: Kind, header: Mapping[str, Any], spec_text: str) -> None:
        header_text = table.to_json(header)
        texts = [table.encode(text) for text in (kind, __version__, header_text, spec_text)]
        cases = table.encode_table(self._rows)
        index = self._add_group(self._file, INDEX)
        write_plain(index, "header", np.array(table.encode(header_text)))
        write_plain(index, "spec", np.array(table.encode(spec_text)))
        write_plain(index, "cases", cases)
        root = h5g.open(self._file, b"/")
        set_attribute(root, "normcheck", kind)
        set_attribute(root, "normcheck_version", __version__)
        set_attribute(root, "checksum", table.index_checksum(texts, cases))
        set_attribute(root, "format_version", FORMAT)


@contextmanager
def create(
    path: Path, kind: Kind, header: Mapping[str, Any], spec_text: str = ""
) -> Iterator[FileWriter]:
    """Write a new file of one case or more, which replaces `path` if the block ends well.

    A golden file that already holds the same is left alone, so that a checkout shows no change.
    """
    if kind == "golden":
        replacing = Output("--out", path, GOLDEN_FILE).replacing(partial(differ, path))
    else:
        replacing = Output("--results", path, RESULT_FILE).replacing()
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
