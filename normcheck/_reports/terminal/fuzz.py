"""What `fuzz` prints."""

from collections import Counter
from collections.abc import Mapping, Sequence

from rich.console import Console

from normcheck._core.findings import Finding
from normcheck._reports.sections import VERDICTS, Paragraph, Section, counted, finding_lines
from normcheck._reports.terminal.console import print_line
from normcheck._reports.terminal.verify import print_section
from normcheck._reports.text import count


def print_fault(console: Console, finding: Finding, command: Sequence[str]) -> None:
    entry = Paragraph(f"{finding.op}: {finding.code}", "", finding_lines(finding), (), command)
    print_section(console, Section("Found", "bad", [entry]))


def print_outcome(
    console: Console,
    statuses: Mapping[str, Counter[str]],
    faults: int,
    problems: Sequence[str],
    status: int,
) -> None:
    entries = [Paragraph(op, counted(counts)) for op, counts in statuses.items()]
    if entries:
        print_section(console, Section("Cases tried", "faint", entries))
    print_line(console, "")
    print_line(console, f"{VERDICTS[status]}: {count(faults, 'fault')} found")
    for problem in problems:
        print_line(console, f"Problem: {problem}")
