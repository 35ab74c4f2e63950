"""The sections below the table of a `verify` report."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from normcheck._core.errors import some_of
from normcheck._core.findings import Finding
from normcheck._judge.results import (
    FAILING,
    CaseResult,
    Report,
    RuledOut,
    cause,
    grouped,
    in_turn,
    interleaved,
    magnitude,
    without_numbers,
    worst_first,
)
from normcheck._reports.case_text import (
    WHY_LEFT_OUT,
    describe,
    disagreement,
    finding_lines,
    left_out,
)
from normcheck._reports.document import Paragraph, Section, Tone
from normcheck._reports.rerun import Rerun
from normcheck._reports.text import count, printable_lines

_OUTPUT_LINES = 18  # a traceback, and then the kernel's last output


@dataclass(frozen=True)
class Pointers:
    """How a report leads its reader to a case, and to that case's worst element."""

    rerun: Rerun | None = None  # None where no command can reach the kernel
    place: Callable[[CaseResult], str] = lambda result: ""  # as `describe` takes it

    def command(self, result: CaseResult) -> list[str]:
        return self.rerun.command(result.case.id) if self.rerun else []

    def entry(self, result: CaseResult) -> Paragraph:
        details = describe(result, self.place(result))
        return Paragraph(result.case.id, "", details, (), self.command(result), result.picture)


def sections(report: Report, pointers: Pointers, limit: int | None, in_full: bool) -> list[Section]:
    """The sections, from the least important, each with about `limit` entries at most.

    Only a report `in_full` has the sections that call for no action, such as unsupported cases.
    """
    by_status = grouped(report.listed_cases, lambda result: result.status)
    brief = 2 * limit if limit else None  # for entries of a line or two
    errors = list(grouped(by_status.get("error", []), _kind_of_error).values())
    first_errors = [_error(results, pointers, limit) for results in errors[:limit]]
    found = []
    if in_full or report.exit_status == 2:
        found.append(_unsupported(report, by_status.get("unsupported", []), brief))
        found.append(_inconclusive(by_status.get("inconclusive", []), limit))
    if in_full:
        found += [left_out_section(report.cases), _mistakes(report.mistakes, limit)]
    return [
        *found,
        _limited("Known failures", "doubtful", _by_cause(by_status.get("known", [])), brief),
        _disagreements(report.cases, limit),
        _failing_ops(report.cases),
        Section("Errors", "bad", first_errors, len(errors) - len(first_errors)),
        _worst_failures(report, pointers, limit, in_full),
        findings_section(report.findings, brief),
    ]


def _worst_failures(
    report: Report, pointers: Pointers, limit: int | None, in_full: bool
) -> Section:
    """A short report shows only the worst failure of each finding, as the others tell the same."""
    failures = worst_first(result for result in report.cases if result.status == "fail")
    finding_of = {id: number for number, f in enumerate(report.findings) for id in f.cases}
    by_finding = grouped(failures, lambda r: (r.case.op, finding_of.get(r.case.id))).values()
    shown = interleaved(by_finding) if in_full else [results[0] for results in by_finding]
    entries = [pointers.entry(result) for result in shown[:limit]]
    return Section("Worst failures", "bad", entries, len(failures) - len(entries))


def _unsupported(report: Report, declined: Sequence[CaseResult], limit: int | None) -> Section:
    """First the ops that the kernel lacks, in suites and in the user's cases; then each reason."""
    entries = []
    if ops := report.lacking_ops:
        names = some_of(ops, limit or len(ops))
        entries.append(Paragraph(f"{count(len(ops), 'op')} that it lacks", names))
    if own := [result.case.op for result in declined if result.lacks_function]:
        reason = f"there is no function for {', '.join(dict.fromkeys(own))}"
        entries.append(Paragraph(count(len(own), "case"), reason))
    others = _by_cause([result for result in declined if not result.lacks_function])
    return _limited("Unsupported", "faint", entries + others, limit and limit + len(entries))


def left_out_section(results: Sequence[CaseResult]) -> Section:
    how_many = left_out(results)
    return Section("Not judged", "faint", [Paragraph(how_many, WHY_LEFT_OUT)] if how_many else [])


