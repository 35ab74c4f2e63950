"""From two files to one report: opening them, running the tasks, and saying what was left out."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from difflib import get_close_matches
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from normcheck._arrays.array_files import is_array_file, walk_of_arrays
from normcheck._arrays.damage import guarded
from normcheck._arrays.nodes import FileNode
from normcheck._core.errors import NormcheckError
from normcheck._core.limits import count_unwritten, read_limit
from normcheck._core.machine import keep_freed_memory, using_threads
from normcheck._core.picture import Picture
from normcheck._diff.by_path import DiffTask, PathPairing, Unwritten
from normcheck._diff.comparing import Advance, Comparer, Pair, draw
from normcheck._diff.options import DiffOptions, FilePart, PathFilter
from normcheck._diff.results import (
    Change,
    ComparedFile,
    DiffReport,
    FileKind,
    TensorDiff,
    ToleranceRule,
)
from normcheck._reports.text import count
from normcheck._store import INDEX, is_marked_as_ours

if TYPE_CHECKING:
    from normcheck._store.reader import CaseFile

Progress: TypeAlias = Callable[[int], AbstractContextManager[Advance]]  # given the tasks' number
TaskResults: TypeAlias = list[TensorDiff | Unwritten | Change]  # of one task

_NAMES_IN_A_HINT = 3
_PICTURES = 6  # of the worst pairs; each costs a second pass over its values
# From here on, two processes take the tasks in turns. With fewer, they share the large tensors.
# Threads would not do, as h5py lets only one at a time read or inflate.
_MANY_TASKS = 100


class OpenFile:
    """One side of a comparison: an open file, and the object in it that is meant."""

    def __init__(self, operand: FilePart, stack: ExitStack, follows: bool) -> None:
        self.given, self.path, self.root = operand, operand.path, operand.inside
        self.case_file: CaseFile | None = None  # if it is a golden or result file
        self.apart: tuple[str, ...] = ()  # what its run had and the other file's run did not
        self.survives_fork = True
        if is_array_file(self.path):
            self._walk = walk_of_arrays(self.path)
        else:
            self._open_hdf5(stack, follows)
        self.kind: FileKind = self.case_file.kind if self.case_file else "plain"
        self.is_nameless = self.path.suffix.lower() == ".npy"  # its one array has no name
        if self.is_nameless and not self.root:
            self.root = f"/{self.path.stem}"
        if not self.kind_at(self.root):
            raise NormcheckError(f"{self.path} has no '{self.root}'. {self._offer(self.root)}")

    def _open_hdf5(self, stack: ExitStack, follows: bool) -> None:
        from normcheck._arrays.hdf5_datasets import walk_of_hdf5
        from normcheck._arrays.hdf5_file import Hdf5File, reading

        file = stack.enter_context(Hdf5File(self.path, follows))
        self._walk, self.survives_fork = walk_of_hdf5(file), file.survives_fork
        with reading(self.path):
            if is_marked_as_ours(file.file):
                from normcheck._store import reader

                self.case_file = stack.enter_context(reader.CaseFile(self.path))

    def kind_at(self, name: str | None) -> str | None:
        if not name:
            return "group"
        node = self._walk(name, lambda other: other != name).get(name)
        return node.kind if node and node.kind != "link to nothing" else None

    def shown(self, prefix: str) -> Callable[[str], str]:
        """Return a function from this file's names to the report's, whose root is `prefix`."""
        return lambda name: prefix + name[len(self.root or "") :]

    def nodes(
        self, prefix: str, paths: PathFilter, aliases: Mapping[str, str]
    ) -> dict[str, FileNode]:
        """Find the nodes below the root, by their names in the report. The patterns see those."""
        shown = self.shown(prefix)

        def excludes(name: str) -> bool:
            is_index = self.case_file is not None and name == f"/{INDEX}"
            return is_index or paths.excludes(aliases.get(name) or shown(name))

        found = self._walk(self.root or "", excludes)
        if self.case_file:
            found.pop("", None)  # whose attributes are the format's own
        return {aliases.get(name) or shown(name): node for name, node in found.items()}

    def choose_partner(self, other: "OpenFile") -> None:
        """Choose the dataset for `other`'s one array: its namesake here, or else the only one."""
        if self.kind_at(other.root) not in (None, "group"):
            self.root = other.root
        elif len(names := self._datasets()) == 1:
            self.root = names[0]
        else:
            raise NormcheckError(
                f"{other.given} is one array, and {self.path} has none named '{other.root}'. "
                f"{self._offer(other.root)}"
            )

    @property
    def has_cases(self) -> bool:
        """Whether a whole golden or result file is meant."""
        return self.case_file is not None and not self.root

    def described(self) -> ComparedFile:
        origin = self.case_file.header.get("implementation", "") if self.case_file else ""
        return ComparedFile(str(self.given), self.kind, origin, self.apart)

    def _datasets(self) -> list[str]:
        found = self._walk("", lambda name: name == f"/{INDEX}")
        return sorted(name for name, node in found.items() if node.kind == "dataset")

    def _offer(self, wanted: str | None) -> str:
        names = get_close_matches(wanted or "", self._datasets(), _NAMES_IN_A_HINT, cutoff=0)
        examples = " or ".join(f"{self.path}:{name}" for name in names)
        return f"Name one that it has, such as {examples}." if names else "It holds no dataset."


