"""Two files in, one report out."""

import heapq
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, nullcontext
from pathlib import Path
from typing import TypeAlias

from normcheck._diff.hdf5.crash_guard import now_reading
from normcheck._diff.hdf5.datasets import find_datasets
from normcheck._diff.options import Options
from normcheck._diff.pairing.by_path import Datasets, Task, dataset_tasks
from normcheck._diff.path_filter import PathFilter
from normcheck._diff.pictures import draw
from normcheck._diff.results import Change, DiffReport, File, FileKind, Rule, TensorDiff
from normcheck._diff.tensors import Pair
from normcheck._diff.values import compare_pair
from normcheck._store.kinds import INDEX, kind_of
from normcheck._store.safety import open_hdf5

PICTURES = 6

Advance: TypeAlias = Callable[[int], None]
Progress: TypeAlias = Callable[[int], AbstractContextManager[Advance]]  # given all the elements


def compare_files(
    a: Path,
    b: Path,
    options: Options,
    progress: Progress = lambda _: nullcontext(lambda _: None),
    pictures: bool = False,
) -> DiffReport:
    """With `pictures`, the worst few pairs are drawn, while the files are still open."""
    paths = PathFilter(options.include, options.exclude)
    with ExitStack() as stack:
        first, second = _OpenFile(a, stack), _OpenFile(b, stack)
        tasks, changes, problems = _plan(first, second, paths, options)
        entries: list[TensorDiff] = []
        worst: list[tuple[tuple[float, ...], int, Pair]] = []
        stored = False
        with progress(sum(task.elements for task in tasks)) as advance:
            for pair in (pair for task in tasks for pair in task.pairs()):
                if isinstance(pair, TensorDiff):
                    entries.append(pair)
                    continue
                entry = compare_pair(pair, options, advance)
                entries.append(entry)
                stored = stored or bool(pair.allowed)
                if pictures and entry.numeric and entry.figures and entry.figures.worst:
                    ranked = (entry.severity, -len(entries), pair)
                    worst = heapq.nlargest(PICTURES, [*worst, ranked])
        drawn = {pair.name: picture for *_, pair in worst if (picture := draw(pair, options))}
    rule: Rule = "exact" if options.exact else "flags" if options.tolerance else "zero"
    if options.by_bound and (stored or "plain" not in (first.kind, second.kind)):
        rule = "stored"
    problems += tuple(_why_too_little(entries, paths, options))
    entries.sort(key=lambda entry: entry.severity, reverse=True)
    files = first.described, second.described
    return DiffReport(*files, rule, options.tolerance, tuple(entries), changes, problems, drawn)


class _OpenFile:
    def __init__(self, path: Path, stack: ExitStack) -> None:
        now_reading(path)
        self.path = path
        self.file = stack.enter_context(open_hdf5(path))
        self.kind: FileKind = kind_of(path, self.file) or "plain"
        self.own = None
        if self.kind != "plain":
            from normcheck._store.reader import CaseFile

            self.own = stack.enter_context(CaseFile(path))
        origin = self.own.header.get("implementation", "") if self.own else ""
        self.described = File(str(path), self.kind, origin)

    def datasets(self, paths: PathFilter, names: dict[str, str]) -> Datasets:
        """`names` renames some paths, also for the patterns."""

        def excludes(path: str) -> bool:
            is_index = self.own is not None and path == f"/{INDEX}"
            return is_index or paths.excludes(names.get(path, path))

        found = find_datasets(
            self.path, self.file, excludes, lambda path: paths.includes(names.get(path, path))
        )
        return {names.get(path, path): dataset for path, dataset in found.items()}


def _plan(
    a: _OpenFile, b: _OpenFile, paths: PathFilter, options: Options
) -> tuple[list[Task], tuple[Change, ...], tuple[str, ...]]:
    """What is to be compared, and the changes and problems that are known before that."""
    if a.own and b.own:
        from normcheck._diff.pairing.by_case import CasePairing
        from normcheck._diff.pairing.changes import find_changes

        pairing = CasePairing(a.own, b.own, paths, options.by_bound)
        if not a.kind == b.kind == "results":
            return pairing.tasks(), (), ()
        same_model = a.own.header["model"] == b.own.header["model"]
        return pairing.tasks(), find_changes(pairing.matches, same_model), ()
    if own := a.own or b.own:
        from normcheck._diff.pairing.mixed import mixed_tasks, other_names

        own_source, plain_source = (a, b) if a.own else (b, a)
        plain = plain_source.datasets(paths, {})
        ours = own_source.datasets(paths, other_names(own, plain))
        first, second = (ours, plain) if a.own else (plain, ours)
        tasks = mixed_tasks(own, not a.own, first, second, options)
    else:
        first, second = a.datasets(paths, {}), b.datasets(paths, {})
        tasks = dataset_tasks(first, second, not options.as_stored)
    return tasks, (), () if options.allow_unwritten else tuple(_unwritten(first, second))


def _unwritten(a: Datasets, b: Datasets) -> Iterator[str]:
    for datasets in (a, b):
        holed = [
            d for name, d in datasets.items() if name in a and name in b and d.is_partly_unwritten
        ]
        if holed:
            more = f" and of {len(holed) - 1:,} more" if len(holed) > 1 else ""
            yield (
                f"{holed[0].path}: all or part of '{holed[0].name}'{more} was never written, and "
                "reads as zeros. If that is meant, pass --allow-unwritten."
            )


def _why_too_little(
    entries: list[TensorDiff], paths: PathFilter, options: Options
) -> Iterator[str]:
    for pattern in paths.idle_includes:
        yield f"--include '{pattern}' matches nothing. It must match whole names; * is a wildcard."
    verdicts = {entry.verdict for entry in entries}
    if not verdicts:
        cause = "the patterns leave" if options.include or options.exclude else "the files hold"
        yield f"nothing was compared: {cause} no dataset."
    elif verdicts == {"unsupported"}:
        yield "nothing was compared: every case is unsupported on both sides."
    elif verdicts <= {"unsupported", "inconclusive"}:
        yield "the allowed errors are too wide to mean anything. Give --atol, --rtol or --ulp."
