"""What `show`, `explain`, `fuzz` and `audit` print."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from rich.console import Console
from rich.text import Text

from normcheck._core.case import Case
from normcheck._judge.results import CaseResult, Report
from normcheck._ops import op_for
from normcheck._reports.case_text import describe, disagreement, finding_lines
from normcheck._reports.console import plain, print_document, print_line, print_wrapped
from normcheck._reports.document import Paragraph, Section, Verdict
from normcheck._reports.pictures import print_picture
from normcheck._reports.sections import findings_section, left_out_section
from normcheck._reports.tables import figures_table
from normcheck._reports.text import count, figure, pair, position, printable_lines, share
from normcheck._reports.verify import counted, outcome, remarks

if TYPE_CHECKING:
    from normcheck._jobs.audit import OpAudit
    from normcheck._jobs.explain import Explanation
    from normcheck._jobs.fuzz import Fault

_BAR_CELLS = 20


def print_case(console: Console, report: Report) -> None:
    (result,) = report.cases
    print_line(console, plain(result.case.id, "bold"), f" on {report.implementation.name}")
    print_wrapped(console, Text(_what(result.case), "dim"))
    if result.picture:
        console.line()
        print_picture(console, result.picture)
    print_document(console, [figures_table(result), ""])
    for line in describe(result):
        print_wrapped(console, line)
    if result.verdicts_disagree:
        print_wrapped(console, f"It {disagreement(result)}.")
    print_document(console, [left_out_section([result]), findings_section(report.findings, None)])
    if closing := remarks(report):
        print_document(console, ["", *closing])


def _what(case: Case) -> str:
    sizes = " ".join(f"{axis}={size}" for axis, size in case.sizes.items())
    formats = dict.fromkeys(
        [f"{case.dtype} {case.layout}", f"{case.output_dtype} {case.output_layout}"]
    )
    attrs = (f"{name}={value}" for name, value in case.attrs.items() if value is not None)
    return ", ".join([case.op, " to ".join(formats), sizes, *attrs])


def print_explanation(console: Console, found: "Explanation", result: CaseResult | None) -> None:
    case, model = found.arithmetic.case, found.arithmetic.model
    print_line(console, plain(case.id, "bold"))
    print_wrapped(console, op_for(case).written(case.attrs))
    console.line()
    which = "the kernel's worst element" if result else "the largest allowed error"
    print_wrapped(console, f"{found.slot.name} at {position(found.index)}: {which}")
    print_wrapped(console, _values(found, result), indent=2)
    console.line()
    if op_for(case).exact:
        print_wrapped(console, "This op moves data, so the derived rule is equal bits.")
    else:
        print_wrapped(console, Text(f"Derived bound, {model.name} model", "bold"))
        for assumption in _assumptions(found):
            print_wrapped(console, assumption, indent=2)
        console.line()
        _print_terms(console, found)
    if case.tolerance:
        print_wrapped(
            console, f"The spec's tolerance, {case.tolerance}, decides the verdict in its place."
        )


def _values(found: "Explanation", result: CaseResult | None) -> str:
    if result is None or result.worst is None:
        return f"expected {found.expected:.9g}"
    worst = result.worst
    error = figure(abs(worst.actual - worst.expected))
    actual, expected = pair(worst.actual, worst.expected)
    values = f"actual {actual}, expected {expected}, error {error}"
    if result.status != "inconclusive":  # whose element is a typical one, and not the worst
        values += f", error/allowed {share(result.max_ratio)}"
    return f"{values}: {result.status}"


def _assumptions(found: "Explanation") -> Iterator[str]:
    accumulator = found.arithmetic.accumulator
    yield f"arithmetic in {accumulator}, u = 2^-{accumulator.precision}"
    for axes, length, depth in found.sums:
        yield f"a sum over {axes}: {length:,} terms, at most {math.ceil(depth):,} additions deep"
    if scaled := found.slot.quantization:
        scales = scaled.starting_at(found.index).scales or (scaled.scale,)
        yield f"errors in codes, which are scaled by {scales[0]:g}"


def _print_terms(console: Console, found: "Explanation") -> None:
    if math.isnan(found.derived):
        note = "Not judged: sound kernels differ here, after a NaN, an infinity or 0 / 0."
        print_wrapped(console, note, indent=2)
        return
    width = max(map(len, [*found.terms, "allowed"]))
    for name, size in sorted(found.terms.items(), key=lambda term: -term[1]):
        part = 1.0 if math.isinf(size) else 0.0
        if math.isfinite(found.derived):
            part = size / found.derived
        bar = Text("#" * round(part * _BAR_CELLS), "cyan")
        print_line(console, f"  {name:<{width}}  {figure(size):>9}  {min(part, 1):>4.0%}  ", bar)
    print_line(console, Text(f"  {'allowed':<{width}}  {figure(found.derived):>9}", "bold"))


def print_fault(console: Console, fault: "Fault", command: Sequence[str]) -> None:
    finding, result = fault.finding, fault.result
    traceback = printable_lines(result.reason)[1:] if result.status == "error" else ()
    title = f"{finding.op}: {finding.code}"
    entry = Paragraph(title, "", finding_lines(finding), traceback, command)
    print_document(console, [Section("Found", "bad", [entry])])


def print_outcome(console: Console, statuses: Mapping[str, Counter[str]], report: Report) -> None:
    """The end of `fuzz`. The report has a case for each fault."""
    entries = [Paragraph(op, counted(counts)) for op, counts in statuses.items()]
    verdict = outcome(report)._replace(counts=f"{count(len(report.cases), 'fault')} found")
    # Without its cases, the report gives only notes and problems, and no "Not judged" remarks.
    closing = remarks(replace(report, cases=()))
    print_document(console, [Section("Cases tried", "faint", entries), "", verdict, *closing])


def print_audit(console: Console, source: str, audits: Sequence["OpAudit"]) -> None:
    print_wrapped(console, f"Known wrong formulas against {source}")
    for audit in audits:
        tried = audit.caught + len(audit.slips)
        console.line()
        summary = f": {count(audit.cases, 'case')}, which catch {audit.caught} of {tried}"
        print_wrapped(console, Text(audit.op, "bold"), summary)
        for slip in audit.slips:
            passes = f": a kernel passes in which {slip.name}"
            print_wrapped(console, Text(slip.code, "red"), passes, indent=2, hang=4)
            ways = [f"add {slip.remedy}"] if slip.remedy else []
            ways += ["remove the tolerance"] if slip.bound_catches else []
            print_wrapped(console, Text(", or ".join(ways), "dim"), indent=6)
    documents = [text for audit in audits for text in audit.additions.values()]
    if documents:
        console.line()
        print_wrapped(console, Text("Cases to add: append these documents to the spec", "bold"))
        for line in (line for text in documents for line in ("---", *text.splitlines())):
            print_line(console, line)
    verdict = Verdict("NO GAPS", "good", "every known wrong formula is caught")
    if slips := sum(len(audit.slips) for audit in audits):
        verdict = Verdict("GAPS", "bad", f"{count(slips, 'wrong formula')} would pass")
    print_document(console, ["", verdict])
