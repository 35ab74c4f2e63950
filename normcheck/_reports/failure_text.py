# isort: off
from normcheck._reports.case_text import Dimensions as Dimensions  # MOVED
from normcheck._reports.case_text import explain_failure as explain_failure  # MOVED
from normcheck._reports.case_text import with_keywords as with_keywords  # MOVED
