"""From targets, suites and filters to cases, for every command that takes them."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from heapq import nlargest
from pathlib import Path

from normcheck._core.errors import NormcheckError, some_of, suggest
from normcheck._core.limits import Limits
from normcheck._jobs import staleness
from normcheck._jobs.entries import CaseEntry, GoldenEntry, SpecEntry
from normcheck._jobs.filters import filter_entries, named_ops, take_shard
from normcheck._jobs.project import find_project
from normcheck._jobs.settings import FILTERS, Settings, as_words, flag_of, from_flags, names_of
from normcheck._jobs.targets import (
    GOLDEN_SUFFIXES,
    left_above,
    left_in_subfolders,
    target_files,
    without_golden_files,
)
from normcheck._ops import all_ops
from normcheck._spec.suites import (
    is_shipped,
    op_of,
    require_unique_stems,
    spec_files,
    spec_hash,
    suite_paths,
)
from normcheck._store.reader import CaseFile
from normcheck._version import __version__


@dataclass
class Selection:
    source: str  # which cases, in words
    entries: list[CaseEntry] = field(default_factory=list)  # selected, in spec order
    other_shards: list[CaseEntry] = field(default_factory=list)  # selected, but for --shard
    available: list[CaseEntry] = field(default_factory=list)  # before any filter but --op
    inputs: list[Path] = field(default_factory=list)  # every file behind the cases
    notes: list[str] = field(default_factory=list)
    named_ops: set[str] = field(default_factory=set)  # by --op
    is_standard: bool = False  # the standard suite is among the sources


@contextmanager
def select(settings: Settings) -> Iterator[Selection]:
    """The cases that the settings select, at least one. They can be loaded inside the block."""
    targets, suites, project = settings.targets, settings.suite, find_project()
    bare = not targets and not suites
    if bare and project.has_cases():
        targets = (project.golden,)
    elif bare:
        suites = ("standard",)
    words = [f"{target}/" if target.is_dir() else str(target) for target in targets]
    selection = Selection(", ".join([*words, *(f"suite {name}" for name in suites)]))
    with ExitStack() as stack:
        loader = _Loader(selection, Limits.parse(settings.limit), settings.seed, stack)
        has_golden = project.golden.resolve() in (target.resolve() for target in targets)
        # Unless the command line names it, the project's golden folder stands for all its specs.
        strict = bare or "targets" in settings.from_file
        if has_golden:
            selection.notes += without_golden_files(project, targets, refuse=strict)
        for path in _without_repeats(path for target in targets for path in target_files(target)):
            loader.add(path, project.specs if has_golden else None, strict)
        searched = (*targets, project.specs) if has_golden or bare else targets
        selection.notes += left_in_subfolders(searched, selection.inputs)
        if bare and settings.config:
            selection.notes += left_above(project, settings.config)
        shipped = _without_repeats(path for name in suites for path in suite_paths(name))
        selection.named_ops = named_ops(settings, selection.available)
        unwanted = all_ops().keys() - selection.named_ops if settings.op else ()
        for path in [path for path in shipped if op_of(path) not in unwanted] or shipped:
            loader.add_spec(path, in_suite=True)
        selection.is_standard = "standard" in map(str.casefold, suites)
        _narrow(selection, settings)
        selection.notes += _filtered_out_by_the_file(selection, settings)
        yield selection


def _without_repeats(paths: Iterable[Path]) -> list[Path]:
    return list({(os.path.realpath(path), path.name): path for path in paths}.values())


class _Loader:
    def __init__(
        self, selection: Selection, limits: Limits, seed: int | None, stack: ExitStack
    ) -> None:
        self.selection, self.limits, self.seed, self.stack = selection, limits, seed, stack
        self.stems: dict[str, Path] = {}
        self.ids: dict[str, Path] = {}
        self.loaded: set[tuple[str, str]] = set()

    def add(self, path: Path, specs: Path | None, strict: bool) -> None:
        """Add a file of either kind. A golden file should also fit its namesake in `specs`."""
        if not _is_hdf5(path):
            self.add_spec(path)
            return
        golden = self.stack.enter_context(CaseFile(path))
        if golden.kind != "golden":
            raise NormcheckError(
                f"{path} is a result file, which holds no inputs. Give a golden file or a spec, "
                "or compare it with `normcheck diff`."
            )
        origin = staleness.spec_of(golden)
        namesakes = [spec for spec in spec_files(specs) if spec.stem == path.stem] if specs else []
        sources = _without_repeats([*filter(None, [origin]), *(namesakes if strict else ())])
        self.selection.inputs.append(path)
        for spec in sources:
            staleness.require_fresh(golden, spec)
            self.selection.inputs += [spec, *staleness.files_of(golden, spec)]
        for spec in namesakes:
            if spec_hash(spec) != golden.header["sha256"]:
                self.selection.notes.append(f"{path} was made from another spec than {spec}.")
        if self.seed is None:
            self._add_golden(golden)
        elif sources:
            self.add_spec(sources[0])
        else:
            raise NormcheckError(
                f"--seed needs the spec of {path}, which holds the data of one seed only. "
                "Give the spec or the suite as the target."
            )

    def add_spec(self, path: Path, in_suite: bool = False) -> None:
        from normcheck._spec.loader import load_spec

        spec = load_spec(path, self.limits, self.seed, trusted=in_suite and self.limits == Limits())
        self.selection.inputs += [path, *(path.parent / name for name in spec.files)]
        shipped = in_suite or is_shipped(spec.sha256)
        self.selection.notes += () if shipped else spec.notes
        entries = [SpecEntry(plan, spec.sha256, shipped) for plan in spec.cases]
        self._extend(path, spec.stem, spec.sha256, entries, in_suite)

    def _add_golden(self, golden: CaseFile) -> None:
        stem, sha256 = golden.header["stem"], golden.header["sha256"]
        shipped = is_shipped(sha256)
        entries = [GoldenEntry(golden, row, shipped) for row in golden.rows]
        self._extend(golden.path, stem, sha256, entries, in_suite=False)
        if golden.version != __version__:
            self.selection.notes.append(
                f"{golden.path} holds the bounds of normcheck {golden.version}; "
                f"generate it again for those of {__version__}."
            )

    def _extend(
        self, path: Path, stem: str, sha256: str, entries: Sequence[CaseEntry], in_suite: bool
    ) -> None:
        if (stem, sha256) in self.loaded and (in_suite or self._is_twin(path)):
            return
        self.loaded.add((stem, sha256))
        if not in_suite:
            require_unique_stems([self.stems.setdefault(path.stem.casefold(), path), path])
        for entry in entries:
            if (other := self.ids.setdefault(entry.id, path)) != path:
                raise NormcheckError(
                    f"{other} and {path} both have a case with the id {entry.id}. "
                    "Rename your spec, or check the two in separate runs."
                )
        self.selection.available += entries

    def _is_twin(self, path: Path) -> bool:
        """Whether the earlier file of this stem is the same, or its spec or its golden file."""
        earlier = self.stems.get(path.stem.casefold())
        return earlier is not None and (
            earlier.samefile(path) or _is_hdf5(earlier) != _is_hdf5(path)
        )


def _is_hdf5(path: Path) -> bool:
    if path.suffix.lower() in GOLDEN_SUFFIXES:
        return True
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) == b"\x89HDF"


def _idle_filters(
    chosen: Sequence[CaseEntry], available: Sequence[CaseEntry], settings: Settings
) -> Iterator[str]:
    """Beside a value that selects cases, a mistyped one would go unnoticed."""
    for name in ("dtype", "layout", "k", "case"):  # an idle op is worse, and `coverage` reports it
        values = getattr(settings, name)
        for value in values:
            if len(values) > 1 and not filter_entries(chosen, from_flags({name: value})):
                yield f"{flag_of(name)} {value} selects no case."
    for value in () if settings.op else settings.skip:  # with --op, other ops' ids are not known
        if not filter_entries(available, from_flags({"k": value})):
            yield f"--skip {value} leaves out no case."


def _require_ids(available: Sequence[CaseEntry], settings: Settings) -> None:
    """Unlike a pattern, an exact id says that there is such a case."""
    ids = [entry.id for entry in available]
    if unknown := min(set(settings.case).difference(ids), default=None):
        # Weighing every id of a suite would take seconds.
        words = set(re.split(r"\W", unknown))
        near = nlargest(200, ids, key=lambda id: len(words.intersection(re.split(r"\W", id))))
        hint = suggest(unknown, near)
        hint = hint if hint.startswith("Did") else f"Ids look like {ids[0]}."
        raise NormcheckError(f"no case is selected by --case {unknown}. {hint}")


def _filtered_out_by_the_file(selection: Selection, settings: Settings) -> Iterator[str]:
    """Who adds a case may not think of the filters in the TOML file."""
    if not (names := [name for name in names_of(FILTERS) if name in settings.from_file]):
        return
    kept = {entry.id for entry in (*selection.entries, *selection.other_shards)}
    asked_for = filter_entries(selection.available, settings.without(*names))
    if left := [entry.id for entry in asked_for if not entry.shipped and entry.id not in kept]:
        filters = " ".join(as_words(settings, names))
        yield f"{settings.config} has {filters}, which leaves out your case {some_of(left)}."


def _narrow(selection: Selection, settings: Settings) -> None:
    _require_ids(selection.available, settings)
    chosen = filter_entries(selection.available, settings)
    if not chosen:
        given = " ".join(as_words(settings, names_of(FILTERS)))
        example = selection.available[0].id
        raise NormcheckError(
            f"no case is selected by {given}: none of the {len(selection.available):,} in "
            f"{selection.source} fits. Loosen the filters; ids look like {example}."
        )
    selection.entries = chosen
    selection.notes += _idle_filters(chosen, selection.available, settings)
    if settings.shard is not None:
        selection.entries = take_shard(chosen, settings.shard)
        selection.source += f", shard {settings.shard}"
        if not selection.entries:
            raise NormcheckError(
                f"shard {settings.shard} is empty, as only {len(chosen):,} cases are selected. "
                "Use fewer shards."
            )
        mine = {entry.id for entry in selection.entries}
        selection.other_shards = [entry for entry in chosen if entry.id not in mine]
