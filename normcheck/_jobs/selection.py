"""From targets, suites and filters to cases, for every command that takes them.

`select` loads the user's files and then the suites, which gives the *available* cases. The filters
and the shard narrow those to the *entries* that run. A filter never changes a case.
"""

import os
import re
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from heapq import nlargest
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from normcheck._core.dtypes import parse_dtype
from normcheck._core.errors import NormcheckError, some_of, suggest
from normcheck._core.layouts import meanings
from normcheck._core.limits import Limits
from normcheck._core.patterns import Pattern
from normcheck._jobs.case_files import (
    GOLDEN_SUFFIXES,
    files_of,
    left_above,
    left_in_subfolders,
    require_fresh,
    spec_of,
    target_files,
    without_golden_files,
)
from normcheck._jobs.entries import CaseEntry, GoldenEntry, SpecEntry
from normcheck._jobs.project import find_project
from normcheck._jobs.settings import FILTERS, Settings, as_words, flag_of, from_flags, names_of
from normcheck._ops import all_ops, get_op
from normcheck._spec.suites import (
    Shipped,
    is_shipped,
    require_unique_stems,
    shipped_specs,
    spec_files,
    spec_hash,
)
from normcheck._store.reader import CaseFile
from normcheck._version import __version__

if TYPE_CHECKING:
    from normcheck._spec.plan import Spec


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
    lacking_ops: list[str] = field(default_factory=list)  # of the suites, whose cases are left out


# Given the user's own cases and some ops, it says which of those no implementation has.
FindLacking: TypeAlias = Callable[[Sequence[CaseEntry], Sequence[str]], Collection[str]]


@contextmanager
def select(settings: Settings, find_lacking: FindLacking | None = None) -> Iterator[Selection]:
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
        selection.is_standard = "standard" in map(str.casefold, suites)
        if selection.is_standard:
            loader.add_standard_cases_of_defined_ops()
        shipped = list(dict.fromkeys(spec for name in suites for spec in shipped_specs(name)))
        selection.named_ops = named_ops(settings, selection.available)
        wanted = [spec for spec in shipped if _may_be_selected(spec, selection, settings)]
        ops = list(dict.fromkeys(spec.op for spec in wanted if spec.op))
        if find_lacking and ops:
            lacking = find_lacking(selection.available, ops)
            selection.lacking_ops = [op for op in ops if op in lacking and len(lacking) < len(ops)]
        for spec in wanted:
            if spec.op not in selection.lacking_ops:
                loader.add_shipped(spec)
        # The error for an empty selection gives an example of an id.
        for spec in shipped:
            if not selection.available:
                loader.add_shipped(spec)
        _narrow(selection, settings)
        selection.notes += _filtered_out_by_the_file(selection, settings)
        yield selection


def _may_be_selected(spec: Shipped, selection: Selection, settings: Settings) -> bool:
    """Whether the filters could select any of a spec's cases, which take time to draw."""
    if not spec.op:
        return True
    if settings.op:
        return spec.op in selection.named_ops
    # A printed rerun has -k STEM/NAME, and the stem of a drawn spec ends with its op.
    stems = [pattern.partition("/") for pattern in settings.k]
    if settings.k and all(slash and "*" not in stem for stem, slash, _ in stems):
        return any(spec.path.stem.endswith(stem) for stem, _, _ in stems)
    return True


def _without_repeats(paths: Iterable[Path]) -> list[Path]:
    return list({(os.path.realpath(path), path.name): path for path in paths}.values())


