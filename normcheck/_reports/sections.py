"""What a report says below its table, in words that every format shares."""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from normcheck._bounds.error_model import STANDARD, ErrorModel
from normcheck._core.findings import Finding
from normcheck._core.picture import Picture
from normcheck._judge.ranking import grouped, in_turn, magnitude, worst_first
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
from normcheck._reports.rerun import Rerun
from normcheck._reports.table import TONE_OF_EXIT_STATUS, Tone
from normcheck._reports.text import count, figure, pair, position, printable, printable_lines, share
from normcheck._reports.unjudged import left_out, not_judged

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


@dataclass(frozen=True)
class Paragraph:
    title: str
    text: str = ""  # follows the title
    details: Sequence[str] = ()
    output: Sequence[str] = ()  # a kernel's own words, line for line
    command: Sequence[str] = ()
    picture: Picture | None = None


@dataclass(frozen=True)
class Section:
    title: str
    tone: Tone
    entries: Sequence[Paragraph]
    omitted: int = 0  # entries beyond the limit


def sections(report: Report, rerun: Rerun, limit: int | None) -> list[Section]:
    """From what matters least to what matters most, each with about `limit` entries at most."""
    by_status = grouped(report.cases, lambda result: result.status)
    brief = 2 * limit if limit else None  # for entries of a line or two
    errors = list(grouped(by_status.get("error", []), _kind_of_error).values())
    failures = worst_first(by_status.get("fail", []))
    first_errors = [_error(results, rerun, limit) for results in errors[:limit]]
    worst = [case_entry(result, rerun) for result in failures[:limit]]
    found = [
        _unsupported(report, brief),
        left_out_section(report.cases),
        _mistakes(report.mistakes, limit),
        _inconclusive(by_status.get("inconclusive", []), limit),
        _by_cause("Known failures", "doubtful", by_status.get("known", []), brief),
        _disagreements(report.cases, limit),
        _failing_ops(report.cases),
        Section("Errors", "bad", first_errors, len(errors) - len(first_errors)),
        Section("Worst failures", "bad", worst, len(failures) - len(worst)),
        findings_section(report.findings, brief),
    ]
    return [section for section in found if section.entries]


def case_entry(result: CaseResult, rerun: Rerun) -> Paragraph:
    name = result.case.id
    return Paragraph(name, "", describe(result), (), rerun.command(name), result.picture)


def remarks(report: Report) -> list[tuple[str, Tone, list[str]]]:
    """What was not judged, advice, notes and problems, each with a title, a tone and its lines."""
    return [
        *(("Not judged", "doubtful", [printable(text)]) for text in not_judged(report.cases)),
        *(("Sharper", "", lines) for lines in [advice(report)] if lines),
        *(("Note", "", printable_lines(note)) for note in report.notes),
        *(("Problem", "doubtful", printable_lines(problem)) for problem in report.problems),
    ]


def advice(report: Report) -> list[str]:
    """How to hold the kernel to the assumptions that it met, unless the run did that already."""
    if not report.assume or list(report.assume) == report.model.assumptions:
        return []
    return [
        f"its errors are as small as if {' and '.join(map(_assumed, report.assume))}. "
        "To hold it to that narrower bound, put in normcheck.toml:",
        f"assume = {json.dumps(report.assume)}",
    ]


def _assumed(assumption: str) -> str:
    depth = assumption.partition("=")[2]
    return f"no sum were over {depth} additions deep" if depth else "it rounded only once"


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
    limit = f"allowed {figure(worst.allowed)}, used {share(result.max_ratio)}"
    if result.status == "inconclusive":
        limit = f"allowed {figure(worst.allowed)}"
    elif result.rule == "exact":
        limit = "allowed 0: bits must be equal"
    elif result.rule == "spec":
        limit += f" (spec: {result.case.tolerance})"
    return [*lines, where, f"actual {actual}, expected {expected}, {limit}"]


def disagreement(result: CaseResult) -> str:
    spec, derived = share(result.max_ratio), share(result.derived_ratio)
    if magnitude(result.max_ratio) > 1:
        return f"fails the spec's tolerance ({spec}) but meets the derived bound ({derived})"
    return f"meets the spec's tolerance ({spec}) but exceeds the derived bound ({derived})"


def headline(source: str, implementations: Sequence[str], cases: int, model: ErrorModel) -> str:
    """Which cases, and which implementation."""
    under = "" if model == STANDARD else f", model {model.name}"
    return f"{count(cases, 'case')} of {source} on {', '.join(implementations)}{under}"


def report_headline(reports: Sequence[Report]) -> str:
    names = [report.implementation.name for report in reports]
    return headline(reports[0].source, names, len(reports[0].cases), reports[0].model)


def environment(implementation: Implementation) -> str:
    """The libraries and the device that an implementation ran on, as far as it says."""
    parts = [f"{name} {version}" for name, version in implementation.versions.items()]
    if implementation.device:
        parts.append(f"device {implementation.device}")
    return ", ".join(parts)


def outcome(report: Report) -> tuple[str, Tone, str]:
    """The verdict in a word, its tone, and the counts behind it."""
    status = report.exit_status
    return VERDICTS[status], TONE_OF_EXIT_STATUS[status], counted(report.summary)


def counted(summary: Mapping[str, int]) -> str:
    counts = [f"{summary[s]:,} {words}" for s, words in _STATUS_WORDS.items() if summary[s]]
    return ", ".join(counts) or "no cases"


def _unsupported(report: Report, limit: int | None) -> Section:
    declined = [result for result in report.listed_cases if result.status == "unsupported"]
    section = _by_cause("Unsupported", "faint", declined, limit)
    if not report.lacking_ops:
        return section
    few = limit is None or len(report.lacking_ops) <= limit
    ops = ", ".join(report.lacking_ops) if few else count(len(report.lacking_ops), "op")
    lacking = Paragraph("the cases", f"of {ops}, which it does not implement")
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
    labelled = {"When": finding.trigger, "Smallest case": finding.spec, "Fix": finding.fix}
    return [finding.message, *(f"{label}: {text}" for label, text in labelled.items() if text)]
