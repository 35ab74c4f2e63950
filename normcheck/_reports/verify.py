"""The report of `verify` as a document: for a screen, and for a file."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from rich.console import Console

from normcheck._bounds.error_model import STANDARD, ErrorModel
from normcheck._core.case import Case
from normcheck._judge.results import CaseResult, Report, Status, worst_first
from normcheck._reports.case_text import not_judged
from normcheck._reports.console import print_document
from normcheck._reports.document import TONE_OF_EXIT_STATUS, Block, Remark, Section, Verdict
from normcheck._reports.rerun import Rerun
from normcheck._reports.sections import Pointers, sections
from normcheck._reports.tables import case_table, letter_of, main_table
from normcheck._reports.text import count, printable, printable_lines

_ROWS = 24  # a screen
_ENTRIES_ON_TERMINAL, _ENTRIES_IN_A_FILE = 3, 6  # of each section
_PASSING_PICTURES = 3
_VERDICTS = {0: "PASSED", 1: "FAILED", 2: "INCOMPLETE"}  # by exit status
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


def print_reports(
    console: Console, reports: Sequence[Report], reruns: Sequence[Rerun], verbose: bool
) -> None:
    pointers, limit = list(map(Pointers, reruns)), None if verbose else _ENTRIES_ON_TERMINAL
    print_document(console, list(on_screen(reports, pointers, limit, "-v")))


def on_screen(
    reports: Sequence[Report], pointers: Sequence[Pointers], limit: int | None, more: str
) -> Iterator[Block]:
    """What matters most comes last, where the eye is.

    Without a `limit` on the entries of a section, all is shown. `more` names what lifts it.
    """
    named, in_full = _with_owners(reports), limit is None
    for report, whose in named if in_full else ():
        yield from _environment(report, whose)
        yield case_table(report.listed_cases, f"Cases{whose}")
    yield main_table(reports, None if in_full else _ROWS)
    for (report, whose), own in zip(named, pointers, strict=True):
        for section in sections(report, own, limit, in_full):
            yield replace(section, title=section.title + whose)
    yield ""
    yield from (outcome(report, whose) for report, whose in named)
    for report, whose in named:
        for remark in (*(_advice(report) if in_full else _gaps(report, more)), *remarks(report)):
            yield remark._replace(title=remark.title + whose)


def render_markdown(reports: Sequence[Report], reruns: Sequence[Rerun]) -> str:
    from normcheck._reports import markdown

    return markdown.render(_title(reports), list(_in_a_file(reports, reruns, is_page=False)))


def render_page(reports: Sequence[Report], reruns: Sequence[Rerun]) -> str:
    from normcheck._reports import page

    return page.render(_title(reports), list(_in_a_file(reports, reruns, is_page=True)))


def _in_a_file(
    reports: Sequence[Report], reruns: Sequence[Rerun], is_page: bool
) -> Iterator[Block]:
    """What matters most comes first. Only a page has room for every case, and shows pictures."""
    named = _with_owners(reports)
    for report, whose in named:
        yield outcome(report, whose)
        yield from _environment(report)
        yield from (*_advice(report), *remarks(report))
    yield main_table(reports)
    for (report, whose), pointers in zip(named, map(Pointers, reruns), strict=True):
        for section in reversed(sections(report, pointers, _ENTRIES_IN_A_FILE, in_full=True)):
            yield replace(section, title=section.title + whose)
        if is_page and not report.summary["fail"]:
            pictured = [r for r in worst_first(report.cases) if r.picture][:_PASSING_PICTURES]
            yield Section(f"Closest to the limit{whose}", "", list(map(pointers.entry, pictured)))
        if is_page:
            title = f"All {count(len(report.listed_cases), 'case')}{whose}"
            yield replace(case_table(report.listed_cases, title), is_folded=True)


def _with_owners(reports: Sequence[Report]) -> list[tuple[Report, str]]:
    """Each report, with what says after a title whose it is. A single one needs nothing."""
    if len(reports) == 1:
        return [(reports[0], "")]
    return [(r, f" ({letter_of(n)}: {r.implementation.name})") for n, r in enumerate(reports)]


def headline(source: str, implementations: Sequence[str], model: ErrorModel) -> str:
    """Which implementations ran on which cases, and under which model if not the standard one."""
    under = "" if model == STANDARD else f", model {model.name}"
    return f"{', '.join(implementations)} on {source}{under}"


def _title(reports: Sequence[Report]) -> str:
    names = [report.implementation.name for report in reports]
    return headline(reports[0].source, names, reports[0].model)


def _environment(report: Report, whose: str = "") -> list[str]:
    """The libraries and the device that an implementation ran on, as far as it says."""
    parts = [f"{name} {version}" for name, version in report.implementation.versions.items()]
    if report.implementation.device:
        parts.append(f"device {report.implementation.device}")
    return [f"Ran on {', '.join(parts)}{whose}"] if parts else []


def outcome(report: Report, whose: str = "") -> Verdict:
    """The verdict's line. Its counts leave out the ops that the kernel lacks."""
    cases, status = report.listed_cases, report.exit_status
    passed = [result.case for result in cases if result.status == "pass"]
    details = {"pass": _covered(passed) if status == 0 else "", "unsupported": _declined(cases)}
    summary = Counter(result.status for result in cases)
    counts = counted(summary, details)
    if status == 0 and (left_out := sum(result.left_out_elements for result in cases)):
        counts += f"; {count(left_out, 'element')} not judged"
    return Verdict(_VERDICTS[status], TONE_OF_EXIT_STATUS[status], counts + whose)