class _Loader:
    """Adds the cases of files and suites to a selection, and refuses two that share an id."""

    def __init__(
        self, selection: Selection, limits: Limits, seed: int | None, stack: ExitStack
    ) -> None:
        self.selection, self.limits, self.seed, self.stack = selection, limits, seed, stack
        self.stems: dict[str, Path] = {}  # the first file with each
        self.ids: dict[str, Path] = {}  # the file that has each
        self.loaded: set[tuple[str, str]] = set()  # each spec's stem and hash
        self.specs: dict[str, Path] = {}  # by hash: those behind the user's own cases

    def add(self, path: Path, specs: Path | None, strict: bool) -> None:
        """Add a spec or a golden file.

        A golden file must be up to date with the spec that it was made from. If it differs from
        the spec of its name in the folder `specs`, that is an error when `strict`, or else a note.
        """
        if not _is_hdf5(path):
            self.add_spec(path)
            return
        golden = self.stack.enter_context(CaseFile(path))
        if golden.kind != "golden":
            raise NormcheckError(
                f"{path} is a result file, which holds no inputs. Give a golden file or a spec, "
                "or compare it with `normcheck diff`."
            )
        origin = spec_of(golden)
        namesakes = [spec for spec in spec_files(specs) if spec.stem == path.stem] if specs else []
        sources = _without_repeats([*filter(None, [origin]), *(namesakes if strict else ())])
        self.selection.inputs.append(path)
        for spec in sources:
            require_fresh(golden, spec)
            self.specs[golden.header["sha256"]] = spec
            self.selection.inputs += [spec, *files_of(golden, spec)]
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

    def add_spec(self, path: Path) -> None:
        from normcheck._spec.loader import load_spec

        spec = load_spec(path, self.limits, self.seed)
        self.specs[spec.sha256] = path
        self._add_read(spec, in_suite=False)

    def add_standard_cases_of_defined_ops(self) -> None:
        from normcheck._spec.loader import load_spec

        available = self.selection.available
        defining = dict.fromkeys(e.spec_sha256 for e in available if e.op not in all_ops())
        for path in (self.specs[sha256] for sha256 in defining if sha256 in self.specs):
            spec = load_spec(path, self.limits, self.seed, as_standard=True)
            # Several specs may define one op.
            done = {entry.op for entry in available if entry.shipped}
            plans = (plan for plan in spec.cases if plan.case.op not in done)
            available += [SpecEntry(plan, spec.sha256, shipped=True) for plan in plans]

    def add_shipped(self, shipped: Shipped) -> None:
        from normcheck._spec.loader import load_shipped

        self._add_read(load_shipped(shipped, self.limits, self.seed), in_suite=True)

    def _add_read(self, spec: "Spec", in_suite: bool) -> None:
        path = spec.path
        self.selection.inputs += [path, *(path.parent / name for name in spec.files)]
        shipped = in_suite or is_shipped(spec.sha256)
        self.selection.notes += () if shipped else spec.notes
        entries = [SpecEntry(p, spec.sha256, shipped or bool(p.drawn)) for p in spec.cases]
        self._extend(path, spec.stem, spec.sha256, entries, in_suite)

    def _add_golden(self, golden: CaseFile) -> None:
        stem, sha256 = golden.header["stem"], golden.header["sha256"]
        # A suite's file has no path of a spec, whichever release wrote it.
        shipped = golden.header["path"] is None or is_shipped(sha256)
        has_drawn = golden.header.get("drawn", False)
        entries = [
            GoldenEntry(golden, row, shipped or bool(has_drawn and row.case.suite))
            for row in golden.rows
        ]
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
    """Notes on the values of filters that select nothing, which others beside them would hide."""
    for name in ("dtype", "layout", "k", "case"):  # an idle op is worse, and `coverage` reports it
        values = getattr(settings, name)
        for value in values:
            if len(values) > 1 and not filter_entries(chosen, from_flags({name: value})):
                yield f"{flag_of(name)} {value} selects no case."
    for value in () if settings.op else settings.skip:  # with --op, other ops' ids are not known
        if not filter_entries(available, from_flags({"k": value})):
            yield f"--skip {value} leaves out no case."


