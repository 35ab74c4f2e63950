"""What `audit` prints."""

from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from normcheck._jobs.audit import OpAudit, Slip
from normcheck._reports.terminal.console import print_line, print_wrapped
from normcheck._reports.text import count


def print_audit(console: Console, source: str, audits: Sequence[OpAudit]) -> None:
    print_wrapped(console, f"Known wrong formulas against {source}")
    for audit in audits:
        tried = audit.caught + len(audit.slips)
        console.line()
        summary = f": {count(audit.cases, 'case')}, which catch {audit.caught} of {tried}"
        print_wrapped(console, Text(audit.op, "bold"), summary)
        for slip in audit.slips:
            passes = f": a kernel passes in which {slip.name}"
            print_wrapped(console, Text(slip.code, "red"), passes, indent=2, hang=4)
            print_wrapped(console, Text(_remedy(slip), "dim"), indent=6)
    documents = [text for audit in audits for text in audit.additions.values()]
    if documents:
        console.line()
        print_wrapped(console, Text("Cases to add: append these documents to the spec", "bold"))
        for line in (line for text in documents for line in ("---", *text.splitlines())):
            print_line(console, line)
    console.line()
    if slips := sum(len(audit.slips) for audit in audits):
        verdict, meaning = Text("GAPS", "bold red"), f"{count(slips, 'wrong formula')} would pass"
    else:
        verdict, meaning = Text("NO GAPS", "bold green"), "every known wrong formula is caught"
    print_wrapped(console, verdict, f": {meaning}")


def _remedy(slip: Slip) -> str:
    ways = [f"add {slip.remedy}"] if slip.remedy else []
    if slip.bound_catches:
        ways.append("remove the tolerance")
    return ", or ".join(ways)
