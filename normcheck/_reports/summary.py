"""What a report says of a run as a whole: its headline, its verdict and the remarks after that."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from normcheck._bounds.error_model import STANDARD, ErrorModel
from normcheck._core.case import Case
from normcheck._judge.results import (
    CaseResult,
    Implementation,
    Report,
    Status,
)
from normcheck._reports.paragraphs import Remark, Verdict
from normcheck._reports.table import TONE_OF_EXIT_STATUS
from normcheck._reports.text import count, printable, printable_lines
from normcheck._reports.unjudged import not_judged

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


def headline(source: str, implementations: Sequence[str], model: ErrorModel) -> str:
    """Which implementations ran on which cases, and under which model if not the standard one."""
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
    """The verdict's line. Its counts leave out the ops that the kernel lacks."""
    cases, status = report.listed_cases, report.exit_status
    passed = [result.case for result in cases if result.status == "pass"]
    details = {"pass": _covered(passed) if status == 0 else "", "unsupported": _declined(cases)}
    summary = Counter(result.status for result in cases)
    counts = counted(summary, details)
    if status == 0 and (left_out := sum(result.left_out_elements for result in cases)):
        counts += f"; {count(left_out, 'element')} not judged"
    return Verdict(VERDICTS[status], TONE_OF_EXIT_STATUS[status], counts)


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


def remarks(report: Report) -> list[Remark]:
    """The outputs that were not judged, the notes and the problems."""
    return [
        *(Remark("Not judged", "doubtful", [printable(text)]) for text in not_judged(report.cases)),
        *(Remark("Note", "", printable_lines(note)) for note in report.notes),
        *(Remark("Problem", "doubtful", printable_lines(problem)) for problem in report.problems),
    ]


def gaps(report: Report, more: str) -> list[Remark]:
    """How many known mistakes a pass leaves open. `more` names what lists them, such as -v."""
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
