"""`normcheck show`: one case, with its picture."""

from rich.console import Console
from rich.text import Text

from normcheck._core.case import Case
from normcheck._judge.results import Report
from normcheck._reports.heatmap.drawing import print_picture
from normcheck._reports.paragraphs import print_remarks, print_section
from normcheck._reports.rows import case_table
from normcheck._reports.sections import describe, disagreement, findings_section, left_out_section
from normcheck._reports.summary import remarks
from normcheck._reports.table import Table, TableRow, print_table
from normcheck._reports.terminal.console import plain, print_line, print_wrapped


def print_case(console: Console, report: Report) -> None:
    (result,) = report.cases
    print_line(console, plain(result.case.id, "bold"), f" on {report.implementation.name}")
    print_wrapped(console, Text(_what(result.case), "dim"))
    if result.picture:
        console.line()
        print_picture(console, result.picture)
    console.line()
    table = case_table([result])
    row = TableRow(table.rows[0].cells[1:])
    print_table(console, Table(table.columns[1:], [row], keys=0))
    console.line()
    for line in describe(result):
        print_wrapped(console, line)
    if result.verdicts_disagree:
        print_wrapped(console, f"It {disagreement(result)}.")
    if result.left_out_elements:
        print_section(console, left_out_section([result]))
    if report.findings:
        print_section(console, findings_section(report.findings, None))
    if report.notes or report.problems:
        console.line()
    print_remarks(console, remarks(report))


def _what(case: Case) -> str:
    sizes = " ".join(f"{axis}={size}" for axis, size in case.sizes.items())
    formats = dict.fromkeys(
        [f"{case.dtype} {case.layout}", f"{case.output_dtype} {case.output_layout}"]
    )
    attrs = (f"{name}={value}" for name, value in case.attrs.items() if value is not None)
    return ", ".join([case.op, " to ".join(formats), sizes, *attrs])
