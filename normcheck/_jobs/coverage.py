"""Whether a run checked as much as it would seem to have."""

from collections.abc import Callable, Collection, Iterator, Sequence

from normcheck._jobs.entries import CaseEntry
from normcheck._jobs.settings import Settings
from normcheck._judge.results import CaseResult
from normcheck._ops import get_op
from normcheck._spec.suites import spec_hash, suite_paths

ResultOf = Callable[[CaseEntry], CaseResult]


def nothing_passed(entries: Sequence[CaseEntry], result_of: ResultOf) -> Iterator[str]:
    if not any(result_of(entry).status in ("pass", "fail", "error") for entry in entries):
        statuses = sorted({result_of(entry).status for entry in entries})
        yield f"No case passed: every selected case is {' or '.join(statuses)}."


def unchecked_ops(
    settings: Settings,
    functions: Collection[str],
    entries: Sequence[CaseEntry],
    result_of: ResultOf,
) -> Iterator[str]:
    """The ops that were asked for or offered, and of which no case ran.

    `result_of` is asked only until a case of each op has run.
    """
    named = {get_op(op).name for op in settings.op}
    for op in sorted(named.union(functions)):
        cases = [entry for entry in entries if entry.op == op]
        if not cases and op in named:
            yield f"--op {op} selects no case, so {op} was not checked."
        elif cases and all(result_of(entry).status == "unsupported" for entry in cases):
            why = "was named by --op" if op in named else "has a function"
            yield (
                f"{op} {why}, but every selected case of it is unsupported, "
                f"the first because: {result_of(cases[0]).reason}"
            )


def own_cases_unsupported(
    settings: Settings, entries: Sequence[CaseEntry], result_of: ResultOf
) -> Iterator[str]:
    own = (entry for entry in entries if not entry.shipped)
    ids = [entry.id for entry in own if result_of(entry).status == "unsupported"]
    if ids and not settings.allow_unsupported:
        which = f"{ids[0]} is" if len(ids) == 1 else f"{ids[0]} and {len(ids) - 1:,} more are"
        yield (
            f"Of your own cases, {which} unsupported, and so not checked. "
            "Support them, filter them out, or pass --allow-unsupported."
        )


def met_only_upstream(entries: Sequence[CaseEntry], result_of: ResultOf) -> bool:
    """Whether nothing failed, and all that passed came from the upstream tests."""
    statuses = [(entry, result_of(entry).status) for entry in entries]
    passed = {entry.spec_sha256 for entry, status in statuses if status == "pass"}
    if not passed or any(status in ("fail", "error") for _, status in statuses):
        return False
    return passed <= {spec_hash(path) for path in suite_paths("upstream")}
