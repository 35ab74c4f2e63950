"""From the failures of a run to new entries."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from normcheck._core.failure import Failure
from normcheck._jobs.known.conditions import conditions_for, traits_of
from normcheck._jobs.known.entry import Entry
from normcheck._judge.results import CaseResult, Report, cause

_Failed = tuple[CaseResult, Failure]

_TELLING_SHARE = 0.2  # of a cause's failures; a formula that reproduces fewer does so by chance


def entries_for(report: Report, unlisted: Sequence[_Failed]) -> Iterator[tuple[str, Entry]]:
    """Each with a title: one for each case of the user's own, and one for each op and cause."""
    # Findings come likeliest first, so the likeliest is written last.
    codes = {id: finding.code for finding in report.findings[::-1] for id in finding.cases}
    of_a_cause: dict[tuple[str, str], list[_Failed]] = defaultdict(list)
    for result, failure in unlisted:
        reason = codes.get(result.case.id) or min(failure.symptoms, default="wrong values")
        if failure.shipped:
            of_a_cause[result.case.op, reason].append((result, failure))
        else:
            entry = _entry_by_id(result, failure, reason)
            yield entry.case, entry
    for (op, reason), failed in of_a_cause.items():
        passed = [r for r in report.cases if r.case.op == op and r.status == "pass"]
        yield f"{op}: {reason}", _entry_by_cause(op, reason, failed, passed)


def _entry_by_id(result: CaseResult, failure: Failure, reason: str) -> Entry:
    return Entry(
        cause(result) if result.status == "error" and cause(result) else reason,
        case=result.case.id.replace("*", "\\*"),
        symptoms=tuple(sorted(failure.symptoms)),
        formulas=failure.formulas[:1],
        errors=_largest_errors([failure]) or None,
        share=failure.share or None,
    )


def _entry_by_cause(
    op: str, reason: str, failed: Sequence[_Failed], passed: Sequence[CaseResult]
) -> Entry:
    """The formulas excuse what they reproduce, so the errors have to cover only the other cases."""
    failures = [failure for _, failure in failed]
    formulas: list[str] = []
    unproved = failures
    while counts := Counter(name for failure in unproved for name in failure.formulas):
        [(name, cases)] = counts.most_common(1)
        if cases < _TELLING_SHARE * len(failures):
            break
        formulas.append(name)
        unproved = [failure for failure in unproved if name not in failure.formulas]
    when = conditions_for(
        [traits_of(r.case) for r, _ in failed], [traits_of(r.case) for r in passed]
    )
    return Entry(
        reason,
        op=op,
        when=tuple(when),
        symptoms=tuple(sorted({symptom for failure in failures for symptom in failure.symptoms})),
        formulas=tuple(formulas),
        errors=_largest_errors(unproved) or None,
        share=max((failure.share for failure in unproved), default=0) or None,
    )


def _largest_errors(failures: Sequence[Failure]) -> dict[str, dict[str, float]]:
    errors: dict[str, dict[str, float]] = {}
    for failure in failures:
        for (output, kind), excess in failure.values.items():
            row = errors.setdefault(output, {})
            row[kind] = max(row.get(kind, 0.0), excess.error)
    return errors
