# isort: off
from normcheck._reports.document import Paragraph as Paragraph  # noqa: F401  MOVED
from normcheck._reports.document import Remark as Remark  # noqa: F401  MOVED
from normcheck._reports.document import Section as Section  # noqa: F401  MOVED
from normcheck._reports.document import Verdict as Verdict  # noqa: F401  MOVED
from normcheck._reports.console import print_document as print_remarks  # noqa: F401  MOVED
from normcheck._reports.files.page import print_block as print_section  # noqa: F401  MOVED
from normcheck._reports.files.page import print_block as print_verdict  # noqa: F401  MOVED

__all__ = ["print_remarks", "print_section", "print_verdict"]  # MOVED