def _require_ids(available: Sequence[CaseEntry], settings: Settings) -> None:
    """Refuse a --case that is no case's id, and suggest the nearest."""
    ids = [entry.id for entry in available]
    if unknown := min(set(settings.case).difference(ids), default=None):
        # Weighing every id of a suite would take seconds.
        words = set(re.split(r"\W", unknown))
        near = nlargest(200, ids, key=lambda id: len(words.intersection(re.split(r"\W", id))))
        hint = suggest(unknown, near)
        hint = hint if hint.startswith("Did") else f"Ids look like {ids[0]}."
        raise NormcheckError(f"no case is selected by --case {unknown}. {hint}")


def _filtered_out_by_the_file(selection: Selection, settings: Settings) -> Iterator[str]:
    """A note on the user's own cases that a filter in the TOML file leaves out."""
    if not (names := [name for name in names_of(FILTERS) if name in settings.from_file]):
        return
    kept = {entry.id for entry in (*selection.entries, *selection.other_shards)}
    asked_for = filter_entries(selection.available, settings.without(*names))
    if left := [entry.id for entry in asked_for if not entry.shipped and entry.id not in kept]:
        filters = " ".join(as_words(settings, names))
        yield f"{settings.config} has {filters}, which leaves out your case {some_of(left)}."


def _narrow(selection: Selection, settings: Settings) -> None:
    """Set the entries that the filters and the shard leave. Raises if there are none."""
    _require_ids(selection.available, settings)
    chosen = filter_entries(selection.available, settings)
    if not chosen:
        given = " ".join(as_words(settings, names_of(FILTERS)))
        example = selection.available[0].id
        raise NormcheckError(
            f"no case is selected by {given}: none of the {len(selection.available):,} in "
            f"{selection.source} fits. Loosen the filters, or take other cases, such as "
            f"--suite standard; ids look like {example}."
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


def named_ops(settings: Settings, entries: Iterable[CaseEntry]) -> set[str]:
    """The ops that --op names, in normcheck's spelling. The entries may define further ops."""
    known = {entry.op for entry in entries} if settings.op else ()
    return {op if op in known else get_op(op).name for op in settings.op}


def filter_entries(entries: Sequence[CaseEntry], settings: Settings) -> list[CaseEntry]:
    """The entries that fit one value of each filter that is given, and no --skip."""
    ops = named_ops(settings, entries)
    dtypes = {parse_dtype(dtype).name for dtype in settings.dtype}
    layouts = {name for spelling in settings.layout for name in meanings(spelling)}
    wanted, skipped = (
        [Pattern.containing(text) for text in texts] for texts in (settings.k, settings.skip)
    )
    ids = set(settings.case)
    if settings.max_elements is not None and settings.max_elements < 1:
        raise NormcheckError(f"--max-elements takes 1 or more, not {settings.max_elements}.")
    return [
        entry
        for entry in entries
        if (not ops or entry.op in ops)
        and (not dtypes or entry.dtype in dtypes)
        and (not layouts or entry.layout in layouts)
        and (not wanted or any(pattern.matches(entry.id) for pattern in wanted))
        and (not ids or entry.id in ids)
        and (settings.max_elements is None or entry.elements <= settings.max_elements)
        and not any(pattern.matches(entry.id) for pattern in skipped)
    ]


def take_shard(entries: Sequence[CaseEntry], shard: str) -> list[CaseEntry]:
    """Shard I/N, in spec order. The N shards hold each case once, in equal numbers."""
    numbers = re.fullmatch(r"(\d{1,9})/(\d{1,9})", shard.strip())
    if not numbers or not 1 <= int(numbers[1]) <= int(numbers[2]):
        raise NormcheckError(f"--shard takes I/N with I from 1 to N, such as 2/4, not '{shard}'.")
    # Dealt in spec order, a matrix of two dtypes would give two shards one dtype each.
    shuffled = sorted((entry.id for entry in entries), key=lambda id: (_scramble(id), id))
    dealt = set(shuffled[int(numbers[1]) - 1 :: int(numbers[2])])
    return [entry for entry in entries if entry.id in dealt]


def _scramble(case_id: str) -> int:
    return zlib.crc32(case_id.encode(errors="replace"))
