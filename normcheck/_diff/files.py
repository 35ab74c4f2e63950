"""From two files to one report: opening them, planning the tasks, and saying what was left out."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from normcheck._arrays.nodes import FileNode
from normcheck._arrays.sources import open_source
from normcheck._core.errors import NormcheckError, some_of
from normcheck._diff.by_path import PathPairing
from normcheck._diff.options import DiffOptions, FilePart
from normcheck._diff.pairs import DiffTask
from normcheck._diff.path_filter import PathFilter
from normcheck._diff.results import (
    DIFFERENCES,
    ComparedFile,
    DiffReport,
    FileKind,
    Rule,
    TensorDiff,
    Verdict,
)
from normcheck._diff.running import TaskResults, run_tasks
from normcheck._diff.sharing import ALONE, Advance, WorkShare
from normcheck._reports.text import count
from normcheck._store import INDEX

if TYPE_CHECKING:
    from normcheck._diff.by_case import OwnFile

Progress: TypeAlias = Callable[[int], AbstractContextManager[Advance]]  # given the tasks' number
Cases: TypeAlias = dict[str, dict[str, set[Verdict]]]  # the verdicts of outputs, by op and case

_NAMES_IN_A_HINT = 3
_WHOLE_NAMES = "It must match whole names; * is a wildcard."


class OpenFile:
    """One side of a comparison: an open file, and the object in it that is meant."""

    def __init__(self, operand: FilePart, stack: ExitStack, follows: bool) -> None:
        self.path, self.root = operand.path, operand.inside
        kind: FileKind = "plain"
        self.own: OwnFile | None = None
        self.survives_fork = True
        self.is_nameless = self.path.suffix.lower() == ".npy"  # its one array has no name
        self._source = open_source(self.path, stack, follows)
        if file := self._source.file:
            from normcheck._store.kinds import kind_of

            self.survives_fork = file.survives_fork
            kind = kind_of(self.path, file.file) or "plain"
        if kind != "plain":
            from normcheck._diff import by_case

            self.own = stack.enter_context(by_case.OwnFile(self.path))
        if self.is_nameless and not self.root:
            self.root = f"/{self.path.stem}"
        if self.root and not self._source.kind_at(self.root):
            raise NormcheckError(f"{self.path} has no '{self.root}'. {self._offer(self.root)}")
        origin = self.own.header.get("implementation", "") if self.own else ""
        self.described = ComparedFile(str(operand), kind, origin)

    @property
    def root_kind(self) -> str | None:
        return self._source.kind_at(self.root) if self.root else "group"

    def shown(self, prefix: str) -> Callable[[str], str]:
        """Return a function from this file's names to the report's, whose root is `prefix`."""
        return lambda name: prefix + name[len(self.root or "") :]

    def nodes(
        self, prefix: str, paths: PathFilter, aliases: Mapping[str, str]
    ) -> dict[str, FileNode]:
        """Find the nodes below the root, by their names in the report. The patterns see those."""
        shown = self.shown(prefix)

        def excludes(name: str) -> bool:
            is_index = self.own is not None and name == f"/{INDEX}"
            return is_index or paths.excludes(aliases.get(name) or shown(name))

        found = self._source.nodes(self.root or "", excludes)
        # The root of a golden or result file has the format's own attributes.
        kept = (name for name in found if name or not self.own)
        return {aliases.get(name) or shown(name): found[name] for name in kept}

    def choose_partner(self, other: "OpenFile") -> None:
        """Choose the dataset for `other`'s one array: its namesake here, or else the only one."""
        if other.root and self._source.kind_at(other.root) not in (None, "group"):
            self.root = other.root
        elif len(names := self._datasets()) == 1:
            self.root = names[0]
        else:
            raise NormcheckError(
                f"{other.described.path} is one array, and {self.path} has none named "
                f"'{other.root}'. {self._offer(other.root or '')}"
            )

    def _datasets(self) -> list[str]:
        found = self._source.nodes("", lambda name: name == f"/{INDEX}")
        return sorted(name for name, node in found.items() if node.kind == "dataset")

    def _offer(self, wanted: str) -> str:
        from difflib import get_close_matches

        names = get_close_matches(wanted, self._datasets(), _NAMES_IN_A_HINT, cutoff=0)
        examples = " or ".join(f"{self.path}:{name}" for name in names)
        return f"Name one that it has, such as {examples}." if names else "It holds no dataset."


