"""What a report says below its table, in words that every format shares."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from normcheck._bounds.error_model import STANDARD, ErrorModel
from normcheck._core.case import Case
from normcheck._core.errors import some_of
from normcheck._core.findings import Finding
from normcheck._judge.ranking import grouped, in_turn, interleaved, magnitude, worst_first
from normcheck._judge.results import (
    FAILING,
    CaseResult,
    Implementation,
    Report,
    RuledOut,
    Status,
    cause,
    without_numbers,
)
from normcheck._reports.paragraphs import Paragraph, Remark, Section, Verdict
from normcheck._reports.rerun import Rerun
from normcheck._reports.table import TONE_OF_EXIT_STATUS, Tone
from normcheck._reports.text import count, figure, pair, position, printable, printable_lines, share
from normcheck._reports.unjudged import left_out, not_judged
from normcheck._spec.writing import without_definition

_OUTPUT_LINES = 18  # a traceback, and then the kernel's last output
VERDICTS = {0: "PASSED", 1: "FAILED", 2: "INCOMPLETE"}  # by exit status
_STATUS_WORDS: dict[Status, str] = {
    "fail": "failed",
    "error": "ended in error",
    "pass": "passed",
    "known": "known to fail",
    "inconclusive": "inconclusive",
    "unsupported": "unsupported",
}


# What the cases that a kernel declines may have in common, each named by a field of the case.
_TRAITS: tuple[Callable[[Case], str], ...] = (
    lambda case: case.dtype.name,
    lambda case: "blocked layouts" if case.layout.blocks else case.layout.name,
    lambda case: "other output dtypes" if case.output_dtype != case.dtype else "",
    lambda case: "other axes" if case.attrs.get("axes", _last(case)) != _last(case) else "",
)
_NAMES_IN_A_VERDICT = 3


def sections(report: Report, rerun: Rerun, limit: int | None, in_full: bool) -> list[Section]:
    """From what matters least to what matters most, each with about `limit` entries at most.

    Only a report `in_full` has those that call for no action. The verdict counts their cases.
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
    """A short report has only the worst of each finding, as the others tell the same."""
    failures = worst_first(result for result in report.cases if result.status == "fail")
    finding_of = {id: number for number, f in enumerate(report.findings) for id in f.cases}
    by_finding = grouped(failures, lambda r: (r.case.op, finding_of.get(r.case.id))).values()
    shown = interleaved(by_finding) if in_full else [results[0] for results in by_finding]
    entries = [case_entry(result, rerun) for result in shown[:limit]]
    return Section("Worst failures", "bad", entries, len(failures) - len(entries))


def case_entry(result: CaseResult, rerun: Rerun) -> Paragraph:
    name = result.case.id
    return Paragraph(name, "", describe(result), (), rerun.command(name), result.picture)


def remarks(report: Report) -> list[Remark]:
    """The outputs that were not judged, the notes and the problems."""
    return [
        *(Remark("Not judged", "doubtful", [printable(text)]) for text in not_judged(report.cases)),
        *(Remark("Note", "", printable_lines(note)) for note in report.notes),
        *(Remark("Problem", "doubtful", printable_lines(problem)) for problem in report.problems),
    ]


def gaps(report: Report, more: str) -> list[Remark]:
    """In one line, what the section on mistakes says in full. `more` is what lists them."""
    number = sum(len(survey.not_ruled_out) for survey in report.mistakes)
    if not number or report.exit_status:
        return []
    text = f"{count(number, 'common mistake')} could not be ruled out; {more} lists all."
    return [Remark("Note", "", [text])]


def advice(report: Report) -> list[Remark]:
    """How to hold the kernel to the assumptions that it met, unless the run did that already."""
    if not report.assume or list(report.assume) == report.model.assumptions:
        return []
    text = "the same cases pass under a narrower bound. To keep to it, put in normcheck.toml:"
    return [Remark("Sharper", "", [text, f"assume = {json.dumps(report.assume)}"])]


def describe(result: CaseResult, where: str = "") -> list[str]:
    """Why a case has its status: the reason, then `where` the worst element is, and its figures."""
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


