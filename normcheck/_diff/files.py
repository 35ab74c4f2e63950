"""Two files in, one report out."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeAlias

from normcheck._diff.hdf5.crash_guard import now_reading
from normcheck._diff.hdf5.datasets import find_datasets
from normcheck._diff.options import Options
from normcheck._diff.pairing.by_path import Datasets, Task, dataset_tasks
from normcheck._diff.path_filter import PathFilter
from normcheck._diff.pictures import draw
from normcheck._diff.results import (
    DIFFERENCES,
    Change,
    DiffReport,
    File,
    FileKind,
    Rule,
    TensorDiff,
    Verdict,
)
from normcheck._diff.tensors import Pair
from normcheck._diff.values import compare_pair
from normcheck._store.kinds import INDEX, kind_of
from normcheck._store.safety import open_hdf5

PICTURES = 6
_BOUND_KEYS = ("model", "bound")  # of a result file's header

Advance: TypeAlias = Callable[[int], None]
Progress: TypeAlias = Callable[[int], AbstractContextManager[Advance]]  # given all the elements
Cases: TypeAlias = dict[str, dict[str, set[Verdict]]]  # the verdicts of outputs, by op and case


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
        plan = _plan(first, second, paths, options)
        cases: Cases = defaultdict(lambda: defaultdict(set))
        entries: list[TensorDiff] = []
        worst: list[tuple[tuple[float, ...], int, Pair]] = []
        stored = False
        with progress(sum(task.elements for task in plan.tasks)) as advance:
            for task, pair in ((each, pair) for each in plan.tasks for pair in each.pairs()):
                entry = compare_pair(pair, options, advance) if isinstance(pair, Pair) else pair
                entries.append(entry)
                cases[task.op][task.case].add(entry.verdict)
                if isinstance(pair, TensorDiff):
                    continue
                stored = stored or bool(pair.allowed)
                if pictures and entry.numeric and entry.figures and entry.figures.worst:
                    ranked = (entry.severity, -len(entries), pair)
                    worst = heapq.nlargest(PICTURES, [*worst, ranked])
        drawn = {pair.name: picture for *_, pair in worst if (picture := draw(pair, options))}
    rule: Rule = "exact" if options.exact else "flags" if options.tolerance else "zero"
    if options.by_bound and (stored or "plain" not in (first.kind, second.kind)):
        rule = "stored"
    differing = {c for op in cases.values() for c in op if not op[c].isdisjoint(DIFFERENCES)}
    entries += [entry for entry in plan.statuses if entry.name not in differing]
    problems = (*plan.problems, *_why_too_little(entries, paths, options), *_undecided(cases))
    entries.sort(key=lambda entry: entry.severity, reverse=True)
    files = (
        replace(first.described, apart=plan.apart[0]),
        replace(second.described, apart=plan.apart[1]),
    )
    return DiffReport(
        *files, rule, options.tolerance, tuple(entries), plan.changes, problems, drawn
    )


@dataclass(frozen=True)
class _Plan:
    """What is to be compared, and what is known before that."""

    tasks: list[Task]
    problems: tuple[str, ...] = ()
    # Of two result files:
    changes: tuple[Change, ...] = ()
    statuses: tuple[TensorDiff, ...] = ()
    apart: tuple[tuple[str, ...], tuple[str, ...]] = ((), ())


class _OpenFile:
    def __init__(self, path: Path, stack: ExitStack) -> None:
        now_reading(path)
        self.path = path
        self.file = stack.enter_context(open_hdf5(path))
        self.kind: FileKind = kind_of(path, self.file) or "plain"
        self.own = None
        if self.kind != "plain":
            from normcheck._diff.own_file import OwnFile

            self.own = stack.enter_context(OwnFile(path))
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


def _plan(a: _OpenFile, b: _OpenFile, paths: PathFilter, options: Options) -> _Plan:
    if a.own and b.own:
        from normcheck._diff.own_file import tell_apart
        from normcheck._diff.pairing.by_case import CasePairing
        from normcheck._diff.pairing.changes import changed_statuses, find_changes

        pairing = CasePairing(a.own, b.own, paths, options.by_bound)
        if not a.kind == b.kind == "results":
            return _Plan(pairing.tasks())
        same_model = all(a.own.header.get(key) == b.own.header.get(key) for key in _BOUND_KEYS)
        return _Plan(
            pairing.tasks(),
            changes=find_changes(pairing.matches, same_model),
            statuses=tuple(changed_statuses(pairing.matches)),
            apart=tell_apart(a.own, b.own),
        )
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
    return _Plan(tasks, () if options.allow_unwritten else tuple(_unwritten(first, second)))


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


def _undecided(cases: Cases) -> Iterator[str]:
    for op, verdicts in cases.items():
        ran = [found for found in verdicts.values() if found != {"unsupported"}]
        if op and ran and all("inconclusive" in found for found in ran):
            yield (
                f"{op}: in every case, the allowed errors are too wide to mean anything. "
                "Give --atol, --rtol or --ulp, or add a case that is conclusive."
            )
