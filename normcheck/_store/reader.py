"""Reading golden and result files. Nothing is handed on before its checksum holds."""

import json
import math
from collections.abc import Container
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from h5py import h5d, h5g, h5i, h5l

from normcheck._arrays.damage import damaged
from normcheck._arrays.hdf5_file import Hdf5File, Place, reading
from normcheck._arrays.hdf5_storage import storage_of
from normcheck._arrays.nodes import Element, FileTensor
from normcheck._core.boxes import LazyTensor, Shape, Sliceable, whole
from normcheck._core.case import CaseData, StoredBound
from normcheck._core.dtypes import DTYPES
from normcheck._core.errors import NormcheckError
from normcheck._core.layouts import Layout
from normcheck._core.limits import count_unwritten
from normcheck._core.machine import map_in_threads
from normcheck._store import FORMAT, INDEX, LARGE_TENSOR, CaseFileKind, is_marked_as_ours, table
from normcheck._store.table import Row
from normcheck._store.tensors import HASHED_AT_ONCE, checksum, in_boxes, read_whole


@dataclass(slots=True)
class StoredOutput(FileTensor):
    """A golden file's expected output or a result file's actual one, in logical order.

    Its `element` is that of the case's output, though a golden file's values are float64.
    """

    allowed: Sliceable | None = None  # derived, in a golden file; in force, in a result file
    is_conclusive: bool = True  # whether those allowed errors mean anything
    literal: Sliceable | None = None  # the spec's own answer, in a golden file
    is_misshapen: bool = False  # the kernel got the shape wrong, so the values are as returned


@cache
def output_element(dtype: str) -> Element:
    known = DTYPES.get(dtype)
    return Element(dtype, "number", known if known and not known.is_integer else None)


