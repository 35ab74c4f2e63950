"""A golden file's cases, and its tie to the spec that it was made from.

Its header has the path and the hash of that spec, and of each file that the spec read. It is stale
once one of those has changed.
"""

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from normcheck._bounds.error_model import REVISION
from normcheck._core.boxes import Sliceable
from normcheck._core.case import Case, CaseData
from normcheck._jobs.entries import CaseEntry
from normcheck._ops import op_for
from normcheck._spec.suites import file_hash, is_shipped, spec_hash
from normcheck._store.reader import CaseFile
from normcheck._store.table import Row, hash_inputs
from normcheck._store.tensors import checksum

if TYPE_CHECKING:
    from normcheck._spec.plan import Spec


def entries_of(golden: CaseFile) -> Iterator[CaseEntry]:
    header = golden.header
    # A suite's file has no path of a spec, whichever release wrote it.
    is_of_a_suite = header["path"] is None or is_shipped(header["sha256"])
    for row in golden.rows:
        yield CaseEntry(
            *(row.id, row.op, row.dtype, row.layout, row.elements),
            source=row,
            load=partial(_load, golden, row),
            shipped=is_of_a_suite or bool(header.get("drawn") and row.case.suite),
            spec_sha256=header["sha256"],
            inputs_sha256=row.inputs_sha256,
        )


def _load(golden: CaseFile, row: Row) -> CaseData:
    data = golden.data(row)
    # Another release's bound may fail a sound kernel, or pass a fault, that this one does not.
    return data if golden.header.get("bound") == REVISION else replace(data, stored=None)


def hash_own_inputs(case: Case, checksum_of: Callable[[str], str]) -> str:
    """Hash a case without its `offered` inputs, whose last bits may differ between machines."""
    names = (t.name for t in op_for(case).inputs if t.name in case.inputs and not t.offered)
    return hash_inputs(case, {name: checksum_of(name) for name in names})


def hash_tensors(case: Case, inputs: Mapping[str, Sliceable]) -> str:
    return hash_own_inputs(case, lambda name: checksum(inputs[name]))


def describe_origin(spec: "Spec", golden: Path, in_package: bool) -> dict[str, Any]:
    """A golden file's header. The path is relative, so that a checkout can move."""
    real = Path(os.path.realpath(spec.path.parent), spec.path.name)
    path = None if in_package else _relative(real, os.path.realpath(golden.parent)).as_posix()
    header = {"stem": spec.stem, "path": path, "sha256": spec.sha256, "files": dict(spec.files)}
    return {**header, "drawn": True} if any(plan.drawn for plan in spec.cases) else header


def spec_of(golden: CaseFile) -> Path | None:
    """The spec that a golden file was made from, if it is there."""
    if golden.header["path"] is None:
        return None
    spec = _relative(Path(os.path.realpath(golden.path.parent), golden.header["path"]), os.curdir)
    return spec if spec.is_file() else None


def _relative(path: Path, start: str) -> Path:
    try:
        return Path(os.path.relpath(path, start))
    except ValueError:  # on Windows, from one drive to another
        return path


def what_changed(golden: CaseFile, spec: Path) -> str | None:
    if spec_hash(spec) != golden.header["sha256"]:
        return f"{spec} has changed"
    for name, sha256 in golden.header["files"].items():
        if (path := spec.parent / name).is_file() and file_hash(path) != sha256:
            return f"{path}, which {spec} reads, has changed"
    return None