def headline(source: str, implementations: Sequence[str], model: ErrorModel) -> str:
    """Which implementation, on which cases."""
    under = "" if model == STANDARD else f", model {model.name}"
    return f"{', '.join(implementations)} on {source}{under}"


def report_headline(reports: Sequence[Report]) -> str:
    names = [report.implementation.name for report in reports]
    return headline(reports[0].source, names, reports[0].model)


def environment(implementation: Implementation) -> str:
    """The libraries and the device that an implementation ran on, as far as it says."""
    parts = [f"{name} {version}" for name, version in implementation.versions.items()]
    if implementation.device:
        parts.append(f"device {implementation.device}")
    return ", ".join(parts)


def outcome(report: Report) -> Verdict:
    """The counts leave out the ops that the kernel lacks."""
    cases, status = report.listed_cases, report.exit_status
    passed = [result.case for result in cases if result.status == "pass"]
    asides = {"pass": _covered(passed) if status == 0 else "", "unsupported": _declined(cases)}
    summary = Counter(result.status for result in cases)
    return Verdict(VERDICTS[status], TONE_OF_EXIT_STATUS[status], counted(summary, asides))


def counted(summary: Mapping[Any, int], asides: Mapping[str, str] | None = None) -> str:
    """`asides` has, for some statuses, what to add in brackets."""
    counts = []
    for status, words in _STATUS_WORDS.items():
        aside = f" ({asides[status]})" if asides and asides.get(status) else ""
        counts += [f"{summary[status]:,} {words}{aside}"] if summary[status] else []
    return ", ".join(counts) or "no cases"


def _covered(passed: Sequence[Case]) -> str:
    def named(names: Iterable[str], noun: str) -> str:
        distinct = list(dict.fromkeys(names))
        return ", ".join(distinct) if len(distinct) <= 2 else count(len(distinct), noun)

    ops = named((case.op for case in passed), "op")
    return f"{ops} in {named((case.dtype.name for case in passed), 'dtype')}"


def _declined(results: Sequence[CaseResult]) -> str:
    """The traits that the kernel always declined, by how many cases each accounts for."""
    taken = {t(r.case) for r in results if r.status != "unsupported" for t in _TRAITS}
    declined = (result.case for result in results if result.status == "unsupported")
    names = Counter(
        next((name for trait in _TRAITS if (name := trait(case)) and name not in taken), "")
        for case in declined
    )
    known = [name for name, _ in names.most_common() if name]
    has_others = known and ("" in names or len(known) > _NAMES_IN_A_VERDICT)
    return ", ".join(known[:_NAMES_IN_A_VERDICT]) + (" and more" if has_others else "")


def _last(case: Case) -> str:
    return case.layout.order[-1]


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
    """What a pass means. Ops with gaps come first, and -v names all."""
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
    """Reasons that differ only in the op that they end with are one."""
    groups = grouped(results, lambda result: cause(result).removesuffix(result.case.op))
    entries = []
    for stem, group in sorted(groups.items(), key=lambda item: -len(item[1]))[:limit]:
        endings = dict.fromkeys(cause(result).removeprefix(stem) for result in group)
        reason = stem + ", ".join(filter(None, endings))
        entries.append(Paragraph(count(len(group), "case"), reason or "no reason given"))
    return Section(title, tone, entries, len(groups) - len(entries))


def _failing_ops(results: Sequence[CaseResult]) -> Section:
    """For a table so long that its failing rows have scrolled away."""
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
    """One case stands for all that ended in the same way."""
    first = results[0]
    summary, *output = printable_lines(first.reason.strip())
    others = f"and {len(results) - 1:,} more" if len(results) > 1 else ""
    shown = output[-_OUTPUT_LINES:] if limit else output
    return Paragraph(first.case.id, others, [summary], shown, rerun.command(first.case.id))


def findings_section(findings: Sequence[Finding], limit: int | None) -> Section:
    """Under a limit, no op's second finding displaces another op's likeliest."""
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