def align(a: OpenFile, b: OpenFile) -> str:
    """Settle which object of each file is meant. Return the name that both have in the report."""
    for file, other in ((a, b), (b, a)):
        if file.root is None and other.root_kind == "dataset":
            file.choose_partner(other)
    if {a.root_kind, b.root_kind} == {"dataset", "group"}:
        raise NormcheckError(
            f"{a.described.path} is a {a.root_kind}, and {b.described.path} is a {b.root_kind}. "
            "Name two datasets, or two groups."
        )
    return (b.root if a.is_nameless and not b.is_nameless else a.root) or ""


@dataclass(frozen=True)
class _Plan:
    """What is to be compared, and what is known before that."""

    tasks: list[DiffTask]
    by_case: bool = False
    # For two result files: the cases whose status changed, and what only one of the runs had.
    statuses: tuple[TensorDiff, ...] = ()
    apart: tuple[tuple[str, ...], tuple[str, ...]] = ((), ())


def compare_files(
    a: FilePart,
    b: FilePart,
    options: DiffOptions,
    progress: Progress = lambda _: nullcontext(ALONE.advance),
    pictures: bool = False,
    may_fork: bool = False,
) -> DiffReport:
    """Compare two files. With `pictures`, the worst pairs are drawn for a page."""
    paths = PathFilter(options.include, options.exclude)
    with ExitStack() as stack:
        first, second = (OpenFile(operand, stack, options.follow_links) for operand in (a, b))
        plan = _plan(first, second, paths, options)
        are_runs = plan.by_case and first.described.kind == second.described.kind == "results"
        if options.fail_worse and not are_runs:
            raise NormcheckError(
                "--fail-worse needs two whole files of `verify --results`, which hold each "
                "case's error. For other files, give --atol, --rtol or --ulp."
            )
        with progress(len(plan.tasks)) as advance:
            share = WorkShare(advance, may_fork and first.survives_fork and second.survives_fork)
            found = run_tasks(plan.tasks, paths, options, share, pictures)
    rule: Rule = "exact" if options.exact else "flags" if options.tolerance else "zero"
    if options.by_bound and (found.stored or plan.by_case):
        rule = "stored"
    cases: Cases = defaultdict(lambda: defaultdict(set))
    for (number, _), entry in found.entries:
        if (task := plan.tasks[number]).case and not entry.is_attribute:
            cases[task.op][task.case].add(entry.verdict)
    differing = {c for op in cases.values() for c in op if not op[c].isdisjoint(DIFFERENCES)}
    entries = [entry for _, entry in found.entries if options.attrs or not entry.is_attribute]
    # A changed status needs an entry of its own only where no output of that case differs.
    entries += [entry for entry in plan.statuses if entry.name not in differing]
    entries.sort(key=lambda entry: entry.severity, reverse=True)
    return DiffReport(
        a=replace(first.described, apart=plan.apart[0]),
        b=replace(second.described, apart=plan.apart[1]),
        rule=rule,
        tolerance=options.tolerance,
        entries=tuple(entries),
        changes=tuple(sorted((c for _, c in found.changes), key=lambda c: c.size, reverse=True)),
        problems=tuple(find_problems(found, entries, cases, options)),
        pictures={name: picture for _, name, picture in found.pictures if picture},
        attributes=tuple(e for _, e in found.entries if e.is_attribute and e.is_difference),
        is_with_itself=a.inside == b.inside and a.path.samefile(b.path),
        notes=tuple(notes_on_patterns(found, options)),
        fail_worse=options.fail_worse,
    )


