"""Two files in, one report out."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, TypeAlias

from normcheck._core.errors import NormcheckError
from normcheck._diff.opening import OpenFile, align
from normcheck._diff.operands import Operand
from normcheck._diff.options import Options
from normcheck._diff.pairing.by_path import PathPairing
from normcheck._diff.pairing.tasks import Task
from normcheck._diff.path_filter import PathFilter
from normcheck._diff.problems import Cases, find_problems, notes_on_patterns
from normcheck._diff.results import DIFFERENCES, Change, DiffReport, Rule, TensorDiff
from normcheck._diff.running import run_tasks
from normcheck._diff.sharing import ALONE, Advance, Share

if TYPE_CHECKING:
    from normcheck._diff.own_file import OwnFile

_BOUND_KEYS = ("model", "bound")  # of a result file's header

Progress: TypeAlias = Callable[[int], AbstractContextManager[Advance]]  # given the tasks' number


@dataclass(frozen=True)
class _Plan:
    """What is to be compared, and what is known before that."""

    tasks: list[Task]
    by_case: bool = False
    # Of two result files:
    changes: tuple[Change, ...] = ()
    statuses: tuple[TensorDiff, ...] = ()
    apart: tuple[tuple[str, ...], tuple[str, ...]] = ((), ())


def compare_files(
    a: Operand,
    b: Operand,
    options: Options,
    progress: Progress = lambda _: nullcontext(ALONE.advance),
    pictures: bool = False,
    may_fork: bool = False,
) -> DiffReport:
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
            share = Share(advance, may_fork and first.survives_fork and second.survives_fork)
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
    entries += [entry for entry in plan.statuses if entry.name not in differing]
    entries.sort(key=lambda entry: entry.severity, reverse=True)
    return DiffReport(
        replace(first.described, apart=plan.apart[0]),
        replace(second.described, apart=plan.apart[1]),
        rule,
        options.tolerance,
        tuple(entries),
        plan.changes,
        tuple(find_problems(found, entries, cases, options)),
        {name: picture for _, name, picture in found.pictures if picture},
        tuple(entry for _, entry in found.entries if entry.is_attribute and entry.is_difference),
        a.inside == b.inside and a.path.samefile(b.path),
        tuple(notes_on_patterns(found, options)),
        options.fail_worse,
    )


def _plan(a: OpenFile, b: OpenFile, paths: PathFilter, options: Options) -> _Plan:
    prefix = align(a, b)
    if a.own and b.own and not (a.root or b.root):
        return _plan_cases(a.own, b.own, paths, options)
    if not (own := b.own or a.own):
        first, second = a.nodes(prefix, paths, {}), b.nodes(prefix, paths, {})
        return _Plan(PathPairing(first, second, paths, options).tasks())
    from normcheck._diff.pairing.mixed import other_names, under_own_bounds

    judge, other = (b, a) if b.own else (a, b)
    theirs = other.nodes(prefix, paths, {})
    ours = judge.nodes(prefix, paths, other_names(own, theirs, judge.shown(prefix)))
    first, second = (theirs, ours) if b.own else (ours, theirs)
    tasks = PathPairing(first, second, paths, options).tasks()
    return _Plan(under_own_bounds(tasks, own, ours, judge is b, options))


def _plan_cases(a: "OwnFile", b: "OwnFile", paths: PathFilter, options: Options) -> _Plan:
    from normcheck._diff.own_file import tell_apart
    from normcheck._diff.pairing.by_case import CasePairing
    from normcheck._diff.pairing.changes import changed_statuses, find_changes

    pairing = CasePairing(a, b, paths, options.by_bound)
    plan = _Plan(pairing.tasks(), by_case=True)
    if not a.kind == b.kind == "results":
        return plan
    same_model = all(a.header.get(key) == b.header.get(key) for key in _BOUND_KEYS)
    return replace(
        plan,
        changes=find_changes(pairing.matches, b, same_model, options.fail_worse),
        statuses=tuple(changed_statuses(pairing.matches)),
        apart=tell_apart(a, b),
    )
