"""What `fuzz` prints."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from rich.console import Console

from normcheck._jobs.fuzz import Fault
from normcheck._judge.results import Report
from normcheck._reports.paragraphs import Paragraph, Section, print_remarks, print_section
from normcheck._reports.sections import finding_lines
from normcheck._reports.summary import VERDICTS, counted, remarks
from normcheck._reports.terminal.console import print_line
from normcheck._reports.text import count, printable_lines


def print_fault(console: Console, fault: Fault, command: Sequence[str]) -> None:
    finding, result = fault.finding, fault.result
    traceback = printable_lines(result.reason)[1:] if result.status == "error" else ()
    title = f"{finding.op}: {finding.code}"
    entry = Paragraph(title, "", finding_lines(finding), traceback, command)
    print_section(console, Section("Found", "bad", [entry]))


def print_outcome(console: Console, statuses: Mapping[str, Counter[str]], report: Report) -> None:
    """The report has a case for each fault."""
    entries = [Paragraph(op, counted(counts)) for op, counts in statuses.items()]
    if entries:
        print_section(console, Section("Cases tried", "faint", entries))
    print_line(console, "")
    print_line(
        console, f"{VERDICTS[report.exit_status]}: {count(len(report.cases), 'fault')} found"
    )
    # Without its cases, the report gives only notes and problems, and no "Not judged" remarks.
    print_remarks(console, remarks(replace(report, cases=())))
