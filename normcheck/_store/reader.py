"""Reading golden and result files. Nothing is handed on before its checksum holds."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

import h5py
from h5py import h5a, h5d, h5l, h5o

from normcheck._core.boxes import Lazy, Sliceable, whole
from normcheck._core.case import CaseData, StoredBound
from normcheck._core.errors import NormcheckError
from normcheck._core.layouts import Layout
from normcheck._store import INDEX, table
from normcheck._store.kinds import Kind, kind_of, root_attribute
from normcheck._store.safety import check_dataset, damaged, follow, open_hdf5, reading
from normcheck._store.table import Row
from normcheck._store.tensors import checksums, open_tensor

_ROOT_ATTRIBUTES = {b"normcheck", b"normcheck_version", b"checksum", b"format_version"}
_TENSOR_ATTRIBUTES = {b"dtype", b"layout", b"channels"}


@dataclass
class StoredOutput:
    """A golden file's expected output or a result file's actual one, in logical order."""

    values: Sliceable  # as returned, if the kernel got the shape wrong
    dtype: str  # of the case's output; a golden file's values are float64
    layout: Layout | None  # in which the kernel returns it; None if it got the shape wrong
    allowed: Sliceable | None  # derived, in a golden file; in force, in a result file
    literal: Sliceable | None  # the spec's own answer, in a golden file


class CaseFile:
    """An open golden or result file. Opening reads the table of cases and no tensor."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = open_hdf5(path)
        self._parents: dict[str, Any] = {}
        try:
            kind = kind_of(path, self._file)
            if kind is None:
                raise NormcheckError(
                    f"{path} is an HDF5 file, but normcheck did not write it. "
                    "`normcheck generate` writes golden files; `normcheck diff` reads any."
                )
            self.kind: Kind = kind
            with reading(path, INDEX):
                self.header, self.rows = self._read_index()
                self.version = table.decode(root_attribute(self._file, "normcheck_version"))
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return CaseFile, (self.path,)

    def close(self) -> None:
        self._file.close()

    def tensors(self, row: Row, names: Iterable[str] | None = None) -> dict[str, Sliceable]:
        """Read and check a case's datasets, or those named. A large one is read again on demand."""
        *parents, leaf = table.group_names(row.id)
        with reading(self.path, row.id):
            records = row.details["tensors"]
            parent = self._parent("/".join(parents))
            case = self._link_within_file(row.id, parent, table.encode(leaf))
            tensors = {}
            for name in records if names is None else names:
                where, link = f"{row.id}/{name}", case + b"/" + name.encode()
                dataset = h5d.open(parent, self._link_within_file(where, parent, link))
                tensors[name] = open_tensor(self.path, where, dataset, records[name])
        for name, sha256 in zip(tensors, checksums([*tensors.values()]), strict=True):
            if sha256 != records[name]["sha256"]:
                raise damaged(self.path, f"'{row.id}/{name}' does not match its checksum")
        return tensors

    def _link_within_file(self, name: str, group: Any, link: bytes) -> bytes:
        """Refuse a link into another file. Only one that is not a hard link needs following."""
        if group.links.get_info(link).type != h5l.TYPE_HARD:
            follow(self.path, name, group, link)
        return link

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
        wanted = None
        if self.kind == "results" and not with_allowed:
            wanted = [name for name in row.details["tensors"] if not name.startswith("allowed.")]
        tensors = self.tensors(row, wanted)
        outputs = {}
        for name, slot in row.details["outputs"].items():
            values = tensors.get(f"expected.{name}" if self.kind == "golden" else name)
            if values is None:
                continue
            layout, shape = Layout.restore(*slot["layout"]), tuple(slot["shape"])
            dtype, fits = slot["dtype"], True
            if self.kind == "results":
                dtype = row.details["tensors"][name]["dtype"]
                fits = values.shape == layout.physical_shape(shape)
                if fits and not layout.is_default:
                    values = Lazy(shape, partial(layout.unpack, values, shape))
            allowed, literal = tensors.get(f"allowed.{name}"), tensors.get(f"literal.{name}")
            outputs[name] = StoredOutput(values, dtype, layout if fits else None, allowed, literal)
        return outputs

    def has_additions(self) -> bool:
        """Whether the file has an object or an attribute that normcheck does not write."""
        attributes = {b".": _ROOT_ATTRIBUTES}  # that each object may have, by its path
        for name in ("", "/header", "/spec", "/cases"):
            attributes[table.encode(INDEX + name)] = set()
        with reading(self.path):
            for row in self.rows:
                groups = list(map(table.encode, table.group_names(row.id)))
                case = b"/".join(groups)
                attributes |= {groups[0]: set(), case: set()}
                for name in row.details["tensors"]:
                    attributes[b"/".join([case, name.encode()])] = _TENSOR_ATTRIBUTES

            def addition(path: bytes, link: Any = None) -> bool | None:
                if path not in attributes or (link and link.type != h5l.TYPE_HARD):
                    return True
                found: set[bytes] = set()
                h5a.iterate(h5o.open(self._file.id, path), found.add)
                return None if found <= attributes[path] else True

            return bool(addition(b".") or self._file.id.links.visit(addition, info=True))

    def _read_index(self) -> tuple[dict[str, Any], list[Row]]:
        header, spec, cases = (self._read_whole(name) for name in ("header", "spec", "cases"))
        names = ("normcheck", "normcheck_version")
        texts = [*(root_attribute(self._file, name) for name in names), bytes(header), bytes(spec)]
        if table.index_checksum(texts, cases).encode() != root_attribute(self._file, "checksum"):
            raise damaged(self.path, "its table of cases does not match its checksum")
        return json.loads(bytes(header)), table.decode_table(cases)

    def _read_whole(self, name: str) -> Any:
        where = f"{INDEX}/{name}"
        dataset = follow(self.path, where, self._file.id, where.encode())
        if not isinstance(dataset, h5d.DatasetID):
            raise damaged(self.path, f"'{where}' is not a dataset")
        check_dataset(self.path, where, dataset)
        return h5py.Dataset(dataset)[()]

    def _parent(self, name: str) -> Any:
        if name not in self._parents:
            self._parents[name] = follow(self.path, name, self._file.id, table.encode(name))
        return self._parents[name]