def compare_files(
    a: FilePart,
    b: FilePart,
    options: DiffOptions,
    progress: Progress = lambda _: nullcontext(lambda _: None),
    pictures: bool = False,
    may_fork: bool = False,
) -> DiffReport:
    """Compare two files. With `pictures`, the worst pairs are drawn for a page."""
    paths = PathFilter(options)
    read_limit("unwritten_bytes")  # a slip in it is an error whatever the files hold
    keep_freed_memory()
    with ExitStack() as stack:
        first, second = (OpenFile(operand, stack, options.follow_links) for operand in (a, b))
        tasks = _plan(first, second, paths, options)
        by_case = first.has_cases and second.has_cases
        if options.fail_worse and not (by_case and first.kind == second.kind == "results"):
            raise NormcheckError(
                "--fail-worse needs two whole files of `verify --results`, which hold each "
                "case's error. For other files, give --atol, --rtol or --ulp."
            )
        may_fork = may_fork and first.survives_fork and second.survives_fork
        with progress(len(tasks)) as advance:
            results = _run_all(tasks, paths, options, advance, may_fork)
        by_task = zip(tasks, results, strict=True)
        found = [(entry, task) for task, own in by_task for entry in _entries(own)]
        found.sort(key=lambda item: item[0].severity, reverse=True)
        drawn = _draw_the_worst(found, options) if pictures else {}
    entries = [entry for entry, _ in found if options.attrs or entry.subject != "attribute"]
    changes = [change for own in results for change in own if isinstance(change, Change)]
    unwritten = [holed for own in results for holed in own if isinstance(holed, Unwritten)]
    rule: ToleranceRule = "exact" if options.exact else "flags" if options.tolerance else "zero"
    if options.by_bound and (by_case or any(entry.has_bound for entry in entries)):
        rule = "stored"
    return DiffReport(
        a=first.described(),
        b=second.described(),
        rule=rule,
        tolerance=options.tolerance,
        entries=tuple(entries),
        changes=tuple(sorted(changes, key=lambda change: change.size, reverse=True)),
        problems=(
            *_unwritten_problems(unwritten, options),
            *_left_out(entries, paths),
            *_undecided(found),
        ),
        pictures=drawn,
        attributes=tuple(e for e, _ in found if e.subject == "attribute" and e.is_difference),
        is_with_itself=a.inside == b.inside and a.path.samefile(b.path),
        notes=tuple(paths.notes()),
        fail_worse=options.fail_worse,
    )


