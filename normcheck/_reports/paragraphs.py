# isort: off
from normcheck._reports.document import Paragraph as Paragraph  # MOVED
from normcheck._reports.document import Remark as Remark  # MOVED
from normcheck._reports.document import Section as Section  # MOVED
from normcheck._reports.document import Verdict as Verdict  # MOVED
from normcheck._reports.console import print_document as print_remarks  # MOVED
from normcheck._reports.files.page import print_block as print_section  # MOVED
from normcheck._reports.files.page import print_block as print_verdict  # MOVED

__all__ = ["print_remarks", "print_section", "print_verdict"]  # MOVED