def counted(summary: Mapping[Any, int], details: Mapping[str, str] | None = None) -> str:
    """Such as "3 failed, 9 passed". `details` has, for some statuses, what to add in brackets."""
    counts = []
    for status, words in _STATUS_WORDS.items():
        detail = f" ({details[status]})" if details and details.get(status) else ""
        counts += [f"{summary[status]:,} {words}{detail}"] if summary[status] else []
    return ", ".join(counts) or "no cases"


def _covered(passed: Sequence[Case]) -> str:
    """The ops and dtypes of the cases that passed, by name or else by number."""

    def named(names: Iterable[str], noun: str) -> str:
        distinct = list(dict.fromkeys(names))
        return ", ".join(distinct) if len(distinct) <= 2 else count(len(distinct), noun)

    ops = named((case.op for case in passed), "op")
    return f"{ops} in {named((case.dtype.name for case in passed), 'dtype')}"


def _declined(results: Sequence[CaseResult]) -> str:
    """Name what the unsupported cases have that no case which ran has, such as "int8".

    Each counts for the first such trait that it has, and the commonest traits are named.
    """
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
    """The letter of the axis that is last in memory, which every kernel can reduce."""
    return case.layout.order[-1]


def remarks(report: Report) -> list[Remark]:
    """The outputs that were not judged, the notes and the problems."""
    return [
        *(Remark("Not judged", "doubtful", [printable(text)]) for text in not_judged(report.cases)),
        *(Remark("Note", "", printable_lines(note)) for note in report.notes),
        *(Remark("Problem", "doubtful", printable_lines(problem)) for problem in report.problems),
    ]


def _gaps(report: Report, more: str) -> list[Remark]:
    """How many known mistakes a pass leaves open. `more` names what lists them, such as -v."""
    number = sum(len(survey.not_ruled_out) for survey in report.mistakes)
    if not number or report.exit_status:
        return []
    text = f"{count(number, 'common mistake')} could not be ruled out; {more} lists all."
    return [Remark("Note", "", [text])]


def _advice(report: Report) -> list[Remark]:
    """How to hold the kernel to the assumptions that it met, unless the run did that already."""
    if not report.assume or list(report.assume) == report.model.assumptions:
        return []
    text = "the same cases pass under a narrower bound. To keep to it, put in normcheck.toml:"
    return [Remark("Sharper", "", [text, f"assume = {json.dumps(report.assume)}"])]
