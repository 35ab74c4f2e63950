"""The report that the Python API returns, which can be printed and asserted."""

import io
from dataclasses import dataclass, replace

from normcheck._core.errors import Inconclusive
from normcheck._judge import results
from normcheck._reports.failure_text import Dimensions, subscript, with_keywords
from normcheck._reports.paragraphs import Paragraph, print_remarks, print_section, print_verdict
from normcheck._reports.rerun import Rerun
from normcheck._reports.rows import main_table
from normcheck._reports.sections import describe, sections
from normcheck._reports.summary import gaps, outcome, remarks
from normcheck._reports.table import print_table
from normcheck._reports.terminal.console import make_console

_ENTRIES = 5
_ROWS = 24


class _NoRerun(Rerun):
    """Gives no commands, as the command line cannot reach an object of the caller's."""

    def command(self, case_id: str) -> list[str]:
        return []


@dataclass(frozen=True, repr=False)
class Report(results.Report):
    """One implementation over some cases, or the norm layers of one model."""

    _dimensions: Dimensions | None = None

    @classmethod
    def of(cls, report: results.Report, dimensions: Dimensions | None = None) -> "Report":
        return replace(cls(**vars(report)), _dimensions=dimensions)

    def assert_passed(self) -> None:
        """Raise AssertionError with the report's text, unless its exit status is 0.

        Where nothing failed and some bound was too wide, that is an `Inconclusive`.
        """
        __tracebackhide__ = True
        if self.exit_status:
            undecided = self.exit_status == 2 and self.summary["inconclusive"]
            raise (Inconclusive if undecided else AssertionError)(f"{self!r}\n{self}")

    def __bool__(self) -> bool:
        """Whether the run passed, so that `assert verify(...)` can fail."""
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
        for section in sections(self, _NoRerun((), ()), _ENTRIES, in_full=False):
            entries = [self._entry(entry, failed.get(entry.title)) for entry in section.entries]
            print_section(console, replace(section, entries=entries), more="the report")
        console.line()
        print_verdict(console, outcome(self))
        found = [*gaps(self, "the report's `mistakes`"), *remarks(self)]
        print_remarks(console, [r._replace(lines=[*map(with_keywords, r.lines)]) for r in found])
        return written.getvalue().strip("\n")

    def _entry(self, entry: Paragraph, failure: results.CaseResult | None) -> Paragraph:
        details = entry.details
        if failure:
            details = describe(failure, subscript(failure, self._dimensions))
        details = [*map(with_keywords, details)]
        return replace(entry, text=with_keywords(entry.text), details=details)
