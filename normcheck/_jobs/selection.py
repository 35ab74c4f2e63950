"""From targets, suites and filters to cases, for every command that takes them.

`select` loads the user's files and then the suites, which gives the *available* cases. The filters
and the shard narrow those to the *entries* that run. A filter never changes a case.
"""

import re
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from difflib import get_close_matches
from heapq import nlargest
from pathlib import Path
from typing import TypeAlias

from normcheck._core.dtypes import parse_dtype
from normcheck._core.errors import NormcheckError, some_of
from normcheck._core.layouts import meanings
from normcheck._core.limits import Limits
from normcheck._core.spellings import Pattern
from normcheck._jobs.case_files import Loader, left_in_subfolders
from normcheck._jobs.config import Project, find_project
from normcheck._jobs.entries import CaseEntry
from normcheck._jobs.settings import FILTERS, Settings, as_words, flag_of, from_flags, names_of
from normcheck._ops import get_op
from normcheck._spec.suites import Shipped, shipped_specs, spec_files

# Given the user's own cases and some ops, it says which of those no implementation has.
FindLacking: TypeAlias = Callable[[Sequence[CaseEntry], Sequence[str]], Collection[str]]

_WEIGHED_IDS = 200  # to weigh every id of a suite against a mistyped one would take seconds


@dataclass
class Selection:
    source: str  # which cases, in words
    available: list[CaseEntry] = field(default_factory=list)  # before any filter but --op
    inputs: list[Path] = field(default_factory=list)  # every file behind the cases
    notes: list[str] = field(default_factory=list)
    entries: list[CaseEntry] = field(default_factory=list)  # selected, in spec order
    other_shards: list[CaseEntry] = field(default_factory=list)  # selected, but for --shard
    named_ops: set[str] = field(default_factory=set)  # by --op
    is_standard: bool = False  # the standard suite is among the sources
    lacking_ops: list[str] = field(default_factory=list)  # of the suites, whose cases are left out


@contextmanager
def select(settings: Settings, find_lacking: FindLacking | None = None) -> Iterator[Selection]:
    """The cases that the settings select, at least one. They can be loaded inside the block."""
    targets, suites, project = settings.targets, settings.suite, find_project()
    if bare := not targets and not suites:
        targets, suites = ((project.golden,), ()) if _has_cases(project) else ((), ("standard",))
    words = [f"{target}/" if target.is_dir() else str(target) for target in targets]
    source = settings.source or ", ".join([*words, *(f"suite {name}" for name in suites)])
    with Loader(Limits.parse(settings.limit), settings.seed) as loader:
        has_golden = project.golden.resolve() in (target.resolve() for target in targets)
        # Unless the command line names it, the project's golden folder stands for all its specs.
        strict = bare or "targets" in settings.from_file
        loader.add_files(targets, spec_files(project.specs) if has_golden else [], strict)
        searched = (*targets, project.specs) if has_golden or bare else targets
        loader.notes += left_in_subfolders(searched, loader.inputs)
        outer = Project(settings.config.parent) if settings.config else project
        if bare and outer != project and _has_cases(outer):
            loader.notes.append(
                f"The cases beside {settings.config} were left out, as {project.specs}/ or "
                f"{project.golden}/ makes a project of its own. Run from {outer.root}/ for those."
            )
        selection = Selection(source, loader.entries, loader.inputs, loader.notes)
        selection.is_standard = "standard" in map(str.casefold, suites)
        if selection.is_standard:
            loader.add_standard_cases_of_defined_ops()
        selection.named_ops = _named_ops(settings, loader.entries)
        shipped = list(dict.fromkeys(spec for name in suites for spec in shipped_specs(name)))
        wanted = [spec for spec in shipped if _may_be_selected(spec, selection.named_ops, settings)]
        selection.lacking_ops = _add_suites(loader, wanted, find_lacking)
        for spec in shipped:
            if not loader.entries:  # the error for an empty selection gives an example of an id
                loader.add_shipped(spec)
        _narrow(selection, settings)
        yield selection


def _add_suites(
    loader: Loader, specs: Sequence[Shipped], find_lacking: FindLacking | None
) -> list[str]:
    """Add the shipped specs' cases, but for the ops that no kernel has. Returns those ops.

    Cases take time to draw, which is why that is asked first. If the kernels lack every op, all
    are drawn after all, so that the report can say why each was declined.
    """
    ops = list(dict.fromkeys(spec.op for spec in specs if spec.op))
    lacking = find_lacking(loader.entries, ops) if find_lacking and ops else ()
    left_out = [op for op in ops if op in lacking] if len(lacking) < len(ops) else []
    for spec in specs:
        if spec.op not in left_out:
            loader.add_shipped(spec)
    return left_out


def _has_cases(project: Project) -> bool:
    return project.golden.is_dir() or bool(spec_files(project.specs))


