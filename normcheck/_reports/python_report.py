"""The report that the Python API returns, which can be printed and asserted."""

import io
from dataclasses import replace

from normcheck._core.errors import Inconclusive
from normcheck._judge import results
from normcheck._reports.failure_text import subscript, with_keywords
from normcheck._reports.rerun import Rerun
from normcheck._reports.rows import main_table
from normcheck._reports.sections import Paragraph, describe, outcome, remarks, sections
from normcheck._reports.table import print_table
from normcheck._reports.terminal.console import make_console, print_wrapped
from normcheck._reports.terminal.verify import print_section

_ENTRIES = 5
_ROWS = 48
_ON_THE_COMMAND_LINE = {
    "-v lists all": "the report has all",
    "; --op or -v shows each": "",
    "put in normcheck.toml: assume = ": "pass assume=",
}


class _NoRerun(Rerun):
    """No command can reach an object of the caller's."""

    def command(self, case_id: str) -> list[str]:
        return []


class Report(results.Report):
    """One implementation over some cases, or the norm layers of one model."""

    @classmethod
    def of(cls, report: results.Report) -> "Report":
        return cls(**vars(report))

    def assert_passed(self) -> None:
        """Raise AssertionError with the report's text, unless its exit status is 0.

        Where nothing failed and some bound was too wide, that is an `Inconclusive`.
        """
        __tracebackhide__ = True
        if self.exit_status:
            undecided = self.exit_status == 2 and self.summary["inconclusive"]
            raise (Inconclusive if undecided else AssertionError)(f"{self!r}\n{self}")

    def __bool__(self) -> bool:
        """Or else `assert verify(...)` could not fail."""
        return self.exit_status == 0

    def __repr__(self) -> str:
        word, _, counts = outcome(self)
        causes = "".join(f"; {finding.op}: {finding.code}" for finding in self.findings[:3])
        return f"<{self.implementation.name} {word}: {counts}{causes}>"

    def __str__(self) -> str:
        written = io.StringIO()
        console = make_console(file=written)
        print_table(console, main_table([self], _ROWS))
        failed = {result.case.id: result for result in self.cases if result.status == "fail"}
        for section in sections(self, _NoRerun((), ()), _ENTRIES):
            entries = [_entry(entry, failed.get(entry.title)) for entry in section.entries]
            print_section(console, replace(section, entries=entries))
        word, _, counts = outcome(self)
        console.line()
        print_wrapped(console, f"{word}: {counts}")
        for title, _, lines in remarks(self):
            print_wrapped(console, _for_python(f"{title}: {' '.join(lines)}"))
        return _for_python(written.getvalue().strip("\n"))


def _entry(entry: Paragraph, failure: results.CaseResult | None) -> Paragraph:
    details = describe(failure, subscript(failure)) if failure else entry.details
    return replace(entry, text=_for_python(entry.text), details=list(map(_for_python, details)))


def _for_python(text: str) -> str:
    for words, instead in _ON_THE_COMMAND_LINE.items():
        text = text.replace(words, instead)
    return with_keywords(text)
