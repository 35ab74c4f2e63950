# isort: off
from normcheck._reports.case_text import not_judged as not_judged  # MOVED