def _may_be_selected(spec: Shipped, named_ops: set[str], settings: Settings) -> bool:
    """Whether the filters may leave any case of a shipped spec, as far as its name tells."""
    if spec.op and named_ops:
        return spec.op in named_ops
    # A printed rerun has -k STEM/NAME, and the stem of a drawn spec ends with its op.
    stems = [pattern.partition("/") for pattern in settings.k]
    if spec.op and stems and all(slash and "*" not in stem for stem, slash, _ in stems):
        return any(spec.path.stem.endswith(stem) for stem, _, _ in stems)
    return True


def _named_ops(settings: Settings, entries: Iterable[CaseEntry]) -> set[str]:
    """The ops that --op names, in normcheck's spelling. The entries may define further ops."""
    known = {entry.op for entry in entries} if settings.op else ()
    return {op if op in known else get_op(op).name for op in settings.op}


def _narrow(selection: Selection, settings: Settings) -> None:
    """Set the entries that the filters and the shard leave. Raises if there are none."""
    ids = [entry.id for entry in selection.available]
    if unknown := min(set(settings.case).difference(ids), default=None):
        words = set(re.split(r"\W", unknown))
        alike = nlargest(_WEIGHED_IDS, ids, key=lambda id: len(words & set(re.split(r"\W", id))))
        near = get_close_matches(unknown, alike, n=1)
        hint = f"Did you mean '{near[0]}'?" if near else f"Ids look like {ids[0]}."
        raise NormcheckError(f"no case is selected by --case {unknown}. {hint}")
    chosen = selection.entries = filter_entries(selection.available, settings)
    if not chosen:
        given = " ".join(as_words(settings, names_of(FILTERS)))
        whose = " for the kernel's ops" if selection.lacking_ops else ""
        raise NormcheckError(
            f"no case is selected by {given}: none of the {len(ids):,}{whose} in "
            f"{selection.source} fits. Loosen the filters, or take other cases, such as "
            f"--suite standard; ids look like {ids[0]}."
        )
    selection.notes += _notes_on_filters(selection, settings)
    if settings.shard is not None:
        dealt = _ids_of_shard(chosen, settings.shard)
        selection.entries = [entry for entry in chosen if entry.id in dealt]
        selection.other_shards = [entry for entry in chosen if entry.id not in dealt]
        selection.source += f", shard {settings.shard}"


def filter_entries(entries: Sequence[CaseEntry], settings: Settings) -> list[CaseEntry]:
    """The entries that fit one value of each filter that is given, and no --skip."""
    ops, ids = _named_ops(settings, entries), set(settings.case)
    dtypes = {parse_dtype(dtype).name for dtype in settings.dtype}
    layouts = {name for spelling in settings.layout for name in meanings(spelling)}
    wanted = list(map(Pattern.containing, settings.k))
    skipped = list(map(Pattern.containing, settings.skip))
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


def _notes_on_filters(selection: Selection, settings: Settings) -> Iterator[str]:
    """Notes on values that do nothing, and on own cases that the TOML file's filters leave out."""
    chosen, available = selection.entries, selection.available
    for name in ("dtype", "layout", "k", "case"):  # an idle --op is worse: it is a problem
        values = getattr(settings, name)
        for value in values if len(values) > 1 else ():
            if not filter_entries(chosen, from_flags({name: value})):
                yield f"{flag_of(name)} {value} selects no case."
    # The ids of the ops that were left out beforehand are not known.
    for value in () if settings.op or selection.lacking_ops else settings.skip:
        if not filter_entries(available, Settings(k=(value,))):
            yield f"--skip {value} leaves out no case."
    if names := [name for name in names_of(FILTERS) if name in settings.from_file]:
        asked_for, kept = filter_entries(available, settings.without(*names)), set(chosen)
        if left := [entry.id for entry in asked_for if not entry.shipped and entry not in kept]:
            filters = " ".join(as_words(settings, names))
            yield f"{settings.config} has {filters}, which leaves out your case {some_of(left)}."


def _ids_of_shard(entries: Sequence[CaseEntry], shard: str) -> set[str]:
    """Deal out shard I/N. The N shards hold each case once, in equal numbers."""
    numbers = re.fullmatch(r"(\d{1,9})/(\d{1,9})", shard.strip())
    if not numbers or not 1 <= int(numbers[1]) <= int(numbers[2]):
        raise NormcheckError(f"--shard takes I/N with I from 1 to N, such as 2/4, not '{shard}'.")
    if int(numbers[1]) > len(entries):
        raise NormcheckError(
            f"shard {shard} is empty, as only {len(entries):,} cases are selected. "
            "Use fewer shards."
        )
    # Dealt in spec order, a matrix of two dtypes would give two shards one dtype each.
    shuffled = sorted((zlib.crc32(e.id.encode(errors="replace")), e.id) for e in entries)
    return {id for _, id in shuffled[int(numbers[1]) - 1 :: int(numbers[2])]}
