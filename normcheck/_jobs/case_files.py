"""From files and suites to cases. Each is taken once, and what is left out gets a note."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from difflib import get_close_matches
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from normcheck._core.errors import NormcheckError
from normcheck._core.limits import Limits
from normcheck._jobs.entries import CaseEntry, planned_entry
from normcheck._ops import all_ops
from normcheck._spec.suites import (
    Shipped,
    is_shipped,
    require_unique_stems,
    spec_files,
    spec_hash,
    spec_text,
)
from normcheck._version import __version__

if TYPE_CHECKING:
    from normcheck._spec.plan import Spec

GOLDEN_SUFFIXES = (".h5", ".hdf5")
_DEPTH = 3  # of the search for what is left out, as a target may be a whole checkout
_NAMED_FOLDERS = 3
_OP_KEY = re.compile(r"""(^|[{,-])\s*["']?op["']?\s*:""", re.MULTILINE)


class Loader(ExitStack):
    """Gathers the cases of files and suites. Golden files stay open until it is closed.

    The readers of YAML and of HDF5 are imported on use, as most runs need only one of them.
    """

    def __init__(self, limits: Limits, seed: int | None) -> None:
        super().__init__()
        self.entries: list[CaseEntry] = []
        self.inputs: list[Path] = []  # every file behind the cases
        self.notes: list[str] = []
        self._limits, self._seed = limits, seed
        self._stems: dict[str, Path] = {}  # the first file with each
        self._ids: dict[str, Path] = {}  # the file that has each
        self._loaded: set[tuple[str, str]] = set()  # each spec's stem and hash
        self._specs: dict[str, Path] = {}  # by hash: those behind the user's own cases

    def add_files(self, paths: Sequence[Path], due: Sequence[Path], strict: bool) -> None:
        """Add the specs and golden files among `paths`, which may be folders of them.

        The specs that are `due` are not loaded, but each should have a golden file of its name
        among those, made from it. If not, that is an error when `strict`, and otherwise a note.
        """
        stems = {file.stem for p in paths for file in (_files_in(p) if p.is_dir() else [p])}
        if missing := ", ".join(str(spec) for spec in due if spec.stem not in stems):
            if strict:
                raise NormcheckError(
                    f"there is no golden file for {missing}, so the others are stale. Run "
                    f"`normcheck generate`, or check the specs themselves with `normcheck verify "
                    f"{due[0].parent}`."
                )
            self.notes.append(
                f"Left out, for want of a golden file: {missing}. Run `normcheck generate`."
            )
        for path in _without_repeats(file for given in paths for file in target_files(given)):
            if _is_hdf5(path):
                self._add_golden(path, [spec for spec in due if spec.stem == path.stem], strict)
            else:
                self._add_spec(path)

    def add_shipped(self, shipped: Shipped) -> None:
        from normcheck._spec.loader import load_shipped

        self._add_planned(load_shipped(shipped, self._limits, self._seed), in_suite=True)

    def add_standard_cases_of_defined_ops(self) -> None:
        """Draw the standard suite's cases for the ops that the user's specs define."""
        defining = dict.fromkeys(e.spec_sha256 for e in self.entries if e.op not in all_ops())
        for path in (self._specs[sha256] for sha256 in defining if sha256 in self._specs):
            spec = self._read(path, as_standard=True)
            done = {entry.op for entry in self.entries if entry.shipped}  # by another spec
            plans = (plan for plan in spec.cases if plan.case.op not in done)
            self.entries += [planned_entry(plan, spec.sha256, shipped=True) for plan in plans]

    def _read(self, path: Path, as_standard: bool = False) -> "Spec":
        from normcheck._spec.loader import load_spec

        return load_spec(path, self._limits, self._seed, as_standard=as_standard)

    def _add_spec(self, path: Path) -> None:
        spec = self._read(path)
        self._specs[spec.sha256] = path
        self._add_planned(spec, in_suite=False)

    def _add_planned(self, spec: "Spec", in_suite: bool) -> None:
        self.inputs += [spec.path, *(spec.path.parent / name for name in spec.files)]
        shipped = in_suite or is_shipped(spec.sha256)
        self.notes += () if shipped else spec.notes
        entries = [planned_entry(p, spec.sha256, shipped or bool(p.drawn)) for p in spec.cases]
        self._extend(spec.path, (spec.stem, spec.sha256), entries, in_suite)

    def _add_golden(self, path: Path, namesakes: list[Path], strict: bool) -> None:
        """Add a golden file's cases, unless it is stale. `namesakes` are due specs of its stem."""
        from normcheck._jobs.golden import entries_of, spec_of, what_changed
        from normcheck._store.reader import CaseFile

        golden = self.enter_context(CaseFile(path))
        if golden.kind != "golden":
            raise NormcheckError(
                f"{path} is a result file, which holds no inputs. Give a golden file or a spec, "
                "or compare it with `normcheck diff`."
            )
        self.inputs.append(path)
        sha256 = golden.header["sha256"]
        sources = _without_repeats(filter(None, [spec_of(golden), *(namesakes if strict else ())]))
        for spec in sources:
            if change := what_changed(golden, spec):
                raise NormcheckError(
                    f"{path} is stale: {change} since it was written. "
                    f"Run `normcheck generate {spec} --out {path.parent}`."
                )
            self._specs[sha256] = spec
            self.inputs += [spec, *(spec.parent / name for name in golden.header["files"])]
        others = (spec for spec in namesakes if spec_hash(spec) != sha256)
        self.notes += (f"{path} was made from another spec than {spec}." for spec in others)
        if self._seed is None:
            self._extend(path, (golden.header["stem"], sha256), list(entries_of(golden)), False)
            if golden.version != __version__:
                self.notes.append(
                    f"{path} holds the bounds of normcheck {golden.version}; "
                    f"generate it again for those of {__version__}."
                )
        elif sources:
            self._add_spec(sources[0])
        else:
            raise NormcheckError(
                f"--seed needs the spec of {path}, which holds the data of one seed only. "
                "Give the spec or the suite as the target."
            )

    def _extend(
        self, path: Path, spec: tuple[str, str], entries: list[CaseEntry], in_suite: bool
    ) -> None:
        """Add a file's cases, unless they are there already. `spec` is their stem and hash.

        They are if the file was named twice, or if a spec comes with its own golden file or with
        its suite. Any other two files with one stem are refused, as their ids would clash.
        """
        first = path if in_suite else self._stems.setdefault(path.stem.casefold(), path)
        is_the_same_or_its_other_form = first is not path and (
            first.samefile(path) or _is_hdf5(first) != _is_hdf5(path)
        )
        if spec in self._loaded and (in_suite or is_the_same_or_its_other_form):
            return
        self._loaded.add(spec)
        require_unique_stems([first, path])
        for entry in entries:
            if (other := self._ids.setdefault(entry.id, path)) != path:
                raise NormcheckError(
                    f"{other} and {path} both have a case with the id {entry.id}. "
                    "Rename your spec, or check the two in separate runs."
                )
        self.entries += entries


def target_files(target: Path) -> list[Path]:
    """The file that a target is, or the golden files and specs at the top of that folder."""
    if not target.exists():
        neighbours = list(map(str, target.parent.iterdir())) if target.parent.is_dir() else []
        near = get_close_matches(str(target), neighbours, n=1)
        hint = f"Did you mean '{near[0]}'?" if near else "Suites are named with --suite."
        raise NormcheckError(f"{target}: no such file or folder. {hint}")
    if not target.is_dir():
        return [target]
    if not (files := _files_in(target)):
        raise NormcheckError(
            f"{target} holds no golden file (.h5) and no spec (.yaml, .yml). "
            "Folders are not searched below their top."
        )
    return files


def _files_in(folder: Path) -> list[Path]:
    golden = [path for path in _visible(folder) if path.suffix.lower() in GOLDEN_SUFFIXES]
    return sorted([*golden, *spec_files(folder)], key=lambda path: (path.stem, path.name))


def _visible(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not path.name.startswith("."))


def _without_repeats(paths: Iterable[Path]) -> list[Path]:
    return list({(os.path.realpath(path), path.name): path for path in paths}.values())


def _is_hdf5(path: Path) -> bool:
    if path.suffix.lower() in GOLDEN_SUFFIXES:
        return True
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) == b"\x89HDF"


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


def _below(folder: Path, depth: int) -> Iterator[Path]:
    with suppress(OSError):
        for inner in filter(Path.is_dir, _visible(folder) if depth else ()):
            yield inner
            yield from _below(inner, depth - 1)


def _holds_cases(folder: Path, taken: set[Path]) -> bool:
    with suppress(OSError, NormcheckError):
        return any(path.resolve() not in taken and _is_own(path) for path in _files_in(folder))
    return False


def _is_own(path: Path) -> bool:
    """Whether this is a golden file or a spec of the user's, and not any HDF5 or YAML."""
    from normcheck._store.reader import looks_golden

    with suppress(OSError, NormcheckError, UnicodeDecodeError):
        if path.suffix.lower() in GOLDEN_SUFFIXES:
            return looks_golden(path)
        has_op = _OP_KEY.search(spec_text(path.read_bytes()))
        return bool(has_op) and not is_shipped(spec_hash(path))
    return False