def _plan(a: OpenFile, b: OpenFile, paths: PathFilter, options: DiffOptions) -> list[DiffTask]:
    """Pair two whole golden or result files by case, and anything else by path."""
    prefix = _align(a, b)
    if not (a.case_file or b.case_file):
        first, second = a.nodes(prefix, paths, {}), b.nodes(prefix, paths, {})
        return list(PathPairing(first, second, paths, options).tasks().values())
    if not (a.case_file and b.case_file and a.has_cases and b.has_cases):
        return _plan_outputs_by_path(a, b, prefix, paths, options)
    from normcheck._diff.by_case import CasePairing
    from normcheck._diff.changes import tell_apart

    if a.kind == b.kind == "results":
        a.apart, b.apart = tell_apart(a.case_file, b.case_file)
    return CasePairing(a.case_file, b.case_file, paths, options).tasks()


def _plan_outputs_by_path(
    a: OpenFile, b: OpenFile, prefix: str, paths: PathFilter, options: DiffOptions
) -> list[DiffTask]:
    """Pair by path, and give each output of a golden or result file its allowed errors."""
    from normcheck._diff.by_case import OutputsByPath

    # A golden file comes last, as its outputs take the names that the other file has for them.
    first, last = sorted((a, b), key=lambda side: side.kind == "golden")
    # The allowed errors are those of the result files, or else of the last golden one. But a run's
    # are in logical order, and do not fit its outputs as stored.
    runs = [side for side in (a, b) if side.kind == "results" and not options.as_stored]
    golden = [last] if last.kind == "golden" else []
    bounding = (runs or golden) if options.by_bound else []
    outputs = {
        side: OutputsByPath(side.case_file, is_b=side is b, with_allowed=side in bounding)
        for side in (first, last)
        if side.case_file
    }
    nodes = {first: first.nodes(prefix, paths, {})}
    aliases = outputs[last].aliases(nodes[first], last.shown(prefix)) if last in outputs else {}
    nodes[last] = last.nodes(prefix, paths, aliases)
    tasks = PathPairing(nodes[a], nodes[b], paths, options).tasks()
    for side, own in outputs.items():
        tasks = {name: own.under_its_bound(tasks[name], nodes[side].get(name)) for name in tasks}
    return list(tasks.values())


def _align(a: OpenFile, b: OpenFile) -> str:
    """Settle which object of each file is meant. Return the name that both have in the report."""
    for file, other in ((a, b), (b, a)):
        if file.root is None and other.kind_at(other.root) == "dataset":
            file.choose_partner(other)
    first, second = a.kind_at(a.root), b.kind_at(b.root)
    if {first, second} == {"dataset", "group"}:
        raise NormcheckError(
            f"{a.given} is a {first}, and {b.given} is a {second}. "
            "Name two datasets, or two groups."
        )
    return (b.root if a.is_nameless and not b.is_nameless else a.root) or ""


def _run_all(
    tasks: list[DiffTask], paths: PathFilter, options: DiffOptions, advance: Advance, may_fork: bool
) -> list[TaskResults]:
    """Give the results of each task, the same in one process as in two."""
    if not may_fork or len(tasks) < _MANY_TASKS:
        with using_threads(2 if may_fork else 1):  # for the checksums of large tensors
            return _run(tasks, Comparer(options, may_fork), advance)
    results: list[TaskResults] = [[]] * len(tasks)
    with guarded(lambda: (_run(tasks[1::2], Comparer(options), lambda _: None), paths)) as theirs:
        results[::2] = _run(tasks[::2], Comparer(options), lambda done: advance(2 * done))
        results[1::2], their_paths = theirs()
    paths.learn_from(their_paths)
    return results