def _mistakes(surveys: Sequence[RuledOut], limit: int | None) -> Section:
    """The known mistakes that a pass rules out. Ops that leave some open come first."""
    entries = []
    for found in sorted(surveys, key=lambda found: not found.not_ruled_out)[:limit]:
        tried = len(found.ruled_out) + len(found.not_ruled_out)
        text = f"{len(found.ruled_out)} of {tried} ruled out"
        if found.group_lengths:
            lengths = " to ".join(f"{n:,}" for n in dict.fromkeys(found.group_lengths))
            text += f", in groups of {lengths}"
        details = [f"Not ruled out: {name}" for name in found.not_ruled_out[:limit]]
        if hidden := len(found.not_ruled_out) - len(details):
            details.append(f"and {hidden} more; -v lists all")
        if limit is None:
            details.append(f"Ruled out: {'; '.join(found.ruled_out)}")
        entries.append(Paragraph(found.op, f"({text})" if details else text, details))
    title = "Common mistakes that the passing cases would have shown"
    return Section(title, "faint", entries, len(surveys) - len(entries))


def _limited(title: str, tone: Tone, entries: Sequence[Paragraph], limit: int | None) -> Section:
    shown = entries[:limit]
    return Section(title, tone, shown, omitted=len(entries) - len(shown))


def _by_cause(results: Sequence[CaseResult]) -> list[Paragraph]:
    """An entry for each reason, the commonest first."""
    counts = Counter(cause(result) or "no reason given" for result in results)
    return [Paragraph(count(number, "case"), reason) for reason, number in counts.most_common()]


def _failing_ops(results: Sequence[CaseResult]) -> Section:
    """The ops that fail, for a table so long that its failing rows have scrolled away."""
    ran = Counter(r.case.op for r in results if r.status != "unsupported")
    failed = Counter(r.case.op for r in results if r.status in FAILING)
    counts = ", ".join(f"{op} ({failed[op]:,}/{ran[op]:,})" for op in failed)
    entry = Paragraph(f"{len(failed)} of {count(len(ran), 'op')}", counts)
    return Section("Failing ops", "bad", [entry] if failed and len(ran) > 2 else [])


def _inconclusive(results: Sequence[CaseResult], limit: int | None) -> Section:
    """The number of cases by op and output, and then by what would decide them."""
    indecisions = [(r.case.op, r.indecision) for r in results if r.indecision]
    subjects = (f"{' and '.join(why.outputs)} of {op}" for op, why in indecisions)
    counts = Counter(subjects).most_common()
    shown = ", ".join(f"{outputs} ({number})" for outputs, number in counts[:limit])
    rest = sum(number for _, number in counts[limit:]) if limit else 0
    others = f", others ({rest})" if rest else ""
    entries = [Paragraph(count(len(results), "case"), shown + others)]
    failing_first = sorted((why for _, why in indecisions), key=lambda why: not why.would_fail)
    remedies = Counter(why.remedy for why in failing_first if why.remedy)
    entries += [Paragraph(f"{n:,} of them", remedy) for remedy, n in list(remedies.items())[:limit]]
    title = "Inconclusive: too wide a bound, or nothing to compare"
    return Section(title, "doubtful", entries if results else [])


def _disagreements(results: Sequence[CaseResult], limit: int | None) -> Section:
    disputed = [result for result in results if result.verdicts_disagree]
    disputed.sort(key=lambda result: magnitude(result.derived_ratio), reverse=True)
    shown = in_turn(disputed, lambda result: (result.case.op, result.status))[:limit]
    entries = [Paragraph(result.case.id, details=[disagreement(result)]) for result in shown]
    title = "The spec's tolerance and the derived bound disagree"
    return Section(title, "doubtful", entries, len(disputed) - len(entries))


def _kind_of_error(result: CaseResult) -> tuple[str, str]:
    """An exception from one line of a kernel is one error, whatever sizes its message names."""
    return without_numbers(cause(result)) if result.raised_at else cause(result), result.raised_at


def _error(results: Sequence[CaseResult], pointers: Pointers, limit: int | None) -> Paragraph:
    """The entry for some cases that ended in the same error. The first stands for them all."""
    first = results[0]
    summary, *output = printable_lines(first.reason.strip())
    others = f"and {len(results) - 1:,} more" if len(results) > 1 else ""
    shown = output[-_OUTPUT_LINES:] if limit else output
    return Paragraph(first.case.id, others, [summary], shown, pointers.command(first))


def findings_section(findings: Sequence[Finding], limit: int | None) -> Section:
    """Under a limit, each op's likeliest finding is shown before any op's second."""
    kept = in_turn(findings, lambda finding: finding.op)[:limit]
    entries = [
        Paragraph(
            f"{finding.op}: {finding.code}",
            f"({count(len(finding.cases), 'case')})",
            finding_lines(finding),
        )
        for finding in findings
        if finding in kept
    ]
    return Section("Findings, likeliest first", "bad", entries, len(findings) - len(entries))