def _plan(a: OpenFile, b: OpenFile, paths: PathFilter, options: DiffOptions) -> _Plan:
    """Pair two whole files of our own by case, and anything else by path.

    If one side is a file of our own, its outputs then get the allowed errors that it holds.
    """
    prefix = align(a, b)
    if a.own and b.own and not (a.root or b.root):
        return _plan_cases(a.own, b.own, paths, options)
    if not (own := b.own or a.own):
        first, second = a.nodes(prefix, paths, {}), b.nodes(prefix, paths, {})
        return _Plan(PathPairing(first, second, paths, options).tasks())
    from normcheck._diff.by_case import golden_aliases, with_stored_bounds

    own_side, other_side = (b, a) if b.own else (a, b)
    theirs = other_side.nodes(prefix, paths, {})
    ours = own_side.nodes(prefix, paths, golden_aliases(own, theirs, own_side.shown(prefix)))
    first, second = (theirs, ours) if b.own else (ours, theirs)
    tasks = PathPairing(first, second, paths, options).tasks()
    return _Plan(with_stored_bounds(tasks, own, ours, own_side is b, options))


def _plan_cases(a: "OwnFile", b: "OwnFile", paths: PathFilter, options: DiffOptions) -> _Plan:
    from normcheck._diff.by_case import CasePairing
    from normcheck._diff.changes import changed_statuses, tell_apart

    pairing = CasePairing(a, b, paths, options)
    if not a.kind == b.kind == "results":
        return _Plan(pairing.tasks(), by_case=True)
    return _Plan(pairing.tasks(), True, tuple(changed_statuses(pairing.matches)), tell_apart(a, b))


def find_problems(
    found: TaskResults, entries: Sequence[TensorDiff], cases: Cases, options: DiffOptions
) -> Iterator[str]:
    """Say why less was compared than it would seem."""
    if not options.allow_unwritten:
        yield from _unwritten(found)
    if skipped := sum(entry.verdict == "skipped" for entry in entries):
        yield (
            f"the values of {count(skipped, 'object')} are in other files, and were not compared. "
            "Pass --follow-links, or leave them out with --exclude."
        )
    for text in options.include:
        if ("--include", text) not in found.filter_use.matched:
            yield f"--include '{text}' matches nothing. {_WHOLE_NAMES}"
    if not entries:
        cause = "the patterns leave" if options.include or options.exclude else "the files hold"
        yield f"nothing was compared: {cause} no dataset."
    elif all(entry.verdict == "unsupported" for entry in entries):
        yield "nothing was compared: every case is unsupported on both sides."
    yield from _undecided(cases)


def notes_on_patterns(found: TaskResults, options: DiffOptions) -> Iterator[str]:
    """Say where a pattern took less than its user may think."""
    use = found.filter_use
    for flag, texts in (("--include", options.include), ("--exclude", options.exclude)):
        for text in texts:
            if paths := use.nearly.get((flag, text)):
                yield (
                    f"{flag} '{text}' does not take {some_of(sorted(paths), _NAMES_IN_A_HINT)}, "
                    "as a dot does not end a name. Use * for the rest, as in '*.bias' or 'conv1.*'."
                )
            elif flag == "--exclude" and (flag, text) not in use.matched:
                yield f"--exclude '{text}' left nothing out. {_WHOLE_NAMES}"


def _unwritten(found: TaskResults) -> Iterator[str]:
    names: dict[Path, list[str]] = defaultdict(list)
    for _, holed in found.unwritten:
        if holed.passes_for_zeros:
            names[holed.path].append(holed.name)
    for path, (first, *others) in names.items():
        more = f" and of {len(others):,} more" if others else ""
        yield (
            f"{path}: all or part of '{first}'{more} was never written, and reads as zeros. "
            "If that is meant, pass --allow-unwritten."
        )


def _undecided(cases: Cases) -> Iterator[str]:
    for op, verdicts in cases.items():
        ran = [found for found in verdicts.values() if found != {"unsupported"}]
        if ran and all("inconclusive" in found for found in ran):
            yield (
                f"{op}: in every case, the allowed errors are too wide to mean anything. "
                "Give --atol, --rtol or --ulp, or add a case that is conclusive."
            )
