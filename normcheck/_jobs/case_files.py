"""The specs and golden files that a target stands for, and whether those are up to date.

A golden file's header has the path and the hash of its spec, and of each file that the spec read.
It is stale once one of those has changed. Files that a run leaves out get a note.
"""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from normcheck._core.errors import NormcheckError, suggest
from normcheck._jobs.project import Project
from normcheck._spec.suites import file_hash, is_shipped, spec_files, spec_hash, spec_text
from normcheck._store.kinds import looks_golden
from normcheck._store.reader import CaseFile

if TYPE_CHECKING:
    from normcheck._spec.plan import Spec

GOLDEN_SUFFIXES = (".h5", ".hdf5")
_DEPTH = 3  # of the search for what is left out, as a target may be a whole checkout
_NAMED_FOLDERS = 3
_OP_KEY = re.compile(r"""(^|[{,-])\s*["']?op["']?\s*:""", re.MULTILINE)


def target_files(target: Path) -> list[Path]:
    if not target.exists():
        neighbours = map(str, target.parent.iterdir()) if target.parent.is_dir() else ()
        hint = suggest(str(target), neighbours)
        hint = hint if hint.startswith("Did") else "Check the path; suites are named with --suite."
        raise NormcheckError(f"{target}: no such file or folder. {hint}")
    if not target.is_dir():
        return [target]
    if not (files := files_in(target)):
        raise NormcheckError(
            f"{target} holds no golden file (.h5) and no spec (.yaml, .yml). "
            "Folders are not searched below their top."
        )
    return files


def files_in(folder: Path) -> list[Path]:
    golden = [path for path in _visible(folder) if path.suffix.lower() in GOLDEN_SUFFIXES]
    return sorted([*golden, *spec_files(folder)], key=lambda path: (path.stem, path.name))


def without_golden_files(project: Project, targets: Iterable[Path], refuse: bool) -> Iterator[str]:
    """A note on the project's specs for which no target stands."""
    stems = {path.stem for t in targets for path in (files_in(t) if t.is_dir() else [t])}
    missing = ", ".join(str(spec) for spec in spec_files(project.specs) if spec.stem not in stems)
    if missing and refuse:
        raise NormcheckError(
            f"{project.golden}/ is stale: there is no golden file for {missing}. Run `normcheck "
            f"generate`, or check the specs themselves with `normcheck verify {project.specs}`."
        )
    if missing:
        yield f"Left out, for want of a golden file: {missing}. Run `normcheck generate`."


def left_above(project: Project, config: Path) -> Iterator[str]:
    """A note on the cases of the project whose settings apply, if this one lies within it."""
    outer = Project(config.parent)
    if outer != project and outer.has_cases():
        yield (
            f"The cases beside {config} were left out, as {project.specs}/ or {project.golden}/ "
            f"makes a project of its own. Run from {outer.root}/ for those."
        )


def left_in_subfolders(targets: Iterable[Path], taken: Iterable[Path]) -> Iterator[str]:
    """A note on the user's own cases that lie below the top of the folders among `targets`."""
    real = {path.resolve() for path in taken}
    below = dict.fromkeys(folder for t in targets if t.is_dir() for folder in _below(t, _DEPTH))
    holding = (f"{folder}/" for folder in below if _holds_cases(folder, real))
    if left := list(islice(holding, _NAMED_FOLDERS + 1)):
        named = ", ".join(left[:_NAMED_FOLDERS]) + " and others" * (len(left) > _NAMED_FOLDERS)
        yield (
            f"The cases in {named} were left out, as folders are not searched below their top. "
            "Name each folder too, or move its files up."
        )


def _visible(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not path.name.startswith("."))


def _below(folder: Path, depth: int) -> Iterator[Path]:
    with suppress(OSError):
        for inner in filter(Path.is_dir, _visible(folder) if depth else ()):
            yield inner
            yield from _below(inner, depth - 1)


def _holds_cases(folder: Path, taken: set[Path]) -> bool:
    with suppress(OSError, NormcheckError):
        return any(path.resolve() not in taken and _is_own(path) for path in files_in(folder))
    return False


def _is_own(path: Path) -> bool:
    """Whether this is a golden file or a spec of the user's, and not any HDF5 or YAML."""
    with suppress(OSError, NormcheckError, UnicodeDecodeError):
        if path.suffix.lower() in GOLDEN_SUFFIXES:
            return looks_golden(path)
        return bool(_OP_KEY.search(spec_text(path.read_bytes()))) and not is_shipped(
            spec_hash(path)
        )
    return False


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
