"""What a report says below its table, in words that every format shares."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from normcheck._core.errors import some_of
from normcheck._core.findings import Finding
from normcheck._judge.ranking import grouped, in_turn, interleaved, magnitude, worst_first
from normcheck._judge.results import (
    FAILING,
    CaseResult,
    Report,
    RuledOut,
    cause,
    without_numbers,
)
from normcheck._reports.paragraphs import Paragraph, Section
from normcheck._reports.rerun import Rerun
from normcheck._reports.table import Tone
from normcheck._reports.text import count, figure, pair, position, printable_lines, share
from normcheck._reports.unjudged import left_out
from normcheck._spec.writing import without_definition

_OUTPUT_LINES = 18  # a traceback, and then the kernel's last output


def sections(report: Report, rerun: Rerun, limit: int | None, in_full: bool) -> list[Section]:
    """The sections, from the least important, each with about `limit` entries at most.

    Only a report `in_full` has the sections that call for no action, such as unsupported cases.
    """
    by_status = grouped(report.listed_cases, lambda result: result.status)
    brief = 2 * limit if limit else None  # for entries of a line or two
    errors = list(grouped(by_status.get("error", []), _kind_of_error).values())
    first_errors = [_error(results, rerun, limit) for results in errors[:limit]]
    found = []
    if in_full or report.exit_status == 2:
        found.append(_unsupported(report, by_status.get("unsupported", []), brief))
        found.append(_inconclusive(by_status.get("inconclusive", []), limit))
    if in_full:
        found += [left_out_section(report.cases), _mistakes(report.mistakes, limit)]
    found += [
        _by_cause("Known failures", "doubtful", by_status.get("known", []), brief),
        _disagreements(report.cases, limit),
        _failing_ops(report.cases),
        Section("Errors", "bad", first_errors, len(errors) - len(first_errors)),
        _worst_failures(report, rerun, limit, in_full),
        findings_section(report.findings, brief),
    ]
    return [section for section in found if section.entries]


def _worst_failures(report: Report, rerun: Rerun, limit: int | None, in_full: bool) -> Section:
    """A short report shows only the worst failure of each finding, as the others tell the same."""
    failures = worst_first(result for result in report.cases if result.status == "fail")
    finding_of = {id: number for number, f in enumerate(report.findings) for id in f.cases}
    by_finding = grouped(failures, lambda r: (r.case.op, finding_of.get(r.case.id))).values()
    shown = interleaved(by_finding) if in_full else [results[0] for results in by_finding]
    entries = [case_entry(result, rerun) for result in shown[:limit]]
    return Section("Worst failures", "bad", entries, len(failures) - len(entries))


def case_entry(result: CaseResult, rerun: Rerun) -> Paragraph:
    name = result.case.id
    return Paragraph(name, "", describe(result), (), rerun.command(name), result.picture)


def describe(result: CaseResult, where: str = "") -> list[str]:
    """The lines that explain a case's status. `where` may replace its worst element's place."""
    lines = printable_lines(result.reason) if result.reason else []
    worst = result.worst
    if worst is None or (result.status == "fail" and lines and not result.wrong_elements):
        return lines
    where = where or f"{worst.output} at {position(worst.index)}, offset {worst.offset}"
    if result.wrong_elements:
        where += f"; {result.wrong_elements:,} of {count(result.elements, 'element')} wrong"
    actual, expected = pair(worst.actual, worst.expected)
    limit = f"allowed error {figure(worst.allowed)}"
    if result.rule == "exact":
        limit = "and the bits must be equal"
    elif result.rule == "spec":
        limit += f" (spec: {result.case.tolerance})"
    return [*lines, where, f"actual {actual}, expected {expected}, {limit}"]


def disagreement(result: CaseResult) -> str:
    spec, derived = share(result.max_ratio), share(result.derived_ratio)
    if magnitude(result.max_ratio) > 1:
        return f"fails the spec's tolerance ({spec}) but meets the derived bound ({derived})"
    return f"meets the spec's tolerance ({spec}) but exceeds the derived bound ({derived})"


def _unsupported(report: Report, declined: Sequence[CaseResult], limit: int | None) -> Section:
    section = _by_cause("Unsupported", "faint", declined, limit)
    if not report.lacking_ops:
        return section
    names = some_of(report.lacking_ops, limit or len(report.lacking_ops))
    lacking = Paragraph(f"{count(len(report.lacking_ops), 'op')} that it lacks", names)
    return replace(section, entries=[lacking, *section.entries])


def left_out_section(results: Sequence[CaseResult]) -> Section:
    entries = [Paragraph(how_many, why) for how_many, why in left_out(results)]
    return Section("Not judged", "faint", entries)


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
    return Section(
        "Common mistakes that the passing cases would have shown",
        "faint",
        entries,
        len(surveys) - len(entries),
    )


def _by_cause(title: str, tone: Tone, results: Sequence[CaseResult], limit: int | None) -> Section:
    """An entry for each reason. Reasons that end with their op's name are listed together."""
    groups = grouped(results, lambda result: cause(result).removesuffix(result.case.op))
    entries = []
    for stem, group in sorted(groups.items(), key=lambda item: -len(item[1]))[:limit]:
        endings = dict.fromkeys(cause(result).removeprefix(stem) for result in group)
        reason = stem + ", ".join(filter(None, endings))
        entries.append(Paragraph(count(len(group), "case"), reason or "no reason given"))
    return Section(title, tone, entries, len(groups) - len(entries))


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
    counts = Counter(
        f"{' and '.join(why.outputs)} of {op}" for op, why in indecisions
    ).most_common()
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
    raised = re.fullmatch(r"(.*) \((\S+:\d+)\)", cause(result))
    return (without_numbers(raised[1]), raised[2]) if raised else (cause(result), "")


def _error(results: Sequence[CaseResult], rerun: Rerun, limit: int | None) -> Paragraph:
    """The entry for some cases that ended in the same error. The first stands for them all."""
    first = results[0]
    summary, *output = printable_lines(first.reason.strip())
    others = f"and {len(results) - 1:,} more" if len(results) > 1 else ""
    shown = output[-_OUTPUT_LINES:] if limit else output
    return Paragraph(first.case.id, others, [summary], shown, rerun.command(first.case.id))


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


def finding_lines(finding: Finding) -> list[str]:
    case = finding.spec and without_definition(finding.spec)
    labelled = {"When": finding.trigger, "Smallest case": case, "Fix": finding.fix}
    return [finding.message, *(f"{label}: {text}" for label, text in labelled.items() if text)]
