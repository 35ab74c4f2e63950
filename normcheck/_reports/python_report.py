"""The report that the Python API returns, which can be printed and asserted."""

import io
from dataclasses import dataclass, replace
from functools import partial

from normcheck._core.errors import Inconclusive
from normcheck._judge import results
from normcheck._reports.case_text import Dimensions, subscript
from normcheck._reports.console import make_console, print_document
from normcheck._reports.sections import Pointers
from normcheck._reports.verify import on_screen, outcome

_ENTRIES = 5  # of each section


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
        pointers = Pointers(place=partial(subscript, dimensions=self._dimensions))
        document = on_screen([self], [pointers], _ENTRIES, "the report's `mistakes`")
        written = io.StringIO()
        print_document(make_console(file=written), list(document), "the report")
        return written.getvalue().strip("\n")
