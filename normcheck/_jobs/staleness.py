"""Whether a golden file still says what its spec says."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from normcheck._core.errors import NormcheckError
from normcheck._spec.suites import file_hash, spec_hash
from normcheck._store.reader import CaseFile

if TYPE_CHECKING:
    from normcheck._spec.plan import Spec


def describe_origin(spec: "Spec", golden: Path, in_package: bool) -> dict[str, Any]:
    """A golden file's header. The path is relative, so that a checkout can move."""
    folder = os.path.realpath(golden.parent)
    real = Path(os.path.realpath(spec.path.parent), spec.path.name)
    path = None if in_package else _relative(real, folder).as_posix()
    header = {"stem": spec.stem, "path": path, "sha256": spec.sha256, "files": dict(spec.files)}
    return {**header, "drawn": True} if any(plan.drawn for plan in spec.cases) else header


def spec_of(golden: CaseFile) -> Path | None:
    """The spec that a golden file was made from, if it is there."""
    if golden.header["path"] is None:
        return None
    folder = os.path.realpath(golden.path.parent)
    spec = _relative(Path(folder, golden.header["path"]), os.curdir)
    return spec if spec.is_file() else None


def _relative(path: Path, start: str) -> Path:
    try:
        return Path(os.path.relpath(path, start))
    except ValueError:  # on Windows, from one drive to another
        return path


def files_of(golden: CaseFile, spec: Path) -> dict[Path, str]:
    """The files that the spec read, where they are now, with the hashes that they had."""
    return {spec.parent / name: sha256 for name, sha256 in golden.header["files"].items()}


def what_changed(golden: CaseFile, spec: Path) -> str | None:
    if spec_hash(spec) != golden.header["sha256"]:
        return f"{spec} has changed"
    for path, sha256 in files_of(golden, spec).items():
        if path.is_file() and file_hash(path) != sha256:
            return f"{path}, which {spec} reads, has changed"
    return None


def require_fresh(golden: CaseFile, spec: Path) -> None:
    if change := what_changed(golden, spec):
        raise NormcheckError(
            f"{golden.path} is stale: {change} since it was written. "
            f"Run `normcheck generate {spec} --out {golden.path.parent}`."
        )