class CaseFile(Hdf5File):
    """An open golden or result file. Opening reads the table of cases and no tensor."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._sound: set[tuple[str, str]] = set()  # the large tensors whose checksums have held
        try:
            with reading(path, INDEX):
                self._groups = {"": h5g.open(self.id, b"/")}
                self.kind = self._read_kind()
                self.version = _root_attribute(self, "normcheck_version")
                self.header, self.rows = self._read_index()
        except BaseException:
            self.close()
            raise

    def __reduce__(self) -> tuple[Any, ...]:
        return CaseFile, (self.path,)

    def tensors(self, row: Row, names: Container[str] | None = None) -> dict[str, Sliceable]:
        """Read and check a case's datasets, or those named. A large one is read again on demand."""
        *stem, leaf = table.group_names(row.id)
        with reading(self.path, row.id):
            records, group = row.details["tensors"], self._group("".join(stem))
            case = self._link(group, table.encode(leaf), row.id)
            tensors = {
                name: self._tensor(group, case + b"/" + name.encode(), f"{row.id}/{name}", record)
                for name, record in records.items()
                if names is None or name in names
            }
        self._check(row, tensors)
        return tensors

    def data(self, row: Row) -> CaseData:
        """Read a case of a golden file, with its inputs and its stored bound."""
        tensors = self.tensors(row)
        with reading(self.path, row.id):
            case, outputs = row.case, row.details["outputs"]
            literals = {name: tensors.get(f"literal.{name}") for name in outputs}
            return CaseData(
                case,
                {name: tensors[name] for name in case.inputs},
                {name: v[whole(v.shape)] for name, v in literals.items() if v is not None},
                StoredBound(
                    {name: tensors[f"expected.{name}"] for name in outputs},
                    {name: tensors[f"allowed.{name}"] for name in outputs},
                    conclusive=row.status == "conclusive",
                ),
            )

    def outputs(self, row: Row, with_allowed: bool = True) -> dict[str, StoredOutput]:
        """Read the outputs that a case has. Those of a golden file always have allowed errors."""
        is_golden, details = self.kind == "golden", row.details
        tensors = self.tensors(row, None if is_golden or with_allowed else details["outputs"])
        outputs = {}
        for name, slot in details["outputs"].items():
            layout = Layout.restore(*slot["layout"])
            if is_golden:
                element = output_element(slot["dtype"])
                output = StoredOutput(tensors[f"expected.{name}"], element, axes=layout.axes)
            elif name in tensors:
                dtype = details["tensors"][name]["dtype"]
                output = _returned(tensors[name], dtype, layout, tuple(slot["shape"]))
            else:
                continue
            output.allowed = None if output.is_misshapen else tensors.get(f"allowed.{name}")
            output.is_conclusive = row.status != "inconclusive"
            output.literal = tensors.get(f"literal.{name}")
            outputs[name] = output
        return outputs

    def _check(self, row: Row, tensors: dict[str, Sliceable]) -> None:
        """Check small tensors whenever they are read, and large ones the first time."""
        records = row.details["tensors"]
        sums = {name: checksum(t) for name, t in tensors.items() if isinstance(t, np.ndarray)}
        large = [n for n in tensors if n not in sums and (row.id, n) not in self._sound]
        if large:
            found = map_in_threads(checksum, [tensors[name] for name in large], HASHED_AT_ONCE)
            sums.update(zip(large, found, strict=True))
        for name, sha256 in sums.items():
            if sha256 != records[name]["sha256"]:
                raise damaged(self.path, f"'{row.id}/{name}' does not match its checksum")
        self._sound.update((row.id, name) for name in large)

    def _tensor(self, group: Any, link: bytes, where: str, record: dict[str, Any]) -> Sliceable:
        dataset = self._dataset(group, link, where)
        dtype, shape = record["dtype"], tuple(record["shape"])
        if math.prod(shape) <= LARGE_TENSOR:
            return read_whole(dataset, dtype, shape)
        if dataset.shape != shape:
            raise damaged(self.path, f"'{where}' has the shape {dataset.shape}, not {shape}")
        return in_boxes(self.path, where, dataset, dtype, shape)

    def _dataset(self, group: Any, link: bytes, where: str) -> Any:
        """Open a dataset, unless some of its values are not to be had from this file."""
        dataset = h5d.open(group, self._link(group, link, where))
        if dataset.get_offset() is None:  # as it is no plain run of bytes
            storage = storage_of(Place("dataset", self, h5i.get_name(dataset)), where, dataset)
            if storage.elsewhere:
                raise self._elsewhere(where, storage.elsewhere)
            if storage.holes:
                count_unwritten(self.path, where, storage.holes.declared, storage.holes.written)
        return dataset

    def _group(self, name: str) -> Any:
        """Open a group of the root. It stays open, as that shortens the paths of its cases."""
        if name not in self._groups:
            root = self._groups[""]
            self._groups[name] = h5g.open(root, self._link(root, table.encode(name), name))
        return self._groups[name]

    def _link(self, group: Any, link: bytes, where: str) -> bytes:
        """Return `link`, unless it leads nowhere or out of the file. A hard link never does."""
        if group.links.get_info(link).type == h5l.TYPE_HARD:
            return link
        found = self.root.find(h5i.get_name(group) + b"/" + link, where)
        if not found or found.kind == "link to nothing":
            raise damaged(self.path, f"'{where}' is a link to nothing")
        if found.kind == "external link":
            raise self._elsewhere(where, "an external link")
        return link

    def _elsewhere(self, name: str, what: str) -> NormcheckError:
        return NormcheckError(
            f"{self.path}: '{name}' is {what}, so its values come from somewhere else and may be "
            "missing unnoticed. Store the values in the file itself."
        )

    def _read_kind(self) -> CaseFileKind:
        if not is_marked_as_ours(self.file):
            raise NormcheckError(
                f"{self.path} is an HDF5 file, but normcheck did not write it. "
                "`normcheck generate` writes golden files; `normcheck diff` reads any."
            )
        if "format_version" not in self.file.attrs:
            raise damaged(self.path, "it has no format version, so it was never finished")
        if (version := int(self.file.attrs["format_version"])) > FORMAT:
            raise NormcheckError(
                f"{self.path} has the newer format version {version}, and this normcheck reads up "
                f"to {FORMAT}. Upgrade normcheck, or write the file again with this one."
            )
        kind = _root_attribute(self, "normcheck")
        if version < 1 or kind not in ("golden", "results"):
            raise damaged(self.path, "its format version or its kind is unknown")
        return "golden" if kind == "golden" else "results"

    def _read_index(self) -> tuple[dict[str, Any], list[Row]]:
        header, spec, cases = (
            h5py.Dataset(self._dataset(self._group(INDEX), name.encode(), f"{INDEX}/{name}"))[()]
            for name in ("header", "spec", "cases")
        )
        found = table.index_checksum(self.kind, self.version, bytes(header), bytes(spec), cases)
        if found != _root_attribute(self, "checksum"):
            raise damaged(self.path, "its table of cases does not match its checksum")
        return json.loads(bytes(header)), table.decode_table(cases)


def _returned(stored: Sliceable, dtype: str, layout: Layout, shape: Shape) -> StoredOutput:
    """Give what a kernel returned in logical order, and in a type that NumPy computes with."""
    values, element = stored, output_element(dtype)
    if element.precision and not element.precision.is_native:
        values = LazyTensor(stored.shape, lambda box: stored[box].astype(np.float32))
    if stored.shape != layout.physical_shape(shape):
        return StoredOutput(values, element, is_misshapen=True)
    if not layout.is_default:
        values = LazyTensor(shape, partial(layout.unpack, values, shape))
    return StoredOutput(values, element, layout, layout.steps)


def looks_golden(path: Path) -> bool:
    """Whether a file calls itself a golden file, or may be one that is damaged or not fetched."""
    try:
        with Hdf5File(path) as file, reading(path):
            return "normcheck" in file.file.attrs and _root_attribute(file, "normcheck") == "golden"
    except NormcheckError:
        return True


def _root_attribute(file: Hdf5File, name: str) -> str:
    value = file.file.attrs[name]
    return value if isinstance(value, str) else table.decode(bytes(np.bytes_(value)))