def _run(tasks: list[DiffTask], comparer: Comparer, advance: Advance) -> list[TaskResults]:
    results: list[TaskResults] = []
    unwritten: Counter[Path] = Counter()
    left = 1.0  # of the task at hand, which may have several large pairs

    def advance_in_task(part: float) -> None:
        nonlocal left
        advance(min(part, left))
        left = max(0.0, left - part)

    for task in tasks:
        results.append([])
        left = 1.0
        for step in task.steps():
            if isinstance(step, Pair):
                comparer.add(step, advance_in_task)
            elif isinstance(step, Unwritten):
                _count_unwritten(step, unwritten)  # before any of it is read
            results[-1].append(step.entry if isinstance(step, Pair) else step)
        advance(left)
    comparer.flush()
    return results


def _count_unwritten(holed: Unwritten, totals: Counter[Path]) -> None:
    totals[holed.path] = count_unwritten(
        holed.path, holed.name, holed.declared, holed.written, totals[holed.path]
    )


def _entries(results: TaskResults) -> list[TensorDiff]:
    """Pick a task's entries. A changed status needs one only if no output of its case differs."""
    entries = [entry for entry in results if isinstance(entry, TensorDiff)]
    if len(entries) > 1 and sum(entry.is_difference for entry in entries) > 1:
        return [entry for entry in entries if entry.verdict != "status"]
    return entries


def _draw_the_worst(
    found: Sequence[tuple[TensorDiff, DiffTask]], options: DiffOptions
) -> dict[str, Picture]:
    """Draw the first entries that have a worst element. Their tasks give their pairs again."""
    pictures = {}
    unequal = [(e, task) for e, task in found if e.numeric and e.figures and e.figures.worst]
    for entry, task in unequal[:_PICTURES]:
        pairs = (step for step in task.steps() if isinstance(step, Pair))
        pair = next(pair for pair in pairs if pair.entry.name == entry.name)
        if picture := draw(pair, entry.axes, options):
            pictures[entry.name] = picture
    return pictures


def _unwritten_problems(unwritten: list[Unwritten], options: DiffOptions) -> Iterator[str]:
    totals: Counter[Path] = Counter()
    names = defaultdict(list)
    for holed in unwritten:
        _count_unwritten(holed, totals)  # again, as each of two processes has seen only its own
        if holed.passes_for_zeros and not options.allow_unwritten:
            names[holed.path].append(holed.name)
    for path, (first, *others) in names.items():
        more = f" and of {len(others):,} more" if others else ""
        yield (
            f"{path}: all or part of '{first}'{more} was never written, and reads as zeros. "
            "If that is meant, pass --allow-unwritten."
        )


def _left_out(entries: Sequence[TensorDiff], paths: PathFilter) -> Iterator[str]:
    if skipped := sum(entry.verdict == "skipped" for entry in entries):
        yield (
            f"the values of {count(skipped, 'object')} are in other files, and were not compared. "
            "Pass --follow-links, or leave them out with --exclude."
        )
    yield from paths.problems()
    if not entries:
        cause = "the patterns leave" if paths.patterns else "the files hold"
        yield f"nothing was compared: {cause} no dataset."
    elif all(entry.verdict == "unsupported" for entry in entries):
        yield "nothing was compared: every case is unsupported on both sides."


def _undecided(found: Sequence[tuple[TensorDiff, DiffTask]]) -> Iterator[str]:
    """Name the ops of which every case that ran has an inconclusive output."""
    ran, inconclusive = defaultdict(set), defaultdict(set)
    for entry, task in found:
        if task.case and entry.subject != "attribute" and entry.verdict != "unsupported":
            ran[task.op].add(task.case)
            if entry.verdict == "inconclusive":
                inconclusive[task.op].add(task.case)
    for op in sorted(op for op in ran if ran[op] == inconclusive[op]):
        yield (
            f"{op}: in every case, the allowed errors are too wide to mean anything. "
            "Give --atol, --rtol or --ulp, or add a case that is conclusive."
        )
