# isort: off
from normcheck._reports.case_text import Dimensions as Dimensions  # noqa: F401  MOVED
from normcheck._reports.case_text import explain_failure as explain_failure  # noqa: F401  MOVED
from normcheck._reports.case_text import with_keywords as with_keywords  # noqa: F401  MOVED
