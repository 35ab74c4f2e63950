"""`verify --junit`: a test suite for each implementation, and a test for each case."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from normcheck._core.findings import Finding
from normcheck._judge.results import CaseResult, Report, cause
from normcheck._reports.case_text import describe, disagreement, finding_lines, unjudged
from normcheck._reports.rerun import Rerun
from normcheck._reports.text import printable, printable_lines, shell_command
from normcheck._version import __version__

_TOTALS = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


def render(reports: Sequence[Report], reruns: Sequence[Rerun]) -> str:
    root = Element("testsuites", name="normcheck")
    for report, rerun in zip(reports, reruns, strict=True):
        # CI systems tell tests apart by class and name alone.
        prefix = f"normcheck.{report.implementation.name}" if len(reports) > 1 else "normcheck"
        root.append(_suite(report, rerun, printable(prefix)))
    _add_totals(root, reports)
    del root.attrib["skipped"]  # Jenkins's xUnit schema allows it on a suite only
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _suite(report: Report, rerun: Rerun, prefix: str) -> Element:
    suite = Element("testsuite", name=printable(report.implementation.name or "normcheck"))
    _add_properties(suite, report)
    findings = defaultdict(list)
    for finding in report.findings:
        for case_id in finding.cases:
            findings[case_id].append(finding)
    for result in report.listed_cases:
        test = _test(suite, f"{prefix}.{result.case.op}", result.case.id, result.seconds)
        _add_outcome(test, result, findings[result.case.id], rerun)
        _add_output(test, "system-out", _not_judged([result]))
    if report.lacking_ops:
        message = f"unsupported: {', '.join(report.lacking_ops)}"
        SubElement(_test(suite, prefix, "ops that it lacks"), "skipped", message=message)
    if report.exit_status == 2:
        # No case failed, yet the run must not look green.
        test = _test(suite, prefix, "the run is complete")
        _add_detail(test, "error", "incomplete", _text(report.problems).split("\n"))
    _add_output(suite, "system-out", [*_not_judged(report.cases), *report.notes])
    _add_output(suite, "system-err", report.problems)
    _add_totals(suite, [report])
    return suite


def _not_judged(results: Sequence[CaseResult]) -> list[str]:
    return [f"Not judged: {text}" for text in unjudged(results)]


def _test(suite: Element, group: str, name: str, seconds: float = 0) -> Element:
    time = f"{seconds:.3f}"
    return SubElement(suite, "testcase", classname=group, name=printable(name), time=time)


def _add_outcome(test: Element, result: CaseResult, findings: list[Finding], rerun: Rerun) -> None:
    if result.status in ("fail", "error"):
        lines = describe(result) or [result.status]
        message = "; ".join(lines) if result.status == "fail" else cause(result)
        if result.verdicts_disagree:
            lines.append(disagreement(result))
        lines += [f"{finding.code}: {' '.join(finding_lines(finding))}" for finding in findings]
        lines.append(shell_command(rerun.command(result.case.id)))
        tag = "failure" if result.status == "fail" else "error"
        _add_detail(test, tag, findings[0].code if findings else result.status, lines, message)
    elif result.status != "pass":
        reason = ": ".join(filter(None, [result.status, cause(result)]))
        SubElement(test, "skipped", message=printable(reason))


def _add_detail(test: Element, tag: str, kind: str, lines: list[str], message: str = "") -> None:
    detail = SubElement(test, tag, message=printable(message or lines[0]), type=kind)
    detail.text = _text(lines)


def _add_output(element: Element, tag: str, remarks: Sequence[str]) -> None:
    if remarks:
        SubElement(element, tag).text = _text(remarks)


def _add_properties(suite: Element, report: Report) -> None:
    values = {
        "normcheck": __version__,
        "source": report.source,
        "model": report.model.name,
        "device": report.implementation.device,
        **report.implementation.versions,
    }
    properties = SubElement(suite, "properties")
    for name, value in values.items():
        if value:
            SubElement(properties, "property", name=printable(name), value=printable(value))


def _add_totals(element: Element, reports: Sequence[Report]) -> None:
    element.set("time", f"{sum(case.seconds for report in reports for case in report.cases):.3f}")
    for total, tag in _TOTALS.items():
        element.set(total, str(sum(1 for _ in element.iter(tag))))


def _text(entries: Iterable[str]) -> str:
    return "\n".join(line for entry in entries for line in printable_lines(entry))
